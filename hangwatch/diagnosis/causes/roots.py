"""Judges what no proof covers, by what is at the ends of the waiting and how long it has lasted."""

from dataclasses import replace
from typing import NamedTuple

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.causes import cycle, exited, missing, stuck, transport
from hangwatch.diagnosis.finding import Finding
from hangwatch.diagnosis.graph.edges import OUTSIDE
from hangwatch.diagnosis.liveness.lateness import late_ranks
from hangwatch.diagnosis.view import has_just_ended
from hangwatch.model.rank import RankState


class _Roots(NamedTuple):
    """The ranks at which the waiting ends, by what holds them up."""

    present: list[RankState]  # something of their own, if anything
    unseen: set[int]
    left: set[int]
    inside: set[int]  # an operation in which everyone has done their part


def _sort_out(analysis: WaitAnalysis) -> _Roots:
    graph = analysis.graph
    done = (rank for rank, wait in analysis.class_waits.items() if not wait.open_needs)
    inside = analysis.classes.expand(done)
    own = {rank for rank in graph.roots if rank not in analysis.waits} | graph.deserters
    own |= graph.pollers  # which may be waiting for something else, so their clocks still count
    own |= {rank for rank in inside & analysis.dumps.keys() if _is_called_back(analysis, rank)}
    unseen = {rank for rank in own if rank not in analysis.heard}
    left = {rank for rank in own - unseen if _has_left(analysis, analysis.ranks[rank])}
    present = [analysis.ranks[rank] for rank in sorted(own - unseen - left)]
    if analysis.is_stall and OUTSIDE in unseen:  # a worker that moves holds up no other
        present = list(filter(analysis.patience.is_overdue, present))
    return _Roots(present, unseen, left, inside - own)


def judge(analysis: WaitAnalysis) -> Finding | None:
    if analysis.evidence.silent and not analysis.waits:
        return None  # the ranks that are not heard from may be at work
    present, unseen, left, inside = _sort_out(analysis)
    if present:
        late = late_ranks(analysis, present, is_whole=not unseen)
        return _of_late_ranks(analysis, late, left) if late else None
    if unseen:
        return missing.judge(analysis, unseen)
    # How long the others have waited says nothing against a rank that has only just arrived.
    gone = (rank for rank, state in analysis.classes.firsts.items() if state.life == "gone")
    if any(map(analysis.has_just_moved, (*left, *gone, *analysis.class_waits))):
        return None
    may_yet_crash = any(has_just_ended(analysis.ranks[rank], analysis.timeouts) for rank in left)
    if may_yet_crash and not analysis.patience.fixed():
        return None
    if left and (found := exited.judge(analysis, left)):
        return found
    if inside:
        return transport.judge(analysis, inside)
    return cycle.judge(analysis, [end for end in analysis.graph.ends if end.is_cycle])


def _is_called_back(analysis: WaitAnalysis, rank: int) -> bool:
    return stacks.in_callback(analysis.ranks[rank], analysis.dumps[rank])


def _has_left(analysis: WaitAnalysis, state: RankState) -> bool:
    """Tells a rank that has left from one stuck on its way out, with the others in Finalize."""
    if state.life in ("gone", "stopped"):
        return state.life == "gone"
    if state.rank in analysis.graph.deserters:
        return True
    return state.has_left and state.rank in analysis.graph.needed


def _of_late_ranks(analysis: WaitAnalysis, late: list[RankState], left: set[int]) -> Finding:
    graph = analysis.graph
    if found := cycle.through(analysis, {state.rank for state in late}):
        return found
    if own := [state for state in late if state.rank not in graph.pollers]:
        return stuck.explain(analysis, own)
    # Only pollers are late. Whom they wait for is a guess, and has not outlasted the user's limit.
    if analysis.is_stall or not any(map(analysis.patience.is_limited, late)):
        awaited = (analysis.free.get(rank) for rank in graph.roots - graph.pollers - left)
        if still := [s for s in awaited if s and not analysis.has_just_moved(s.rank)]:
            return replace(stuck.explain(analysis, still), confidence="possible")
    if left:
        return exited.explain(analysis, left, "possible")
    return stuck.explain(analysis, late)
