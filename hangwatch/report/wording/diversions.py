"""The words for what took a rank off the others' path."""

from hangwatch.diagnosis.finding import Finding
from hangwatch.diagnosis.why.dead_threads import DeadThread
from hangwatch.diagnosis.why.diversion import Detour, Diverted
from hangwatch.diagnosis.why.exceptions import Caught, Raising
from hangwatch.diagnosis.why.interruptions import (
    Caller,
    InExitHook,
    InFinalizer,
    InHandler,
    InOtherThread,
)
from hangwatch.model.operation import Operation
from hangwatch.model.ranges import name_ranks
from hangwatch.model.rank import RankState
from hangwatch.model.stack import Frame, innermost_user_frame
from hangwatch.report.wording import phrases
from hangwatch.report.wording.words import Words, tell_reason

_AGREE = "let all ranks agree first, as by an all-reduce of a flag, and skip together"


@tell_reason.register
def _diverted(reason: Diverted, finding: Finding, told: Words) -> Words:
    each = {rank: _of_detour(finding, rank, detour) for rank, detour in reason.detours.items()}
    rank, detour = next(iter(reason.detours.items()))
    first = each[rank]
    alike = {rank for rank, words in each.items() if words.summary == first.summary}
    what = f"{name_ranks(alike)} {first.summary}"
    if others := each.keys() - alike:
        what += f" ({phrases.verb(others, 'was', 'were')} diverted likewise)"
    if isinstance(detour, Caught) and detour.is_guess:
        summary = f"{told.summary}. Before that, {what}"
        return told._replace(summary=summary, advice=f"{told.advice} {first.advice}")

    def doing(rank: int) -> str:
        return (rank in each and each[rank].doing(rank)) or told.doing(rank)

    return Words(f"{what}; {told.summary}", first.advice, doing)


@tell_reason.register
def _dead_thread(reason: DeadThread, finding: Finding, told: Words) -> Words:
    failure = finding.analysis.ranks[reason.rank].thread_failure
    assert failure is not None
    where = _at(innermost_user_frame(failure.frames))
    died = f"thread {failure.thread} of rank {reason.rank} had died of {failure.text}{where}"
    advice = "another rank may be waiting for what that thread had yet to do"
    if reason.is_all:
        summary = f"{died}, and the job is perhaps waiting for it"
        return Words(summary, f"fix that exception: {advice}.", lambda _rank: "has lost a thread")
    summary = f"{told.summary}. Before that, {died}"
    return told._replace(summary=summary, advice=f"{told.advice} Or {advice}.")


def _of_detour(finding: Finding, rank: int, detour: Detour) -> Words:
    """Returns a summary that follows "rank 1" or "ranks 1-2"."""
    if isinstance(detour, Caught):
        return _of_catch(detour)
    if isinstance(detour, InOtherThread):
        return _of_threads(detour, finding.analysis.ranks[rank])
    call = finding.analysis.waits[rank].call
    match detour:
        case Raising():
            return _of_exception(detour, call)
        case InHandler(handlers):
            names = " or ".join(sorted({handler.signal for handler in handlers}))
            return Words(
                f"called {call.name} from the handler of {names}{_at(handlers[0].start)}",
                "a signal reaches each rank at another point, if at all. Only set a flag in the "
                "handler, and let the ranks agree on it between steps, as by an all-reduce.",
            )
        case InFinalizer(frame):
            where = _at(frame) if frame and frame.is_users else ""
            return Words(
                f"called {call.name} from a finalizer{where} that the garbage collector ran",
                "the collector runs at another point on each rank. Move the call into a close() "
                "that every rank calls at the same step.",
            )
        case InExitHook(hook):
            return Words(
                f"came to the program's end early, and an exit hook{_at(hook)} called {call.name}",
                "see why it ended before the others: look for shards of unequal length, or an exit "
                "that only some ranks take.",
            )


def _at(frame: Frame | None) -> str:
    return f" ({frame.place})" if frame else ""


def _of_exception(detour: Raising, call: Operation) -> Words:
    raised, called = f"raised {detour.error.text}{_at(detour.frame)}", call.name + _at(call.site)
    doing = f"raised {detour.error.type}" if detour.frame else ""
    if detour.is_uncaught:
        return Words(
            f"{raised}, and an exit hook then called {called}",
            "fix that exception. Take the call out of the exit hook, which also runs on a rank "
            "that fails alone, and make it at the program's normal end.",
            lambda _rank: doing,
        )
    first = "see why it exits there" if detour.error.type == "SystemExit" else "fix that exception"
    return Words(
        f"{raised}, and called {called} while handling it",
        f"{first}. Do not communicate from `except`, `finally` or `__exit__`: the other ranks have "
        "not raised, and never come there.",
        lambda _rank: doing,
    )


def _of_catch(detour: Caught) -> Words:
    error = detour.catch.raised
    what = f"raised {error.text}{_at(error.frame)}, caught it at {detour.catch.clause.place}"
    if detour.is_guess:
        advice = f"If that early return makes it skip a step, {_AGREE}."
        return Words(f"{what}, and returned early", advice)
    return Words(
        f"{what}, and skipped a call that the others made",
        f"fix that exception, or {_AGREE}.",
        lambda _rank: f"raised {error.type}, and went on",
    )


def _of_threads(detour: InOtherThread, state: RankState) -> Words:
    group = state.communicator(detour.comm)
    return Words(
        f"reached {group.name if group else 'the group'} from {_caller(detour.own)} first, and "
        f"others from {_caller(detour.others)}",
        "two threads share one group, and their order differs among ranks. Give each thread its "
        "own: dist.new_group(), or comm.Dup().",
    )


def _caller(caller: Caller) -> str:
    if caller.is_main:
        return "the main thread"
    if not caller.name:
        return "another thread"
    return f"thread {caller.name.removeprefix('thread ')}"
