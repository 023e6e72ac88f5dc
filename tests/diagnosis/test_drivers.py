"""A driver of Ray, one of whose calls may be the whole job."""

import pytest
from msgspec.structs import replace

from hangwatch.model.stack import Dump, Obstacle, Request
from hangwatch.verdicts import diagnose, diagnose_stall
from tests.diagnosis.programs import WORKING, asking, blocked, computing, process
from tests.diagnosis.ranks import evidence_of, idle, rank

DAY = 86_400
RUN = Request("ray", "Runner.run", ("task",))


def driver(*others, request=RUN, **fields):
    state = rank(0, 1, DAY, activity=idle(DAY, "lock", may_wake=True), drives=True)
    dumps = {0: Dump("py-spy", (asking(state.pid, "main", "driver.py", request),))}
    return evidence_of(state, dumps=dumps, others=others, **fields)


def runner(thread, moved_ago, **fields):
    found = process("Runner", thread, seconds=DAY, host="other", **fields)
    found.ranks[0] = replace(found.ranks[0], drives=True, quiet_for=moved_ago)
    return found


@pytest.mark.parametrize("timeout", [None, 600])
def test_a_call_that_keeps_making_calls_on_another_host_is_never_a_hang(timeout):
    thread = computing(200, "run", "runner.py", 200, serves=("task",))
    assert diagnose(driver(runner(thread, 2, activity=WORKING), timeout=timeout)) is None


def test_a_call_that_only_computes_is_a_hang_only_by_the_users_limit():
    busy = runner(computing(200, "run", "runner.py", 200, serves=("task",)), DAY, activity=WORKING)
    assert diagnose(driver(busy)) is None
    assert diagnose(driver(busy, timeout=600)).kind == "hang"


def test_a_call_that_has_stopped_is_a_hang():
    verdict = diagnose(driver(runner(blocked(200, "run", "runner.py", serves=("task",)), 400)))
    assert (verdict.kind, verdict.chain[-1].frame.function) == ("hang", "run")


def test_a_call_on_a_node_that_is_not_watched_is_a_hang_only_by_the_users_limit():
    assert diagnose(driver()) is None
    assert diagnose_stall(driver()).chain[-1].waits == "Runner.run"
    assert diagnose(driver(timeout=600)).kind == "hang"


def test_a_call_that_can_never_run_is_a_hang():
    request = replace(RUN, obstacle=Obstacle("unplaced", "Runner", "{GPU: 1}"))
    assert diagnose(driver(request=request)).kind == "hang"


def test_a_call_that_waits_for_a_node_is_a_hang_only_by_the_users_limit():
    request = Request("ray", "Learner.learn", ("next",), obstacle=Obstacle("queued", "Learner"))
    between = runner(asking(200, "run", "runner.py", request, serves=("task",)), DAY)
    for others, asked in (((), request), ((between,), RUN)):
        assert diagnose(driver(*others, request=asked)) is None
        assert diagnose_stall(driver(*others, request=asked)).chain[-1].name == "Learner"
        assert diagnose(driver(*others, request=asked, timeout=600)).kind == "hang"
