"""Which of asyncio's tasks explains a stall, and the words for it."""

import pytest

from hangwatch.model.stack import Blocker, Completer, Dump, Frame, Request, Task, Thread
from hangwatch.verdicts import diagnose, diagnose_stall
from tests.diagnosis.ranks import call, evidence_of, idle, rank
from tests.golden.wording import assert_carries, assert_golden

PID = 101


def own(function):
    return Frame(function, "/app/train.py", 1)


def enders(tids, is_guess=False):
    return tuple(Completer(PID, tid, exact=not is_guess, is_guess=is_guess) for tid in tids)


def task(tid, function, awaits, *ends, error="", is_guess=False, **fields):
    completers, own_part = enders(ends, is_guess), Task(PID, awaits, error)
    frames = (own(function),)
    return Thread(PID, f"Task{tid}", frames, tid, completers=completers, task=own_part, **fields)


def loop(*ends, kind="socket"):
    return Thread(PID, "", (own("<module>"),), PID, Blocker(kind), completers=enders(ends) or None)


def evidence(*threads):
    blocked = rank(1, 2, 20, activity=idle(20, threads[0].blocker.kind, may_wake=True))
    return evidence_of(rank(0, 2, 20, call("Barrier")), blocked, dumps={1: Dump("py-spy", threads)})


def stall(*threads):
    return diagnose_stall(evidence(*threads))


def way(verdict):
    return [link.frame.function for link in verdict.chain if link.kind in ("task", "thread")]


def gathered(*tasks, behind=()):
    main = task(-1, "main", "gather", *(each.tid for each in tasks))
    return loop(-1), main, *tasks, *behind


SLEEPER, CONSUMER = task(-2, "heartbeat", "sleep"), task(-3, "consume", "Queue.get")
DEAD = task(-9, "produce", "", error="ConnectionError: gone")


def test_a_task_that_nobody_will_wake_is_picked_from_sleepers_and_idle_consumers():
    stopper = task(-4, "until_stopped", "Event.wait", SLEEPER.tid)
    verdict = stall(*gathered(SLEEPER, CONSUMER, stopper, task(-5, "call_tool", "Event.wait")))
    assert way(verdict) == ["main", "call_tool"]
    assert verdict.culprits[0].frame.function == "call_tool"
    assert [link.waits for link in verdict.chain[1:]] == ["a task", "gather", "Event.wait"]
    assert_golden("tasks", verdict)


def test_a_consumer_that_nobody_feeds_explains_more_than_a_sleeper():
    assert way(stall(*gathered(SLEEPER, CONSUMER))) == ["main", "consume"]


def test_a_flag_that_is_raced_against_the_work_is_no_suspect():
    flag = task(-4, "wait", "Event.wait")
    flag.frames = (Frame("wait", "/usr/lib/python3.11/asyncio/locks.py", 1),)
    assert way(stall(*gathered(flag, SLEEPER))) == ["main", "heartbeat"]


def test_a_task_with_a_request_under_way_explains_more_than_a_dead_one_beside_it():
    asking = task(-4, "ask", "future", requests=(Request("socket", "10.0.0.1:80"),))
    main = task(-1, "main", "Queue.get", DEAD.tid, asking.tid)
    assert way(stall(loop(-1), main, DEAD, asking)) == ["main", "ask"]


@pytest.mark.parametrize("is_guess", [False, True])
def test_a_dead_task_gives_its_exception(is_guess):
    waiter = task(-3, "consume", "Queue.get", DEAD.tid, is_guess=is_guess)
    verdict = stall(*gathered(SLEEPER, waiter, behind=[DEAD]))
    assert way(verdict) == ["main", "consume", "produce"]
    assert verdict.chain[-1].is_guess == is_guess
    assert "ConnectionError: gone" in verdict.summary
    assert_golden("tasks", verdict)


def test_a_guess_at_a_dead_task_does_not_draw_the_blame_from_a_stuck_one():
    poller = task(-3, "poll", "sleep", DEAD.tid, is_guess=True)
    verdict = stall(*gathered(poller, task(-5, "call_tool", "Event.wait"), behind=[DEAD]))
    assert way(verdict) == ["main", "call_tool"]
    assert "ConnectionError" not in verdict.summary


def test_tasks_that_wait_for_each_other_are_a_stall_since_a_timer_may_cancel_them():
    first, second = task(-4, "save", "Lock.acquire", -5), task(-5, "load", "Lock.acquire", -4)
    threads = gathered(SLEEPER, first, second)
    verdict = stall(*threads)
    assert way(verdict) == ["main", "save", "load"]
    assert diagnose(evidence(*threads)) is None
    assert_golden("tasks", verdict)


def test_a_task_that_waits_for_itself():
    verdict = stall(loop(-1), task(-1, "main", "Lock.acquire", -1))
    assert_golden("tasks", verdict)


def test_a_thread_that_blocks_the_loop_on_which_it_waits():
    verdict = stall(loop(-2, kind="lock"), task(-2, "produce", "sleep", PID))
    assert verdict.culprits[0].frame.function == "<module>"
    assert_carries(verdict, "`await`")
    assert_golden("tasks", verdict)


@pytest.mark.parametrize(("awaits", "expected"), [("Event.wait", ["work"]), ("Queue.get", [])])
def test_a_loop_that_runs_for_ever_leads_only_to_a_task_that_is_stuck(awaits, expected):
    verdict = stall(loop(), SLEEPER, task(-5, "work", awaits))
    assert way(verdict) == expected
    assert verdict.chain[-1].is_guess == bool(expected)


def test_no_guess_among_threads_picks_a_task():
    get = Frame("get", "/usr/lib/python3.11/queue.py", 1)
    main = Thread(PID, "", (get, own("<module>")), PID, Blocker("lock"))
    assert way(stall(main, task(-5, "work", "Event.wait"))) == []
