"""Ranks that disagree on where to meet, and independent jobs that look like them."""

import pytest
from msgspec.structs import replace

from hangwatch.coordinator import split_rendezvous
from hangwatch.coordinator.jobs import Jobs
from hangwatch.model.operation import Communicator, Operation
from hangwatch.model.plan import Policy
from hangwatch.model.rank import Rendezvous
from hangwatch.model.stack import Process
from hangwatch.model.timeouts import Timeouts
from hangwatch.verdicts import diagnose
from tests.diagnosis.ranks import rank
from tests.golden.wording import assert_golden


def joining(number, size=2, port="29500", address="node", reached=False, quiet=20, **fields):
    init = Operation(1, "init_process_group", "init", comm=size, seq=1)
    comms = (Communicator(size, "", f"0-{size - 1}", 1),)
    place = Rendezvous(address, port, reached)
    state = rank(number, size, quiet, init, communicators=comms, rendezvous=place, **fields)
    return replace(state, world=f"joined:{port}", pid=1000 * int(port or 0) + number)


def leaders(jobs, *states):
    jobs.update("node", states)
    split_rendezvous.regroup(jobs.all)
    return [job for job in jobs.all if not job.is_stray]


def verdict_on(*states):
    (job,) = leaders(Jobs(Timeouts()), *states)
    earlier = {state.rank: state.marker for state in states}
    return diagnose(replace(job.evidence(0, {}, Policy()), earlier=earlier))


DISAGREEMENTS = {
    "port": ([joining(0), joining(1, port="7")], [1]),
    "port of rank 0": ([joining(0, 3, "7"), joining(1, 3), joining(2, 3)], [0]),
    "port of a third": ([joining(0, 3), joining(1, 3, reached=True), joining(2, 3, "7")], [2]),
    "address": ([joining(0), joining(1, address="old")], [1]),
    "file": ([joining(0, port="", address="/a"), joining(1, port="", address="/b")], [1]),
    "size": ([joining(0, 3), joining(1)], [0]),
    "size, at once": ([joining(0, quiet=2), joining(1, 4, quiet=2)], [1]),
    "localhost on two hosts": (
        [joining(0, address="localhost"), joining(1, address="localhost", host="far")],
        [1],
    ),
}


@pytest.mark.parametrize("name", DISAGREEMENTS)
def test_the_verdict_names_the_setting_that_differs(name):
    states, culprits = DISAGREEMENTS[name]
    verdict = verdict_on(*states)
    assert (verdict.cause, [c.rank for c in verdict.culprits]) == ("rank-missing", culprits)
    assert_golden("hangs", verdict)


def test_another_name_for_a_host_that_has_answered_is_no_fault():
    assert verdict_on(joining(0), joining(1, address="10.0.0.1", reached=True)) is None


def test_a_rank_that_came_early_is_given_time_to_try_again():
    assert verdict_on(joining(0), joining(1, address="10.0.0.1", quiet=80)) is None


def test_jobs_that_have_the_same_ranks_stay_separate():
    assert len(leaders(Jobs(Timeouts()), joining(0), joining(0, port="7"))) == 2


def test_jobs_whose_other_ranks_are_on_their_way_stay_separate():
    late = (Process(9, "python"),)
    assert len(leaders(Jobs(Timeouts()), joining(0, latecomers=late), joining(1, port="7"))) == 2


def test_jobs_part_again_when_a_rank_comes_after_all():
    jobs, early = Jobs(Timeouts()), (joining(0), joining(1, port="7"))
    assert len(leaders(jobs, *early)) == 1
    assert [job.members.keys() for job in leaders(jobs, *early, joining(1))] == [{0, 1}, {1}]
