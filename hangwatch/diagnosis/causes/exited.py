"""rank-exited: a rank raised or finished while others still need it."""

from collections.abc import Collection
from functools import cache

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.finding import Blame, Fault, Finding, judged
from hangwatch.diagnosis.needs import Need
from hangwatch.model.rank import RankState
from hangwatch.model.stack import innermost_user_frame
from hangwatch.model.verdict import Confidence


class Exited(Fault):
    ranks: list[int]


def prove_failure(analysis: WaitAnalysis) -> Finding | None:
    failed = analysis.left.intersection(state.rank for state in analysis.failed)
    if not failed:
        return None
    needed = _needed(analysis, failed, trust_counts=False)
    # Ranks that wait for each other, or for it, are there because it is not.
    for rank, wait in analysis.class_waits.items():
        if analysis.graph.node_of(rank) in analysis.deadlocked:
            needed.update(*(failed & need.ranks for need in wait.open_needs))
    return explain(analysis, needed, "proven") if needed else None


def prove_finish(analysis: WaitAnalysis) -> Finding | None:
    needed = analysis.left and _needed(analysis, analysis.left, trust_counts=True)
    if not needed:
        return None
    # Any one of them could have served a wildcard receive, and nothing says which should have.
    needs = (need for wait in analysis.class_waits.values() for need in wait.needs)
    if len(needed) > 1 and any(n.operation.kind == "receive" and len(n.ranks) > 1 for n in needs):
        return explain(analysis, needed, "likely")
    return explain(analysis, needed, "proven")


def _needed(analysis: WaitAnalysis, left: frozenset[int], trust_counts: bool) -> set[int]:
    """Returns the ranks of `left` without which some other rank's wait cannot end."""
    overlap = cache(left.intersection)

    def lost(need: Need, state: RankState) -> frozenset[int]:
        gone = overlap(need.ranks)
        itself = state.rank in need.ranks and not state.free_threads
        is_hopeless = need.every or len(gone) + itself == len(need.ranks)
        is_believed = need.exact or (not trust_counts and need.operation.kind != "external")
        return gone if is_hopeless and is_believed else frozenset()

    found: set[frozenset[int]] = set()
    for rank, wait in analysis.class_waits.items():
        state = analysis.ranks[rank]
        is_committed = wait.blocking or wait.call.mode == "queued"
        if is_committed and not state.has_left and analysis.stood_still(state):
            losses = [lost(need, state) for need in wait.needs]
            if wait.every or all(losses):
                found.update(losses)
    return set().union(*found)


def judge(analysis: WaitAnalysis, left: set[int]) -> Finding | None:
    """Blames ranks that have left, once the others have waited long enough."""
    patience, timeouts = analysis.patience, analysis.timeouts
    if not patience.have_waited(timeouts.idle):
        return None
    # A rank that polls for a result may be computing in between, and could give up at any time.
    failed = left.intersection(state.rank for state in analysis.failed)
    for rank, wait in analysis.class_waits.items():
        state = analysis.ranks[rank]
        is_busy = state.polling and not wait.blocking and not analysis.is_idle(state)
        if failed and is_busy and not patience.is_frozen(state, timeouts.polling):
            return None
    return explain(analysis, failed or left, judged(analysis, failed or left))


def explain(analysis: WaitAnalysis, ranks: Collection[int], confidence: Confidence) -> Finding:
    culprits = {rank: _blame(analysis, analysis.ranks[rank]) for rank in ranks}
    return Finding(analysis, "rank-exited", confidence, Exited(sorted(ranks)), culprits)


def _blame(analysis: WaitAnalysis, state: RankState) -> Blame:
    end = state.exit
    if end and end.failure:
        frames = end.failure.frames
        return Blame(state.phase, innermost_user_frame(frames) or next(iter(frames), None))
    frame = innermost_user_frame(end.frames if end else ())
    frame = frame or next((o.site for o in state.pending if o.kind == "finalize"), None)
    if not state.probed:
        frame = frame or analysis.line_of(state.rank)
    return Blame(stacks.phase_of(state), frame)
