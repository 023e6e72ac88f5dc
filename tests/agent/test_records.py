"""NCCL's and PyTorch's own records, from files and from a RAS that the test itself plays."""

import os
import pickle
import socket
import sys
import threading
import time

import pytest

from hangwatch.agent.records import ras, recorder_dump, warnings
from hangwatch.coordinator.records import is_connecting, ras_host
from hangwatch.model.verdict import Culprit, Verdict
from hangwatch.redact import redact_text
from tests.diagnosis.ranks import call, evidence_of, rank
from tests.harness import PATIENCE_S, wait_until

ME, HOST = os.getpid(), os.uname().nodename.partition(".")[0]


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        yield listener


def ask(server, pids=(ME,), seconds=PATIENCE_S, host="localhost"):
    env = {"NCCL_RAS_ADDR": f"{host}:{server.getsockname()[1]}"}
    return ras.ask(pids, env, time.monotonic() + seconds)


def assert_was_not_asked(server):
    server.setblocking(False)
    with pytest.raises(BlockingIOError):
        server.accept()


def test_ras_is_asked_where_the_rank_listens(server):
    def answer():
        with server.accept()[0] as connection:
            connection.sendall(b"OK\n" + connection.recv(100))

    threading.Thread(target=answer, daemon=True).start()
    assert ask(server, host="0.0.0.0") == ("TIMEOUT 2\nVERBOSE STATUS\n", "")


def test_a_ras_that_never_answers_is_given_up(server):
    assert ask(server, seconds=0) == ("", "RAS did not finish its report: timed out")


def test_a_listener_that_is_no_rank_is_not_asked(server):
    assert "no rank listens" in ask(server, pids=())[1]
    assert_was_not_asked(server)


def test_a_port_that_another_job_shares_is_not_asked(server, jobs):
    source = f"""
        import socket, sys
        listener = socket.create_server({server.getsockname()}, reuse_port=True)
        print("listening", flush=True)
        sys.stdin.read()
    """
    other = jobs.bare(sys.executable, jobs.script(source))
    wait_until(lambda: other.stdout)
    assert "its own NCCL_RAS_ADDR" in ask(server)[1]
    assert_was_not_asked(server)


def test_ras_is_asked_of_one_sound_host_and_never_while_nccl_connects():
    verdict = Verdict("hang", "rank-blocked", "likely", "", "", (Culprit(1),))
    ranks = (
        rank(0, 3, 20, host="a", life="stopped"),
        rank(1, 3, 20, host="b"),
        rank(2, 3, 20, call("all_reduce"), host="c"),
    )
    assert ras_host(evidence_of(*ranks), verdict) == "c"
    assert ras_host(evidence_of(*ranks[:2]), verdict) == "b"
    assert not is_connecting(evidence_of(*ranks))
    for first in (call("all_reduce", seq=1), call("new_group", "init")):
        assert is_connecting(evidence_of(rank(0, 2, 20, first)))


def test_only_the_ranks_own_warnings_are_taken_from_a_shared_log(tmp_path):
    (tmp_path / f"nccl.{HOST}").write_text(
        f"{HOST}:{ME}:7 [0] NCCL INFO Init COMPLETE\n"
        f"[2030-01-01 00:00:00] {HOST}:{ME}:7 [0] net.cc:1 NCCL WARN link down\n"
        f"{HOST}:{ME}1:7 [1] net.cc:1 NCCL WARN another rank's\n"
        f"other-{HOST}:{ME}:7 [1] net.cc:1 NCCL WARN another host's\n"
        + f"{HOST}:{ME}:7 [0] net.cc:2 NCCL WARN no store at me://a:hunter2@b\n"
        * 1000
    )
    env = {"NCCL_DEBUG_FILE": f"{tmp_path}/nccl.%h"}
    assert warnings.read(ME, env, "link down", redact_text) == (
        "net.cc:1 NCCL WARN link down",
        "net.cc:2 NCCL WARN no store at me://[redacted]@b",
    )


def test_a_log_that_is_a_pipe_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "log")
    env = {"NCCL_DEBUG_FILE": str(tmp_path / "log")}
    assert warnings.read(ME, env, "the last", redact_text) == ("the last",)


def saved(tmp_path, dump, room):
    (tmp_path / "fr").write_bytes(pickle.dumps(dump))
    return recorder_dump.read(tmp_path / "fr", room, redact_text)


def test_a_recorder_loses_its_secrets_and_only_its_oldest_entries(tmp_path):
    entries = [{"record_id": at, "process_group": ("0", "token=hunter2")} for at in range(2000)]
    data = saved(tmp_path, {"version": "2.10", "entries": entries}, room=4000)
    dump = pickle.loads(data)
    assert len(data) <= 4000 and dump["version"] == "2.10" and len(dump["entries"]) > 50
    assert dump["entries"][-1] == {"record_id": 1999, "process_group": ("0", "token=[redacted]")}


@pytest.mark.parametrize("dump", [{"entries": [ValueError()]}, [], {"entries": ["x" * 200]}])
def test_a_recorder_that_is_not_plain_data_or_cannot_fit_is_left_out(tmp_path, dump):
    with pytest.raises(ValueError, match=r"damaged|too many ranks"):
        saved(tmp_path, dump, room=100)
