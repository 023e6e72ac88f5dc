"""Who has the lock that a real process wants, or the other end of its pipe."""

import os
import signal
import sys
import textwrap

import pytest

from hangwatch.agent.stacks import children
from hangwatch.agent.system import holders
from hangwatch.agent.system.blockers import blocker_of
from hangwatch.agent.system.wakers import wakers_of
from tests.harness import wait_until

PRELUDE = """
import fcntl, multiprocessing, os, select, socket, time
def child(work=int):
    if (pid := os.fork()) == 0:
        work()
        time.sleep(600)
    return pid
def tell(*pids):
    print(*pids, "told", flush=True)
def want(take=fcntl.flock):
    take(open("lock", "w"), fcntl.LOCK_EX)
"""


def start(jobs, source):
    """Runs a program, and returns the pids that it tells."""
    job = jobs.bare(sys.executable, jobs.script(PRELUDE + textwrap.dedent(source)))
    job.await_output("told")
    holders._open_files.cache_clear()
    holders._socket_pairs.cache_clear()
    return [int(word) for word in job.stdout.split()[:-1]]


def blocked(pid, kind):
    wait_until(lambda: blocker_of(pid, pid).kind == kind, f"a wait for a {kind}")
    return blocker_of(pid, pid)


@pytest.mark.parametrize("closes", [True, False])
def test_a_lock_is_held_by_all_who_have_inherited_it(jobs, closes):
    source = f"""
    signal, go = os.pipe()
    waiter = child(lambda: (os.read(signal, 1), want()))
    bystander = child(lambda: (file := open("lock", "w"), time.sleep(600)))
    file = open("lock", "w")
    fcntl.flock(file, fcntl.LOCK_EX)
    heirs = child(), child()
    if {closes}:
        file.close()
    os.write(go, b".")
    tell(waiter, os.getpid(), *heirs)
    time.sleep(600)
    """
    waiter, taker, *heirs = start(jobs, source)
    expected = [taker] * (not closes) + sorted(heirs)
    on = blocked(waiter, "file-lock")
    assert [on.holder.pid, *on.co_holders] == expected
    assert wakers_of(waiter, waiter, on, set()) == set(expected)


def test_a_record_lock_is_not_inherited(jobs):
    source = """
    file = open("lock", "w")
    fcntl.lockf(file, fcntl.LOCK_EX)
    child()
    tell(child(lambda: want(fcntl.lockf)), os.getpid())
    time.sleep(600)
    """
    waiter, taker = start(jobs, source)
    on = blocked(waiter, "file-lock")
    assert (on.holder.pid, on.co_holders) == (taker, ())


@pytest.mark.parametrize(
    ("make", "wait"),
    [
        ("os.pipe()", "os.read(mine, 1)"),
        ("[end.detach() for end in socket.socketpair()]", "os.read(mine, 1)"),
        ("named()", "os.read(mine, 1)"),
        ("named()", "select.select([mine], [], [])"),
    ],
)
def test_a_pipe_leads_to_all_who_have_its_other_end(jobs, make, wait):
    source = f"""
    def named():
        os.mkfifo("fifo")
        both = os.open("fifo", os.O_RDWR)
        ends = os.open("fifo", os.O_RDONLY), os.open("fifo", os.O_WRONLY)
        os.close(both)
        return ends
    mine, theirs = {make}
    writers = child(), child()
    os.close(theirs)
    child()
    tell(os.getpid(), *writers)
    {wait}
    """
    waiter, *writers = start(jobs, source)
    on = blocked(waiter, "pipe")
    assert sorted([on.holder.pid, *on.co_holders]) == sorted(writers)


def test_a_server_behind_a_named_socket_is_no_holder(jobs):
    source = """
    server = socket.socket(socket.AF_UNIX)
    server.bind("socket")
    server.listen()
    def ask():
        client = socket.socket(socket.AF_UNIX)
        client.connect("socket")
        client.recv(1)
    waiter = child(ask)
    connection = server.accept()
    tell(waiter)
    time.sleep(600)
    """
    (waiter,) = start(jobs, source)
    assert blocked(waiter, "socket").holder is None


def test_a_stopped_child_is_called_stopped(jobs):
    (child,) = start(jobs, "tell(child()); time.sleep(600)")
    assert children.child(child).stopped_by == ""
    os.kill(child, signal.SIGSTOP)
    assert wait_until(lambda: children.child(child).stopped_by) == "a signal"
