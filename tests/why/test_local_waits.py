"""Which wait a stack is in, and the healthy states that look like a wait which nobody will end."""

import concurrent.futures.thread
import multiprocessing.pool
import queue
import sys
import threading
from concurrent import futures

import pytest

from hangwatch.diagnosis import find_stall
from hangwatch.diagnosis.graph.edges import EndedNode
from hangwatch.diagnosis.stdlib_waits import stdlib_wait
from hangwatch.model.rank import Failure
from hangwatch.model.stack import Blocker, Child, Dump, Frame, Process, Thread
from hangwatch.verdicts import diagnose_stall
from tests.diagnosis.ranks import call, evidence_of, idle, rank
from tests.golden.wording import assert_carries, assert_golden
from tests.harness import wait_until

USERS = Frame("prepare", "/app/train.py", 1)


def name_of_wait(wait, release):
    """Names the wait of a real thread, so that the table is held to the standard library."""
    thread = threading.Thread(target=lambda: wait(), daemon=True)
    thread.start()

    def settled_stack():
        frame, frames = sys._current_frames()[thread.ident], []
        # A Condition's wait is the only one that has a lock of its own for the waiter.
        if frame.f_code.co_name != "wait" or "waiter" not in frame.f_locals:
            return None
        while frame:
            frames.append(Frame(frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back
        return tuple(frames)

    frames = wait_until(settled_stack)
    release()
    thread.join()
    return stdlib_wait(Thread(1, "", frames, blocker=Blocker("lock"))).name


def test_waits_are_named_from_real_stacks():
    items, event, barrier = queue.Queue(), threading.Event(), threading.Barrier(2)
    future, semaphore = futures.Future(), threading.Semaphore(0)
    assert name_of_wait(items.get, lambda: items.put(1)) == "Queue.get"
    assert name_of_wait(items.join, items.task_done) == "Queue.join"
    assert name_of_wait(event.wait, event.set) == "Event.wait"
    assert name_of_wait(barrier.wait, barrier.wait) == "Barrier.wait"
    assert name_of_wait(semaphore.acquire, semaphore.release) == "Semaphore.acquire"
    assert name_of_wait(future.result, lambda: future.set_result(1)) == "Future.result"
    with multiprocessing.pool.ThreadPool(1) as pool:
        assert name_of_wait(lambda: pool.map(items.get, [1]), lambda: items.put(1)) == "Pool.map"
    with futures.ThreadPoolExecutor(1) as executor:
        results = executor.map(items.get, [1])
        assert name_of_wait(lambda: list(results), lambda: items.put(1)) == "Executor.map"


def finding_on(dump, **fields):
    return find_stall(evidence_of(rank(0, 1, 20, activity=idle(20), **fields), dumps={0: dump}))


def in_pool(function):
    return Frame(function, multiprocessing.pool.__file__, 1)


@pytest.mark.parametrize(("doing", "is_lost"), [("get", True), ("mapstar", False)])
def test_a_dead_worker_is_the_reason_only_once_the_others_have_nothing_to_do(doing, is_lost):
    main = Thread(100, "", (in_pool("map"), USERS), 100, Blocker("lock"))
    worker = Thread(7, "", (in_pool(doing), in_pool("worker")), 7)
    finding = finding_on(Dump("py-spy", (main, worker)), lost_worker=Child(6, signal="SIGKILL"))
    assert (finding.chain.steps[-1].node == EndedNode(0, "worker", 6)) == is_lost


@pytest.mark.parametrize(
    ("child", "is_blamed"),
    [
        (Child(7, forked=True, threads=1, locked_in="libgomp.so.1"), True),
        (Child(7, forked=True, threads=2, locked_in="libgomp.so.1"), False),  # a team of its own
        (Child(7, forked=True, threads=1), False),  # on a lock that other processes share
        (Child(7, threads=1), False),
    ],
)
def test_a_fork_is_the_reason_only_if_the_child_waits_for_a_thread_that_it_lacks(child, is_blamed):
    main = Thread(100, "", (USERS,), 100, Blocker("child", holder=Process(7)))
    forked = Thread(7, "", (USERS,), 7, Blocker("lock"))
    finding = finding_on(Dump("py-spy", (main, forked), children=(child,)))
    assert bool(finding.reasons) == is_blamed


@pytest.mark.parametrize(("doing", "is_blamed"), [("_worker", True), ("run", False)])
def test_a_failed_task_is_the_reason_only_if_no_other_is_running(doing, is_blamed):
    main = Thread(100, "", (Frame("get", queue.__file__, 1), USERS), 100, Blocker("lock"))
    worker = Thread(100, "", (Frame(doing, concurrent.futures.thread.__file__, 1),), 101)
    finding = finding_on(Dump("py-spy", (main, worker)), failed_task=Failure("KeyError", "7"))
    assert (finding.chain.steps[-1].node == EndedNode(0, "task")) == is_blamed


def stall_of(kind, *frames, **fields):
    main = Thread(101, "", (*frames, USERS), 101, Blocker(kind))
    states = rank(0, 2, 20, call("Barrier")), rank(1, 2, 20, activity=idle(20, kind), **fields)
    return diagnose_stall(evidence_of(*states, dumps={1: Dump("py-spy", (main,))}))


@pytest.mark.parametrize(
    ("kind", "life"), [("lock", "running"), ("file", "running"), ("lock", "stopped")]
)
def test_a_dead_thread_is_the_fix_only_for_a_wait_that_a_thread_could_end(kind, life):
    failure = Failure("OSError", "full", thread="logger")
    verdict = stall_of(kind, thread_failure=failure, life=life, stopped_by="a signal")
    plain = stall_of(kind, life=life, stopped_by="a signal")
    assert (verdict.next != plain.next) == ((kind, life) == ("lock", "running"))
    assert_carries(verdict, "logger", "OSError")
    assert_golden("stalls", verdict)


def test_a_wait_for_an_extensions_lock_file_is_told_from_any_other_sleep():
    waits = Frame("wait", "/env/lib/python3.11/site-packages/torch/utils/file_baton.py", 1)
    assert stall_of("sleep", waits).next != stall_of("sleep").next
    assert_golden("stalls", stall_of("sleep", waits), "the lock file")
    assert_golden("stalls", stall_of("sleep"), "another sleep")
