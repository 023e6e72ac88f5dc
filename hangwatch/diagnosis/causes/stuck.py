"""rank-stopped, -blocked, -spinning and -working: a rank is held up by something of its own."""

from collections.abc import Sequence

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.finding import (
    Fault,
    Finding,
    Unexplained,
    blame_trail,
    judged,
    unexplained,
)
from hangwatch.model.rank import COMPILE, NO_CORES, WORKING_CORES, Activity, RankState
from hangwatch.model.verdict import Cause

_GRAVEST_FIRST: tuple[Cause, ...] = (
    "rank-stopped", "rank-blocked", "rank-spinning", "rank-working", "unknown",
)  # fmt: skip
# Where a communication library may be waiting, for all that /proc shows.
_AMBIGUOUS = ("lock", "socket", "sleep", "unknown")


class Stuck(Fault):
    ranks: list[int]
    cause: Cause


def explain(analysis: WaitAnalysis, states: Sequence[RankState]) -> Finding:
    by_cause: dict[Cause, list[RankState]] = {}
    for state in sorted(states, key=lambda state: state.rank):
        by_cause.setdefault(_cause(analysis, state), []).append(state)
    cause = _likeliest(analysis, by_cause)
    states = [s for s in by_cause[cause] if not _only_relays(analysis, s)] or by_cause[cause]
    ranks = [state.rank for state in states]
    if cause == "unknown":
        return unexplained(analysis, Unexplained("at-work", ranks))
    if cause != "rank-stopped" and len(states) > 1 and all(map(stacks.engine_is_opaque, states)):
        return unexplained(analysis, Unexplained("engines"))
    if analysis.evidence.attached_for and cause != "rank-stopped":
        if cause == "rank-spinning" and len(ranks) > len(analysis.waits) > 0:
            return unexplained(analysis, Unexplained("at-work", ranks))
        ranks = [state.rank for state in states if not _may_be_in_a_call(analysis, state)]
        if not ranks:
            return unexplained(analysis, Unexplained("no-stacks"))
    culprits = {rank: blame_trail(analysis, rank) for rank in ranks}
    return Finding(analysis, cause, judged(analysis, ranks), Stuck(ranks, cause), culprits)


def _only_relays(analysis: WaitAnalysis, state: RankState) -> bool:
    return stacks.ends_in_communication(analysis.graph.trail(state.rank).threads)


def _may_be_in_a_call(analysis: WaitAnalysis, state: RankState) -> bool:
    if analysis.evidence.size <= 1 or analysis.has_stack(state.rank):
        return False
    return state.activity is None or state.activity.blocker.kind in _AMBIGUOUS


def _likeliest(analysis: WaitAnalysis, by_cause: dict[Cause, list[RankState]]) -> Cause:
    """Picks among ranks that differ. Some may only be waiting, unseen, for the others."""
    first, *others = (cause for cause in _GRAVEST_FIRST if cause in by_cause)
    if first != "rank-blocked" or not others or any(map(analysis.is_surely_idle, by_cause[first])):
        return first
    # The many wait for the few: busy ones by spinning in C, and idle ones on a socket.
    if len(by_cause[first]) > sum(len(by_cause[cause]) for cause in others):
        return others[0]
    return first


def _cause(analysis: WaitAnalysis, state: RankState) -> Cause:
    if state.life == "stopped":
        return "rank-stopped"
    now, is_limited = state.activity, analysis.patience.is_limited(state)
    if now is None:
        return "rank-working" if analysis.is_stall else "rank-spinning"
    # A short limit can run out before a pause has lasted.
    has_paused = is_limited and now.cpu < NO_CORES and not (now.read_rate or now.write_rate)
    if not now.is_running and (analysis.is_idle(state) or has_paused):
        return "rank-blocked"
    if analysis.is_stall:
        is_new = analysis.quiet(state) < analysis.timeouts.stall.seconds
        if state.phase == COMPILE or now.moves_data or is_new:
            return "rank-working"
        return "rank-spinning" if now.is_running or now.cpu >= WORKING_CORES else "rank-blocked"
    # Under the user's own limit a rank is stalled, busy or not. Otherwise work is no fault.
    if is_limited:
        return "rank-spinning" if _is_busy(analysis, state, now) else "rank-blocked"
    still = now.frozen_for
    if analysis.evidence.hurried:  # with no time to see every line of a loop, only functions count
        still = max(still, now.stayed_for)
    return "rank-spinning" if still >= analysis.quiet(state) / 3 else "unknown"


def _is_busy(analysis: WaitAnalysis, state: RankState, now: Activity) -> bool:
    """Tells whether a rank computes, or the user's code in it moves data."""
    if now.is_running:
        return True
    awaits_nobody = now.blocker.kind == "lock" and len(analysis.graph.trail(state.rank).threads) < 2
    if now.talks and awaits_nobody and not now.blocker.timed:
        return False  # the work is that of a thread that keeps communicating, and is not awaited
    if now.cpu >= WORKING_CORES:
        return True
    # Work that was queued earlier can move data while the user's code only waits for a lock.
    only_waits = awaits_nobody and state.free_threads < 2
    return bool(now.read_rate or now.write_rate) and not only_waits
