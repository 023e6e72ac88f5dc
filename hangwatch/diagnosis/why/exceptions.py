"""Finds the ranks that an exception has diverted: uncaught, being handled, or swallowed."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from hangwatch.diagnosis import deaths
from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.model.diversion import Catch, Raised
from hangwatch.model.operation import SEQUENCED
from hangwatch.model.rank import Exit, Failure, RankState
from hangwatch.model.stack import Frame, innermost_user_frame
from hangwatch.probe.flightlog.layout import ROUTINE

_CONTROL_FLOW = ("StopIteration", "StopAsyncIteration", "GeneratorExit")


class Raising(NamedTuple):
    """The rank made its call while it was handling an exception, or from an exit hook after one."""

    error: Failure | Raised
    frame: Frame | None
    is_uncaught: bool


class Caught(NamedTuple):
    catch: Catch
    is_guess: bool  # it returned early, and nothing shows that it skipped a call by that

    @property
    def frame(self) -> Frame | None:
        return self.catch.raised.frame or self.catch.clause


def _is_an_effect(state: RankState, error: Failure | Raised) -> bool:
    """Tells whether the exception is how the rank learnt of another's trouble."""
    failure = error if isinstance(error, Failure) else Failure(error.type, error.message)
    as_if = replace(state, exit=Exit(0.0, failure=failure))
    has_failed_call = any(operation.failed for operation in state.recent[-2:])
    return has_failed_call or deaths.gave_up(as_if) or deaths.is_consequence(as_if)


def uncaught(analysis: WaitAnalysis, _blamed: Collection[int]) -> dict[int, Raising]:
    """Finds ranks whose program has raised, and that wait in a call which an exit hook made."""
    found = {}
    for state in analysis.failed:
        end, wait = deaths.end_of(state), analysis.waits.get(state.rank)
        in_hook = wait and wait.call.kind != "finalize" and wait.call.age <= end.age
        if end.failure and in_hook and not _is_an_effect(state, end.failure):
            found[state.rank] = Raising(end.failure, innermost_user_frame(end.failure.frames), True)
    return found


def being_handled(analysis: WaitAnalysis, _blamed: Collection[int]) -> dict[int, Raising]:
    """Finds ranks that wait in a call made from `except`, `finally` or `__exit__`."""
    found = {}
    for rank in analysis.waits:
        state = analysis.ranks[rank]
        error = state.diversions and state.diversions.handling
        if error and not _is_routine(error) and not _is_an_effect(state, error):
            found[rank] = Raising(error, error.frame, False)
    return found


def _is_routine(error: Raised) -> bool:
    return error.count >= ROUTINE or error.type in _CONTROL_FLOW


def swallowed(analysis: WaitAnalysis, blamed: Collection[int]) -> dict[int, Caught]:
    """Finds blamed ranks that caught an exception, and so left out a call that others wait in."""
    caught = {
        rank: state.diversions.catches for rank, state in analysis.heard.items() if state.diversions
    }
    by_clause: dict[Frame, set[int]] = {}
    for rank, catches in caught.items():
        for catch in catches:
            by_clause.setdefault(catch.clause, set()).add(rank)
    found: dict[int, Caught] = {}
    for clause, ranks in by_clause.items():
        if not ranks.issubset(blamed):
            continue  # a healthy rank catches it too
        places = {
            place for rank in analysis.waits.keys() - ranks for place in _places(analysis, rank)
        }
        places |= _made_instead(analysis, ranks)
        for rank in ranks:
            catch = next(each for each in caught[rank] if each.clause == clause)
            reason = _of_catch(catch, places)
            if reason and (rank not in found or not reason.is_guess):
                found[rank] = reason
    return found


def _places(analysis: WaitAnalysis, rank: int) -> tuple[Frame, ...]:
    site = analysis.waits[rank].call.site
    return analysis.stack_of(rank) + ((site,) if site else ())


def _made_instead(analysis: WaitAnalysis, ranks: set[int]) -> set[Frame]:
    """Returns the lines of others' finished collectives, where `ranks` called from other lines."""
    own = {
        (call.comm, call.seq): call.site
        for rank in ranks
        for call in analysis.ranks[rank].operations
        if call.kind in SEQUENCED
    }
    return {
        call.site
        for rank in analysis.heard.keys() - ranks
        for call in analysis.ranks[rank].recent
        if call.site and own.get((call.comm, call.seq), call.site) != call.site
    }


def _lines_in(function: Frame, places: set[Frame]) -> list[int]:
    return [p.line for p in places if (p.file, p.function) == (function.file, function.function)]


def _of_catch(catch: Catch, places: set[Frame]) -> Caught | None:
    error, (first, last), caller = catch.raised, catch.skipped, catch.returned_to
    if _is_routine(error):
        return None
    if any(first <= line <= last for line in _lines_in(catch.clause, places)):
        return Caught(catch, is_guess=False)
    if caller and error.count == 1 and any(n > caller.line for n in _lines_in(caller, places)):
        return Caught(catch, is_guess=True)
    return None
