"""Waits that something out of sight may end, on a virtual clock."""

import pytest
from msgspec.structs import replace

from hangwatch.model.operation import Operation
from hangwatch.verdicts import diagnose_stall
from tests.diagnosis.ranks import blame, call, evidence_of, idle, rank
from tests.diagnosis.test_timeouts import awaited, first_verdict, spinning, writing


def asleep(seconds):
    return idle(seconds, "socket", may_wake=True)


def all_inside(t):
    return [rank(r, 2, t, call("Allreduce")) for r in range(2)]


def with_timeout(ranks_at, seconds):
    return lambda t: [replace(state, group_timeout=seconds) for state in ranks_at(t)]


@pytest.mark.parametrize(
    "ranks_at",
    [awaited(asleep), awaited(spinning), awaited(writing), all_inside, lambda t: all_inside(t)[:1]],
    ids=["asleep", "spinning", "writing", "in transit", "unseen peer"],
)
def test_an_open_wait_is_a_hang_just_before_the_groups_timeout(ranks_at):
    assert first_verdict(with_timeout(ranks_at, 3900))[0] == 3870
    assert first_verdict(with_timeout(ranks_at, 60)) == first_verdict(ranks_at)
    assert first_verdict(with_timeout(ranks_at, 3900), timeout=20)[0] == 20
    assert diagnose_stall(evidence_of(*with_timeout(ranks_at, 3900)(16)))


def test_a_closed_wait_is_a_hang_whatever_the_groups_timeout():
    assert first_verdict(with_timeout(awaited(idle), 3900))[0] == 9


def test_a_handler_of_sigterm_leaves_a_wait_open_unless_other_ranks_need_the_rank():
    def handles(t):
        return replace(idle(t), awaits_end=True)

    def at_the_end(t):
        return rank(0, 2, t, Operation(5, "MPI_Finalize", "finalize")), awaited(handles)(t)[1]

    assert first_verdict(awaited(handles))[0] == 9
    assert first_verdict(lambda t: [rank(0, 1, t, activity=handles(t))])[0] == 300
    assert first_verdict(at_the_end)[0] == 300


@pytest.mark.parametrize("activity_at", [idle, asleep, spinning])
@pytest.mark.parametrize("limits", [{}, {"timeout": 5}, {"hurried": True}])
def test_an_idle_server_or_helper_is_never_a_hang(activity_at, limits):
    def unneeded(t):
        return replace(activity_at(t), needed_for=1)

    assert blame(rank(0, 1, 86400, activity=unneeded(86400)), **limits) is None
    assert blame(*awaited(unneeded)(86400), **limits) is None


def test_its_time_counts_from_when_it_is_needed():
    def ranks_at(t):
        return [rank(0, 1, t, activity=replace(asleep(t), needed_for=max(0, t - 1000)))]

    assert first_verdict(ranks_at) == (1300, "rank-blocked", [0])


def test_it_is_a_stall_only_if_other_ranks_wait_for_it():
    serving = replace(asleep(16), needed_for=0)
    assert diagnose_stall(evidence_of(rank(0, 1, 16, activity=serving))) is None
    assert diagnose_stall(evidence_of(*awaited(lambda _: serving)(16))).culprits[0].rank == 1
