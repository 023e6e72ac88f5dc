"""Waits for processes that are not, or not yet, ranks of the job."""

from functools import partial

import pytest
from msgspec.structs import replace

from hangwatch.model.operation import ANY, Communicator, Operation
from hangwatch.model.stack import Process
from hangwatch.verdicts import diagnose, diagnose_stall
from tests.diagnosis.ranks import blame, call, evidence_of, idle, rank
from tests.golden.wording import assert_carries, assert_golden

LINK = 9


def starting(quiet, *latecomers):
    return rank(0, 2, quiet, call("init_process_group", "init", seq=1), latecomers=latecomers)


def test_a_rank_is_not_missing_while_a_process_may_yet_become_it():
    child = Process(77, "python")
    assert blame(starting(13)) == ("rank-missing", [1])
    assert blame(starting(299, child)) is None
    assert blame(starting(301, child)) == ("rank-missing", [1])
    assert blame(starting(21, child), timeout=20) == ("rank-missing", [1])
    stall = diagnose_stall(evidence_of(starting(16, child)))
    assert_carries(stall, "python", "77")
    assert_golden("stalls", stall)


def linked(number, size, quiet, *pending, **fields):
    """Returns a rank that has an intercommunicator to another world."""
    state = rank(number, size, quiet, *pending, connected=True, **fields)
    link = Communicator(LINK, "the parent", f"0-{size - 1}", 1, exact=False)
    return replace(state, communicators=(*state.communicators, link))


WAITS = {
    "recv": Operation(5, "recv", "receive", comm=LINK, peer=ANY),
    "send": Operation(5, "send", "send", comm=LINK, peer=ANY),
    "barrier": Operation(5, "Barrier", "collective", comm=LINK, seq=1),
    "disconnect": Operation(5, "Disconnect", "external", comm=LINK),
    "finalize": call("MPI_Finalize", "finalize", seq=0),
}


def in_another_world(name, size, quiet):
    return evidence_of(*(linked(number, size, quiet, WAITS[name]) for number in range(size)))


@pytest.mark.parametrize("size", [1, 3])
def test_a_wait_for_another_world_is_said_to_be_one(size):
    assert_golden("stalls", diagnose_stall(in_another_world("recv", size, 16)))


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("name", WAITS)
def test_a_wait_for_another_world_is_a_stall_for_an_hour_and_blames_nobody(name, size):
    after = partial(in_another_world, name, size)
    stall = diagnose_stall(after(16))
    assert (stall.cause, stall.culprits) == ("unknown", ())
    assert stall.summary == diagnose_stall(in_another_world("recv", size, 16)).summary
    assert diagnose(after(3500)) is None
    verdict = diagnose(after(3700))
    assert (verdict.cause, verdict.culprits) == ("unknown", ())


def test_ranks_behind_one_that_waits_for_its_workers_are_as_patient():
    behind = rank(1, 2, 3500, call("Barrier"))
    assert blame(linked(0, 2, 3500, WAITS["recv"]), behind) is None


def test_a_stuck_worker_is_named_beside_those_that_wait_for_tasks():
    def after(quiet):
        return linked(0, 2, quiet, WAITS["recv"]), linked(1, 2, quiet, activity=idle(quiet))

    assert [culprit.rank for culprit in diagnose_stall(evidence_of(*after(16))).culprits] == [1]
    assert blame(*after(301)) == ("rank-blocked", [1])


def test_a_worker_that_has_just_moved_is_not_why_another_has_no_task():
    verdict = diagnose_stall(evidence_of(linked(0, 2, 21, WAITS["recv"]), linked(1, 2, 0.5)))
    assert (verdict.cause, verdict.culprits) == ("unknown", ())


def test_a_mismatch_within_a_connected_world_is_still_proved():
    ranks = [linked(n, 3, 2, call("Barrier" if n else "Allreduce")) for n in range(3)]
    assert blame(*ranks) == ("collective-mismatch", [0])
