"""What diverted a rank, and what only looks as if it had."""

import textwrap

import pytest

from hangwatch.agent.stacks.depth import OUTER_FRAMES
from hangwatch.agent.stacks.skips import Skip, skip_in
from hangwatch.model.diversion import Catch, Diversions, Raised, SignalHandler
from hangwatch.model.operation import ANY, Operation
from hangwatch.model.rank import Activity, Exit, Failure
from hangwatch.model.stack import Dump, Frame, Thread
from hangwatch.probe.flightlog.layout import ROUTINE
from hangwatch.verdicts import diagnose
from tests.diagnosis.ranks import SPINNING, WORLD, blame, call, evidence_of, idle, rank
from tests.golden.wording import assert_carries, assert_golden, text_of


def line(function, number):
    return Frame(function, "/app/train.py", number)


def dump(*frames):
    return Dump("py-spy", (Thread(1, "MainThread", frames, tid=1),))


RAISED = Raised("OSError", "no shard", line("load", 3))
FAILURE = Failure("OSError", "no shard", (line("load", 3),))
IN_THE_LOOP = dump(line("train", 25), line("<module>", 50))


def judge(names, noted, dumps=None, **fields):
    """One rank in each named collective. `noted` and `fields` are by rank."""
    size = len(names.split())
    states = [
        rank(n, size, 2, call(name), diversions=noted.get(n))
        for n, name in enumerate(names.split())
    ]
    for name, values in fields.items():
        for number, value in values.items():
            setattr(states[number], name, value)
    dumps = dict.fromkeys(range(size), IN_THE_LOOP) | (dumps or {})
    return diagnose(evidence_of(*states, dumps=dumps))


def ranks_of(verdict):
    return [culprit.rank for culprit in verdict.culprits]


ODD_ONE = "Allreduce Barrier Allreduce"


def test_an_uncaught_exception_breaks_a_tie_and_is_the_cause():
    verdict = judge("Allreduce Barrier", {}, exit={1: Exit(2, failure=FAILURE)})
    assert (verdict.cause, ranks_of(verdict)) == ("rank-exited", [1])
    assert verdict.culprits[0].frame == line("load", 3)


def test_ranks_that_handle_an_exception_are_blamed_even_if_they_are_the_many():
    handling = Diversions(handling=RAISED)
    verdict = judge("Barrier Allreduce Barrier", {0: handling, 2: handling})
    assert (ranks_of(verdict), verdict.confidence) == ([0, 2], "likely")
    assert_carries(verdict, "OSError", "no shard", "train.py:3")
    assert_golden("why", verdict)


@pytest.mark.parametrize(
    "noted",
    [
        dict.fromkeys(range(3), Diversions(handling=RAISED)),
        {0: Diversions(handling=RAISED)},
        {1: Diversions(handling=Raised("ImportError", "apex", count=ROUTINE))},
        {n: Diversions(handling=Raised("StopIteration", "")) for n in (0, 2)},
        {1: Diversions(handling=Raised("RuntimeError", "gloo: Timed out waiting for recv"))},
    ],
    ids=["all handle it", "its like do not", "the loop runs in it", "an epoch's end", "a timeout"],
)
def test_an_exception_being_handled_is_not_always_the_reason(noted):
    assert judge(ODD_ONE, noted) == judge(ODD_ONE, {})


def caught(skipped=(22, 30), raised=RAISED, **more):
    return Diversions(catches=(Catch(raised, line("train", 23), skipped, **more),))


def test_a_swallowed_exception_that_skips_the_others_call_is_the_reason():
    verdict = judge("Allreduce Barrier", {1: caught()})
    assert (verdict.cause, ranks_of(verdict)) == ("collective-mismatch", [1])
    assert_carries(verdict, "OSError", "train.py:23")
    assert_golden("why", verdict)


@pytest.mark.parametrize(
    "noted",
    [
        {1: caught(skipped=(22, 22))},
        {1: caught(), 0: caught()},
        {0: caught()},
        {1: caught(raised=Raised("KeyError", "'label'", count=ROUTINE))},
    ],
    ids=["it skips no call", "a healthy rank has it too", "only a healthy rank", "routine"],
)
def test_an_unrelated_caught_exception_is_not_offered(noted):
    assert judge(ODD_ONE, noted) == judge(ODD_ONE, {})


def test_an_early_return_from_a_helper_is_offered_as_no_more_than_a_guess():
    catch = Catch(RAISED, line("fetch", 8), (7, 9), returned_to=line("train", 21))
    plain, verdict = judge(ODD_ONE, {}), judge(ODD_ONE, {1: Diversions(catches=(catch,))})
    assert (verdict.cause, verdict.culprits) == (plain.cause, plain.culprits)
    assert_carries(verdict, plain.summary, "OSError")
    assert_golden("why", verdict)


def test_no_diversion_makes_a_hang_of_ranks_that_agree():
    noted = {1: Diversions(RAISED, caught().catches, collecting=True)}
    assert judge("Allreduce Allreduce", noted) is None


def test_a_signal_handler_is_named_only_while_it_runs():
    handler = SignalHandler("SIGTERM", line("on_term", 10), 12)
    noted = dict.fromkeys(range(3), Diversions(signal_handlers=(handler,)))
    assert judge(ODD_ONE, noted) == judge(ODD_ONE, {})
    inside = dump(line("save", 5), line("on_term", 11), line("<module>", 50))
    verdict = judge(ODD_ONE, noted, {1: inside})
    assert_carries(verdict, "SIGTERM")
    assert_golden("why", verdict)


def test_a_collection_that_may_be_on_another_thread_is_not_offered():
    noted = {1: Diversions(collecting=True)}
    assert judge(ODD_ONE, noted, free_threads={1: 1}) == judge(ODD_ONE, {}, free_threads={1: 1})
    assert judge(ODD_ONE, noted) != judge(ODD_ONE, {})
    assert_golden("why", judge(ODD_ONE, noted), "with no other thread, it is")


def test_an_exit_hook_is_named_only_while_other_ranks_are_still_in_the_program():
    in_hook = dump(line("close", 5))
    assert judge(ODD_ONE, {}, dict.fromkeys(range(3), in_hook)) == judge(ODD_ONE, {})
    verdict = judge(ODD_ONE, {}, {1: in_hook})
    assert_carries(verdict, "train.py:5")
    assert_golden("why", verdict)


def test_a_thread_is_named_only_if_it_shares_its_group_with_another():
    def judge_saver(name, *recent):
        saving = call(name, in_main_thread=False)
        stacks = Dump("py-spy", (*IN_THE_LOOP.threads, Thread(101, "saver", (saving.site,))))
        odd = rank(1, 2, 2, saving, recent=recent, activity=idle(2, "lock"), free_threads=1)
        return diagnose(evidence_of(rank(0, 2, 2, call("Allreduce")), odd, dumps={1: stacks}))

    earlier = call("Allreduce", seq=4, index=4, duration=0.1)
    assert_carries(judge_saver("Barrier", earlier), "saver", "COMM_WORLD")
    assert "saver" not in text_of(judge_saver("Barrier"))
    assert judge_saver("Allreduce", earlier) is None
    assert_golden("why", judge_saver("Barrier", earlier))


def busy(seconds):
    return Activity(SPINNING, cpu=1, frozen_for=seconds, may_wake=True)


def farm(seconds, activity, end, worker_waits=True):
    """A master that polls, a worker that has ended, and one that has no task or is at work."""
    receive = Operation(5, "recv", "receive", comm=WORLD, peer=0, tag=ANY)
    finalize = Operation(5, "MPI_Finalize", "finalize", comm=WORLD)
    return blame(
        rank(0, 3, seconds, polling=True, activity=activity),
        rank(1, 3, seconds, finalize, life="exiting", exit=end),
        rank(2, 3, seconds, *[receive] * worker_waits, activity=busy(seconds)),
    )


def test_a_failed_worker_is_found_behind_a_poller_sooner_if_that_is_idle():
    end = Exit(12, orderly=True, failure=FAILURE)
    assert farm(12, idle(12, "sleep", may_wake=True), end) == ("rank-exited", [1])
    assert farm(12, busy(12), end) is None
    assert farm(35, busy(35), end) == ("rank-exited", [1])


def test_a_farm_whose_worker_is_done_or_still_at_work_is_healthy():
    sleeps = idle(60, "sleep", may_wake=True)
    assert farm(60, sleeps, Exit(60, orderly=True)) is None
    assert farm(60, sleeps, Exit(60, orderly=True, failure=FAILURE), worker_waits=False) is None


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("pass", Skip(6, (4, 5), False)),
        ("continue", Skip(6, (4, 8), False)),
        ("break", Skip(6, (2, 8), False)),
        ("return", Skip(6, (4, 9), True)),
        ("raise", None),
        ("(", None),
    ],
)
def test_the_lines_that_a_clause_skips_follow_from_how_it_ends(ending, expected):
    source = f"""\
        def train():
            for step in steps:
                try:
                    load()
                    use()
                except OSError:
                    {ending}
                reduce()
            save()
    """
    assert skip_in(textwrap.dedent(source).encode(), 6, 4, "OSError") == expected


@pytest.mark.parametrize(("diverted", "blamed"), [([1], [1]), ([1, 2], [0])])
def test_ranks_that_finished_are_not_blamed_for_a_few_that_handle_an_exception(diverted, blamed):
    finalize = Operation(5, "MPI_Finalize", "finalize")
    states = [
        rank(n, 3, 2, call("Barrier"), diversions=Diversions(handling=RAISED))
        if n in diverted
        else rank(n, 3, 2, finalize)
        for n in range(3)
    ]
    assert blame(*states) == ("rank-exited", blamed)


def test_a_rank_that_left_is_still_blamed_if_one_on_course_waits_beside_the_diverted():
    assert blame(
        rank(0, 3, 2, call("Barrier"), diversions=Diversions(handling=RAISED)),
        rank(1, 3, 2, call("Barrier")),
        rank(2, 3, 2, Operation(5, "MPI_Finalize", "finalize")),
    ) == ("rank-exited", [2])


def test_a_signal_handler_that_the_program_calls_itself_is_no_sign_of_a_signal():
    noted = {1: Diversions(signal_handlers=(SignalHandler("SIGTERM", line("save", 10), 12),))}
    caller = Frame("<module>", "/app/train.py", 50, source="trainer.save(step)")
    assert "SIGTERM" not in text_of(judge(ODD_ONE, noted, {1: dump(line("save", 11), caller)}))
    twice = dump(line("save", 11), line("save", 12), caller)
    assert_carries(judge(ODD_ONE, noted, {1: twice}), "SIGTERM")


def test_a_stack_that_was_cut_short_is_no_sign_of_an_exit_hook():
    assert judge(ODD_ONE, {}, {1: dump(line("forward", 5), OUTER_FRAMES)}) == judge(ODD_ONE, {})


def test_a_thread_with_no_known_name_is_not_taken_for_another_than_one_with_a_name():
    earlier = call("Allreduce", seq=4, index=4, duration=0.1)
    calls = [call(name, in_main_thread=False) for name in ODD_ONE.split()]
    states = [
        rank(n, 3, 2, each, recent=(earlier,), activity=idle(2, "lock"), free_threads=1)
        for n, each in enumerate(calls)
    ]
    stacks = Dump("py-spy", (*IN_THE_LOOP.threads, Thread(101, "saver", (calls[1].site,))))
    verdict = diagnose(evidence_of(*states, dumps={1: stacks}))
    assert "saver" not in text_of(verdict)
