"""When a pause becomes a hang, on a virtual clock."""

import re
from pathlib import Path

import pytest
from msgspec.structs import asdict, replace

from hangwatch.coordinator.learned_pauses import PauseLearner
from hangwatch.durations import format_duration
from hangwatch.model.evidence import LearnedPauses
from hangwatch.model.rank import Activity, Exit, Failure
from hangwatch.model.stack import Blocker, Dump, Frame, Thread
from hangwatch.model.timeouts import Limit, Timeouts
from hangwatch.verdicts import diagnose
from tests.diagnosis.ranks import SPINNING, blame, call, evidence_of, idle, rank

LIMITS = {name: each for name, each in asdict(Timeouts()).items() if isinstance(each, Limit)}
SECONDS = [*range(1, 130), *range(130, 4000, 10)]


def first_verdict(ranks_at, **fields):
    """The first second at which there is one, with its cause and culprits."""
    for second in SECONDS:
        if found := blame(*ranks_at(second), **fields):
            return second, *found
    return None


def awaited(activity_at, **fields):
    return lambda t: (
        rank(0, 2, t, call("Allreduce")),
        rank(1, 2, t, activity=activity_at(t), **fields),
    )


def spinning(seconds):
    return Activity(SPINNING, cpu=1, frozen_for=seconds)


def writing(_seconds):
    return Activity(SPINNING, write_rate=40e6)


@pytest.mark.parametrize(
    ("ranks_at", "expected"),
    [
        (awaited(idle), (9, "rank-blocked", [1])),
        (awaited(lambda t: idle(t, "sleep", True)), (300, "rank-blocked", [1])),
        (awaited(lambda t: idle(t, "sleep", True), life="stopped"), (9, "rank-stopped", [1])),
        (awaited(spinning), (300, "rank-spinning", [1])),
        (awaited(writing), (3600, "unknown", [])),
        (awaited(idle, section_timeout=1200), (1200, "rank-blocked", [1])),
    ],
)
def test_each_kind_of_pause_has_its_own_time(ranks_at, expected):
    assert first_verdict(ranks_at) == expected


@pytest.mark.parametrize("worked_for", [0, 60])
def test_a_rank_that_raises_has_its_time_to_leave_however_long_the_others_have_waited(worked_for):
    def ranks_at(t):
        end = Exit(t, orderly=True, failure=Failure("OSError", "cannot save"))
        return awaited(writing, life="exiting", exit=end)(worked_for + t)

    assert first_verdict(ranks_at) == (8, "rank-exited", [1])


def test_a_native_thread_that_spins_in_its_calls_does_not_make_a_blocked_rank_busy():
    def cause(on):
        activity = Activity(on, cpu=0.5, talks=True, frozen_for=6)
        return blame(*awaited(lambda _: activity)(6), timeout=5)

    assert cause(Blocker("lock")) == ("rank-blocked", [1])
    assert cause(SPINNING) == ("rank-spinning", [1])


def test_a_timeout_holds_whether_the_rank_is_busy_or_not():
    assert first_verdict(awaited(writing), timeout=5) == (5, "rank-spinning", [1])
    assert first_verdict(awaited(idle), timeout=100) == (100, "rank-blocked", [1])


@pytest.mark.parametrize(
    ("activity", "threads", "cause"),
    [
        (Activity(Blocker("lock"), cpu=0.006, write_rate=1e6), 1, "rank-blocked"),  # queued work
        (Activity(Blocker("pipe"), cpu=0.02), 1, "rank-blocked"),  # a library ticks
        (Activity(Blocker("lock"), cpu=0.006, read_rate=1e6), 2, "rank-spinning"),  # its download
        (Activity(Blocker("file"), cpu=0.006, write_rate=1e6), 1, "rank-spinning"),
        (Activity(Blocker("lock"), cpu=1), 1, "rank-spinning"),
    ],
)
def test_at_a_timeout_a_rank_is_busy_only_with_work_of_its_own(activity, threads, cause):
    assert blame(*awaited(lambda _: activity, free_threads=threads)(3), timeout=3) == (cause, [1])


def test_at_a_timeout_the_data_of_an_awaited_child_is_the_ranks_own():
    waits = (Frame("result", "/usr/lib/python3.11/concurrent/futures/_base.py", 1),)
    saves = (Frame("save", "/app/train.py", 1),)
    threads = (
        Thread(101, "MainThread", waits, 101, Blocker("lock")),
        Thread(201, "MainThread", saves, 201, Blocker("file")),
    )
    ranks = awaited(lambda _: Activity(Blocker("lock"), write_rate=1e6))(3)
    dumps = {1: Dump("py-spy", threads, {201: 101})}
    assert blame(*ranks, timeout=3, dumps=dumps) == ("rank-spinning", [1])


def test_long_steps_and_past_pauses_earn_more_time():
    assert first_verdict(awaited(idle), learned=LearnedPauses(step=20))[0] == 60
    assert first_verdict(awaited(idle), learned=LearnedPauses(idle=8))[0] == 16
    assert first_verdict(awaited(idle), learned=LearnedPauses(busy=100, asleep=30))[0] == 9


def test_pauses_that_each_grow_a_little_raise_a_limit_only_to_its_cap():
    learner, limit = PauseLearner(), 9
    for _ in range(12):
        learner.rank_moved(awaited(idle)(limit - 1)[1])
        limit = first_verdict(awaited(idle), learned=learner.learned)[0]
    assert limit == 60


def test_no_limit_passes_its_cap():
    endless = LearnedPauses(*[1e6] * 5)
    for limit in LIMITS.values():
        assert endless.stretch(limit) == (limit.cap or limit.seconds)


def test_the_docs_have_the_table_of_timeouts():
    text = (Path(__file__).parents[2] / "docs/causes.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| [^|]+ \| ([^|]+) \| ([^|]*) \| [^|]+ \|$", text, re.M)
    assert rows == [
        (name, format_duration(limit.seconds), format_duration(limit.cap) if limit.cap else "")
        for name, limit in LIMITS.items()
    ]


def test_the_limits_are_those_that_come_with_the_evidence():
    shorter = Timeouts(idle=Limit(2), spinning=Limit(20))
    assert first_verdict(awaited(idle), timeouts=shorter) == (2, "rank-blocked", [1])
    assert first_verdict(awaited(spinning), timeouts=shorter) == (20, "rank-spinning", [1])


def test_ranks_that_poll_for_a_busy_one_wait_as_long_as_it_may_compute():
    def ranks_at(t):
        polling = replace(idle(t, "sleep", True), polls=True)
        return rank(0, 2, t, activity=spinning(t)), rank(1, 2, t, activity=polling)

    assert first_verdict(ranks_at) == (1800, "rank-spinning", [0])


def test_an_idle_rank_is_not_blamed_while_another_that_is_awaited_works():
    def ranks_at(t):
        return (
            rank(0, 3, t, call("Barrier")),
            rank(1, 3, t, activity=idle(t)),
            rank(2, 3, t, activity=writing(t)),
        )

    assert first_verdict(ranks_at) == (3600, "rank-blocked", [1])


def test_all_ranks_can_be_blocked_at_once():
    found = first_verdict(lambda t: [rank(r, 3, t, activity=idle(t)) for r in range(3)])
    assert found == (9, "rank-blocked", [0, 1, 2])


def test_ranks_that_stall_a_moment_apart_are_reported_together():
    def ranks_at(t):
        return [rank(r, 2, t - r / 2, activity=idle(t - r / 2)) for r in range(2)]

    assert first_verdict(ranks_at)[2] == [0, 1]
    assert first_verdict(ranks_at, timeout=5)[2] == [0, 1]


def test_all_in_one_collective_blames_no_rank_and_a_large_one_gets_longer():
    def inside(nbytes):
        return lambda t: [rank(r, 2, t, call("Allreduce", nbytes=nbytes)) for r in range(2)]

    assert first_verdict(inside(0)) == (300, "transport", [])
    assert first_verdict(inside(10**9)) == (400, "transport", [])


def test_a_suspended_job_is_no_hang_and_its_pause_is_not_held_against_it():
    assert (
        first_verdict(lambda t: [rank(r, 2, t, life="stopped", activity=idle(t)) for r in (0, 1)])
        is None
    )
    assert blame(*awaited(idle)(500), awake_for=3) is None


def test_a_rank_that_hangwatch_cannot_see_is_not_blamed():
    assert first_verdict(lambda t: [rank(0, 2, t, call("Allreduce"))]) == (600, "unknown", [])


def test_a_cycle_that_cannot_be_proved_is_reported_once_its_threads_are_idle():
    def ranks_at(t):
        calls = (call("recv", "receive", seq=0, peer=1 - r) for r in (0, 1))
        return [rank(r, 2, t, operation, free_threads=1) for r, operation in enumerate(calls)]

    assert first_verdict(ranks_at) == (9, "wait-cycle", [0, 1])


def test_a_rank_that_computes_and_tests_a_request_now_and_then_is_given_minutes():
    def ranks_at(t):
        stop = call("irecv", "receive", seq=0, peer=1, mode="async")
        result = call("recv", "receive", seq=0, peer=0)
        return rank(0, 2, t, stop, polling=True, activity=spinning(t)), rank(1, 2, t, result)

    assert first_verdict(ranks_at)[0] == 300


def test_in_a_hurry_a_loop_is_blamed_before_all_its_lines_have_been_seen():
    def blamed_at_sigterm(stayed_for):
        activity = Activity(SPINNING, cpu=1, frozen_for=1, stayed_for=stayed_for)
        return blame(*awaited(lambda _: activity)(20), hurried=True)

    assert blamed_at_sigterm(stayed_for=20) == ("rank-spinning", [1])
    assert blamed_at_sigterm(stayed_for=1) == ("unknown", [])


def test_the_advice_names_the_limit_that_ran_out():
    for section, limit in ((0, "raise --timeout"), (20, "raise its section's timeout")):
        ranks = awaited(lambda t: Activity(SPINNING, 1.0), section_timeout=section)(30)
        assert limit in diagnose(evidence_of(*ranks, timeout=20)).next
