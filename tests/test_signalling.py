"""Signals come from one module, and only while their targets do no work."""

import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from math import inf

import psutil
import pytest

from hangwatch.agent.system.work import WorkWatch, _tcp_traffic
from hangwatch.signalling import GRACE_S, Ending
from tests.harness import ROOT


def test_one_module_sends_every_signal():
    sends = re.compile(r"\b(os\.kill|killpg|send_signal|pthread_kill|\.terminate|\.kill)\(")
    files = (ROOT / "hangwatch").rglob("*.py")
    assert [path.name for path in files if sends.search(path.read_text())] == ["signalling.py"]


class Told:
    worked_at = -inf

    def look(self, pids, now):
        pass


@pytest.fixture
def start(tmp_path):
    """Starts a Python that runs one statement for each line of its input, and answers it."""
    serve = "import os, signal, sys\nfor line in sys.stdin: exec(line); print(flush=True)"
    with ExitStack() as started:

        def start():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = subprocess.Popen([sys.executable, "-c", serve], cwd=tmp_path, **pipes)
            started.enter_context(process)
            started.callback(process.kill)

            def do(statement):
                process.stdin.write(f"{statement}\n".encode())
                process.stdin.flush()
                assert process.stdout.readline() == b"\n"

            do("pass")
            return process, do

        yield start


def test_each_signal_waits_until_no_work_has_been_done_for_its_time(start):
    process, do = start()
    do("got = []; signal.signal(signal.SIGTERM, lambda *_: got.append(1))")
    work = Told()
    ending = Ending(lambda: {psutil.Process(process.pid)}, work, set(), patience=3, now=0)
    for now in range(100):
        work.worked_at = min(now, 97)
        ending.advance(now)
    do("assert got == []")
    for now in range(100, 200):
        ending.advance(now)
        work.worked_at = now  # its handler saves
    do("assert got == [1]")
    ending.advance(work.worked_at + GRACE_S)
    assert process.wait() == -signal.SIGKILL


@pytest.mark.parametrize(
    ("name", "size", "lasts"),
    [
        ("model.pt", 100_000, 299),
        ("model.pt", 1000, 60),  # or it may be a monitor's
        ("train.log", 100_000, -inf),
        ("gpus.csv", 1000, -inf),
        ("events.out.tfevents.1.node", 1000, -inf),
        ("/dev/null", 1000, -inf),
    ],
)
def test_writing_is_work_unless_it_is_logging_and_a_trickle_only_for_a_minute(
    start, name, size, lasts
):
    process, do = start()
    do(f"file = open({name!r}, 'wb', buffering=0)")
    work = WorkWatch("saving")
    work.look([process.pid], 0)
    for now in range(1, 300):
        do(f"file.write(bytes({size}))")
        work.look([process.pid], now)
    assert work.worked_at == lasts


def test_shards_that_are_closed_again_at_once_are_work_beside_a_log(start):
    process, do = start()
    do("log = open('train.log', 'wb', buffering=0)")
    work = WorkWatch("saving")
    for now in range(20):
        do(f"log.write(b'saved'); open('shard{now}', 'wb').write(bytes(100_000))")
        work.look([process.pid], now)
    assert work.worked_at == 19


CONNECT = (
    "import socket; server = socket.create_server(('127.0.0.1', 0)); "
    "near = socket.create_connection(server.getsockname()); far = server.accept()[0]; "
    "near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)"
)
EXCHANGE = (
    "for _ in range({}): os.write(near.fileno(), bytes({size})); "
    "far.recv({size}, socket.MSG_WAITALL)"
)
POLL, UPLOAD = EXCHANGE.format(5000, size=50), EXCHANGE.format(10, size=25_000)


@pytest.mark.parametrize(
    ("statements", "is_work"),
    [
        ([POLL], False),  # as Horovod's background thread does in a hang
        ([UPLOAD], True),
        ([POLL, "file.write(bytes(100_000))"], True),
    ],
)
def test_polling_a_peer_is_no_work_though_it_sends_as_much_as_an_upload(start, statements, is_work):
    process, do = start()
    do(f"{CONNECT}; file = open('model.pt', 'wb', buffering=0)")
    work = WorkWatch("saving")
    work.look([process.pid], 0)
    for now in range(1, 4):
        for statement in statements:
            do(statement)
        _tcp_traffic.cache_clear()
        work.look([process.pid], now)
    assert work.worked_at == (3 if is_work else -inf)


def test_what_starts_after_the_first_signal_is_not_asked_to_end(start):
    (rank, do_rank), (saver, do_saver) = start(), start()
    do_rank("signal.signal(signal.SIGTERM, signal.SIG_IGN)")
    found = {psutil.Process(rank.pid)}
    ending = Ending(lambda: found, Told(), set(), patience=0, now=0)
    ending.advance(0)
    found.add(psutil.Process(saver.pid))
    ending.advance(1)
    do_saver("pass")
    assert [process.pid for process in ending.signalled] == [rank.pid]
