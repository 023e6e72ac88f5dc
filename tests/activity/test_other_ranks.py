"""Samples a real rank that wants a lock which another rank has."""

import subprocess
import sys
import time

import pytest

from hangwatch.agent.sampler import Sampler, ThreadRoles
from hangwatch.diagnosis.liveness.idleness import may_wake

TAKES = "import fcntl, threading, time; fcntl.flock(lock := open('lock', 'w'), fcntl.LOCK_EX)\n"
SAVES = "threading.Thread(target=time.sleep, args=(600,)).start()\n"


def comes_to_rest(pid, roles):
    """Returns whether the rank may wake, once no thread that bears on it has moved."""
    sampler = Sampler(pid)
    before = sampler.take(time.monotonic(), roles, closely=True)
    while True:
        time.sleep(0.2)
        now = sampler.take(time.monotonic(), roles, closely=True)
        wakes = [
            [t.wakes for p in s.processes.values() for t in p.threads.values()]
            for s in (before, now)
        ]
        if (
            now.main.blocker.kind == "file-lock" == before.main.blocker.kind
            and wakes[0] == wakes[1]
        ):
            return may_wake(before, now, None)
        before = now


@pytest.mark.real
@pytest.mark.parametrize(
    ("beside", "role", "expected"),
    [(SAVES, "calling", True), ("", "calling", False), ("", "user", True)],
    ids=["a thread of the holder saves", "the holder is in an operation", "the holder sleeps"],
)
def test_another_rank_may_end_a_wait_unless_it_only_waits_itself(tmp_path, beside, role, expected):
    def start(code):
        return subprocess.Popen([sys.executable, "-Sc", code], cwd=tmp_path, stdout=subprocess.PIPE)

    with start(f"{TAKES}{beside}print(flush=True); time.sleep(600)") as holder:
        holder.stdout.read(1)
        with start(TAKES) as waiter:
            try:
                roles = ThreadRoles({waiter.pid: "user"}, {holder.pid: {holder.pid: role}})
                assert comes_to_rest(waiter.pid, roles) is expected
            finally:
                waiter.kill()
                holder.kill()
