"""Judges what no proof covers, by what is at the ends of the waiting and how long it has lasted."""

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.causes import cycle, exited, missing, stuck, transport
from hangwatch.diagnosis.finding import Finding
from hangwatch.diagnosis.graph.edges import OUTSIDE
from hangwatch.diagnosis.liveness.lateness import late_ranks
from hangwatch.diagnosis.view import has_just_ended
from hangwatch.model.rank import RankState


def judge(analysis: WaitAnalysis) -> Finding | None:
    graph, waits = analysis.graph, analysis.waits
    # A poller may be waiting for something else, so its own clock still counts.
    own = {rank for rank in graph.roots if rank not in waits} | graph.deserters | graph.pollers
    if not waits and own == analysis.living.keys() and analysis.evidence.silent:
        return None
    done = (rank for rank, wait in analysis.class_waits.items() if not wait.open_needs)
    inside = analysis.classes.expand(done)
    own |= {rank for rank in inside & analysis.dumps.keys() if _is_called_back(analysis, rank)}
    inside -= own
    unseen = {rank for rank in own if rank not in analysis.heard}
    left = {rank for rank in own - unseen if _has_left(analysis, analysis.ranks[rank])}
    present = [analysis.ranks[rank] for rank in sorted(own - unseen - left)]
    if analysis.is_stall and OUTSIDE in unseen:  # a worker that moves holds up no other
        present = list(filter(analysis.patience.is_overdue, present))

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
    return cycle.judge(analysis, [end for end in graph.ends if end.is_cycle])


def _is_called_back(analysis: WaitAnalysis, rank: int) -> bool:
    return stacks.in_callback(analysis.ranks[rank], analysis.dumps[rank])


def _has_left(analysis: WaitAnalysis, state: RankState) -> bool:
    """Tells a rank that has left from one stuck on its way out, with the others in Finalize."""
    if state.life in ("gone", "stopped"):
        return state.life == "gone"
    return state.rank in analysis.graph.deserters or (state.has_left and analysis.is_anyone_needed)


def _of_late_ranks(analysis: WaitAnalysis, late: list[RankState], left: set[int]) -> Finding:
    graph = analysis.graph
    if found := cycle.through(analysis, {state.rank for state in late}):
        return found
    if own := [state for state in late if state.rank not in graph.pollers]:
        return stuck.explain(analysis, own)
    awaited = (analysis.free.get(rank) for rank in graph.roots - graph.pollers - left)
    if still := [state for state in awaited if state and not analysis.has_just_moved(state.rank)]:
        return stuck.explain(analysis, still)
    if left:
        return exited.explain(analysis, left, "possible")
    return stuck.explain(analysis, late)
