"""Ray Train on a real local cluster. Its training function runs in a thread of an actor."""

import ctypes
import fcntl
import os
import socket
import struct

import pytest

from tests.frameworks.running import PROGRAMS, assert_unharmed
from tests.harness import blamed, lacking, python_in, take_precedence
from tests.verdicts import assert_mentions, waiters

CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1


def set_apart():
    take_precedence()  # Ray gives up on a node that takes 30 s to start
    leave_the_network()


def leave_the_network():
    if ctypes.CDLL(None).unshare(CLONE_NEWNET):
        raise OSError("cannot make a network namespace")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))


@pytest.fixture
def offline(tmp_path):
    """Ray listens on every interface, and may ask a cloud's metadata service where it runs."""
    if os.geteuid():
        lacking("root, for a network namespace,")
    env = {"RAY_USAGE_STATS_ENABLED": "0", "HOME": str(tmp_path), "RAY_worker_niceness": "0"}
    return {"env": env, "preexec_fn": set_apart}


def command(trouble):
    return python_in("stack"), PROGRAMS / "ray_train.py", trouble


def test_a_healthy_job_is_one_job_of_its_workers_and_trains_the_same(jobs, offline):
    run = assert_unharmed(jobs, *command("none"), **offline)
    assert (run["ranks_seen"], run["steps"]) == (2, 9)


def test_a_blocked_worker_is_found_in_its_training_thread(jobs, offline):
    job = jobs.run(*command("blocked"), options=["--kill-after=0"], **offline)
    incident = job.incident()
    assert blamed(incident) == ("rank-blocked", [1], {"load_batch"})
    assert_mentions(incident, "Event.wait")
    assert waiters(incident) == [0]
    assert job.wait() == 124


def test_a_barrier_on_one_worker_is_a_mismatch(jobs, request, replayed):
    incident = replayed(
        lambda: jobs.run(*command("mismatch"), **request.getfixturevalue("offline"))
    )
    cause, ranks, functions = blamed(incident)
    assert (cause, ranks, "load_batch" in functions) == ("collective-mismatch", [1], True)


def test_a_report_that_one_worker_alone_makes_is_seen_as_a_wait(jobs, offline):
    incident = jobs.run(*command("reports"), options=["--timeout=30"], **offline).incident()
    assert blamed(incident) == ("wait-cycle", [0, 1], {"train", "load_batch"})
    assert "ray.train.report" in str(incident["culprits"])


def test_a_worker_that_raises_is_blamed_and_the_driver_is_not(jobs, offline):
    job = jobs.run(*command("raises"), **offline)
    assert job.wait() == 1
    (incident,) = job.report()["incidents"]
    assert blamed(incident)[1:] == ([1], {"load_batch"})
    assert_mentions(incident, "KeyError")


def test_actors_that_the_job_has_ray_end_have_not_crashed(jobs, offline):
    job = jobs.run(python_in("stack"), PROGRAMS / "ray_actors.py", **offline)
    assert job.assert_healthy()["ranks_seen"] == 2
