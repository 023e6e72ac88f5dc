"""When a pause is explained as a stall, and how, on a virtual clock."""

import pytest
from msgspec.structs import replace

from hangwatch.diagnosis import suspect_stall
from hangwatch.model.evidence import LearnedPauses
from hangwatch.model.rank import Progress
from hangwatch.model.stack import Dump, Frame, Thread
from hangwatch.verdicts import diagnose, diagnose_stall
from tests.diagnosis.ranks import call, evidence_of, idle, rank
from tests.diagnosis.test_timeouts import awaited, spinning, writing
from tests.golden.wording import assert_carries, assert_golden


def first_stall(ranks_at, **fields):
    for second in range(1, 290):
        evidence = evidence_of(*ranks_at(second), **fields)
        verdict = diagnose_stall(evidence)
        assert bool(suspect_stall(evidence)) == bool(verdict)
        if verdict:
            assert (verdict.kind, verdict.confidence) == ("stall", "possible")
            assert diagnose(evidence) is None
            return second, verdict.cause, [culprit.rank for culprit in verdict.culprits]
    return None


def on_socket(seconds):
    return idle(seconds, "socket", may_wake=True)


def polling(seconds):
    return replace(idle(seconds, "sleep", may_wake=True), polls=True)


@pytest.mark.parametrize(
    ("activity_at", "cause"),
    [(on_socket, "rank-blocked"), (spinning, "rank-spinning"), (writing, "rank-working")],
)
def test_any_awaited_rank_is_explained_after_15_seconds(activity_at, cause):
    assert first_stall(awaited(activity_at)) == (15, cause, [1])


def test_the_summary_says_what_the_rank_does():
    verdict = diagnose_stall(evidence_of(*awaited(writing)(30)))
    assert_carries(verdict, "40 MB/s")
    assert_golden("stalls", verdict)


def test_a_rank_that_records_progress_while_others_wait_is_at_work():
    def ranks_at(t):
        return rank(0, 2, t, call("Barrier")), replace(rank(1, 2, 0.1), activity=None)

    assert first_stall(ranks_at) == (15, "rank-working", [1])


def test_long_steps_put_a_stall_off_and_a_long_timeout_does_not():
    assert first_stall(awaited(spinning), learned=LearnedPauses(step=20))[0] == 60
    assert first_stall(awaited(spinning), learned=LearnedPauses(busy=100))[0] == 15
    assert first_stall(awaited(spinning), timeout=3600)[0] == 15


def test_a_section_with_a_timeout_of_its_own_is_no_stall():
    assert first_stall(awaited(spinning, section_timeout=1200)) is None


def test_all_in_one_collective_is_a_stall_that_blames_no_rank():
    found = first_stall(lambda t: [rank(r, 2, t, call("Allreduce")) for r in range(2)])
    assert found == (15, "transport", [])


def test_ranks_that_are_still_importing_are_no_stall_and_those_in_one_loop_are():
    def starting(activity_at):
        return lambda t: [
            replace(rank(r, 2, t, activity=activity_at(t)), progress=Progress(operations=1))
            for r in (0, 1)
        ]

    assert first_stall(starting(writing)) is None
    assert first_stall(starting(spinning)) == (15, "rank-spinning", [0, 1])


def test_a_rank_that_nobody_waits_for_may_sleep_while_the_others_go_on():
    assert first_stall(lambda t: [rank(0, 2, 0.1), rank(1, 2, t, activity=on_socket(t))]) is None


@pytest.mark.parametrize(
    ("activities", "expected"),
    [
        ((spinning, polling), ("rank-spinning", [0])),
        ((spinning, on_socket), ("rank-blocked", [1])),
        ((spinning, on_socket, on_socket), ("rank-spinning", [0])),
        ((spinning, spinning, polling), ("rank-blocked", [2])),
    ],
)
def test_with_no_wait_in_sight_the_many_are_taken_to_wait_for_the_few(activities, expected):
    def ranks_at(t):
        return [rank(r, len(activities), t, activity=at(t)) for r, at in enumerate(activities)]

    assert first_stall(ranks_at)[1:] == expected


@pytest.mark.parametrize(
    ("function", "file", "attended"),
    [
        ("interaction", "/usr/lib/python3.11/pdb.py", True),
        ("do_wait_suspend", "/env/site-packages/debugpy/_vendored/pydevd/pydevd.py", True),
        ("run", "/usr/lib/python3.11/bdb.py", False),  # python -m pdb, after `continue`
        ("interaction", "/app/model.py", False),
    ],
)
def test_a_hang_at_a_debuggers_prompt_is_attended(function, file, attended):
    dump = Dump("py-spy", (Thread(101, "MainThread", (Frame(function, file, 1),), 101),))
    verdict = diagnose(evidence_of(*awaited(lambda t: idle(t, "terminal"))(20), dumps={1: dump}))
    assert (verdict.cause, verdict.attended) == ("rank-blocked", attended)
