"""Records the agent's samples of real processes: `python -m tests.activity.record`.

Run it when a sample's fields or a program change, and commit the file that it writes.
"""

import gzip
import os
import signal
import socketserver
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import psutil

from hangwatch.agent.sampler import Sampler, ThreadRoles
from hangwatch.agent.stacks.sources import Sources
from hangwatch.agent.stacks.taker import StackTaker
from hangwatch.diagnosis import busy_trail
from hangwatch.model.rank import RankState
from hangwatch.model.sample import Sample
from tests.activity.programs import PRELUDE, PROGRAMS, SURELY_IDLE, UNSURE
from tests.harness import wait_until

RECORDED = Path(__file__).with_name("samples.json.gz")
_SAMPLES = 7


class _Feeder(socketserver.BaseRequestHandler):
    def handle(self):
        nbytes, seconds = self.request.recv(64).split()
        with suppress(OSError):
            while True:
                self.request.sendall(bytes(int(nbytes)))
                time.sleep(float(seconds))


def record(names):
    """Runs the programs side by side, and returns the samples of each."""
    with (
        tempfile.TemporaryDirectory() as folder,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Feeder) as server,
    ):
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        started = {name: _start(name, folder, server.server_address[1]) for name in names}
        try:
            for process in started.values():
                process.stdout.read(1)
            time.sleep(2)  # for their threads and children to come to rest
            for name in started.keys() & {*UNSURE, *SURELY_IDLE}:  # on a busy machine, longer
                wait_until(partial(_is_at_rest, started[name].pid), f"rest in a rank that {name}")
            return follow({name: process.pid for name, process in started.items()})
        finally:
            server.shutdown()
            for process in started.values():
                os.killpg(process.pid, signal.SIGKILL)
                process.stdout.close()
                process.wait()


def _start(name, folder, port):
    script = Path(tempfile.mkdtemp(dir=folder), "train.py")
    script.write_text(f"{PRELUDE}\nprint(flush=True)\n{textwrap.dedent(PROGRAMS[name])}")
    command = [sys.executable, "-S", script, str(port)]
    return subprocess.Popen(
        command, cwd=script.parent, stdout=subprocess.PIPE, start_new_session=True
    )


def _is_at_rest(pid):
    """A process that waits for a core or a disk is still starting."""
    with suppress(psutil.NoSuchProcess):
        family = psutil.Process(pid), *psutil.Process(pid).children(recursive=True)
        states = {process.status() for process in family}
        return states.isdisjoint({psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP})
    return False


def follow(pids, **known):
    """`known` is what a flight log would say of each process's threads."""
    samplers = {name: Sampler(pid) for name, pid in pids.items()}
    found = {name: [] for name in pids}
    for number in range(_SAMPLES):
        time.sleep(1)
        for name, pid in pids.items():
            roles = ThreadRoles({pid: "user"}, **known)
            sample = samplers[name].take(time.monotonic(), roles, closely=True)
            if number == 0:
                sample.dump = StackTaker(pid, Sources(pid)).take(time.monotonic() + 30)
                trail = busy_trail(RankState("", 0, 1, "", pid), sample.dump)
                sample.trail = tuple(thread.tid for thread in trail)
            found[name].append(sample)
    return found


def recorded():
    data = gzip.decompress(RECORDED.read_bytes())
    return msgspec.json.decode(data, type=dict[str, list[Sample]])


if __name__ == "__main__":
    names, samples = list(PROGRAMS), {}
    for at in range(0, len(names), 9):
        samples |= record(names[at : at + 9])
    data = msgspec.json.encode(samples).replace(sys.base_prefix.encode(), b"/usr")
    RECORDED.write_bytes(gzip.compress(data, mtime=0))
