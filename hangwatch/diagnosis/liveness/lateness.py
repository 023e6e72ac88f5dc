"""Says which of the ranks at which the waiting ends have had all the time that they get."""

from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.liveness.patience import needed_for
from hangwatch.model.rank import RankState

_NEARLY = 0.8  # of a limit: ranks that stalled together have clocks that differ a little


def late_ranks(analysis: WaitAnalysis, roots: list[RankState], is_whole: bool) -> list[RankState]:
    """Returns the roots to report now. `is_whole` says that no root is out of sight."""
    if analysis.evidence.attached_for:
        return _in_a_glance(analysis, roots)
    if not analysis.waits:  # a worker that has done its part says nothing for those that have not
        roots = [state for state in roots if state.service != "awaiting"] or roots
    if analysis.is_stall:
        return _in_a_stall(analysis, roots)
    late = [state for state in roots if _is_overdue(analysis, state)]
    if not late:
        return _past_the_users_limit(analysis)
    return _in_a_hang(analysis, roots, late, is_whole)


def _in_a_glance(analysis: WaitAnalysis, roots: list[RankState]) -> list[RankState]:
    """A few seconds from outside show nothing while any rank is seen to work."""
    watched = analysis.evidence.attached_for
    if stopped := [state for state in analysis.free.values() if state.life == "stopped"]:
        return stopped
    free = analysis.free.values()
    if not all(state.activity and state.activity.frozen_for >= watched for state in free):
        return []
    if idle := [state for state in roots if state.activity and state.activity.idle_for >= watched]:
        return idle
    if analysis.waits and all(analysis.has_stack(state.rank) for state in roots):
        return roots
    return []


def _in_a_stall(analysis: WaitAnalysis, roots: list[RankState]) -> list[RankState]:
    late = list(filter(analysis.patience.is_overdue, roots))
    if not analysis.waits:
        is_starting = all(_is_starting(analysis, state) for state in roots)
        return [] if len(late) < len(roots) or is_starting else late
    if late or not analysis.patience.have_waited(analysis.timeouts.stall):
        return late
    # A rank that keeps the others waiting while it records progress is the reason all the same.
    return [state for state in roots if not state.section_timeout]


def _is_starting(analysis: WaitAnalysis, state: RankState) -> bool:
    """Tells whether a rank is at work before its first step, as with imports."""
    if (state.probed and state.progress.steps) or state.has_request:
        return False
    if state.activity is None or state.activity.frozen_for < analysis.quiet(state) / 3:
        return True
    return not (state.probed or analysis.is_idle(state))


def _is_overdue(analysis: WaitAnalysis, state: RankState) -> bool:
    if state.rank not in analysis.waits:
        return analysis.patience.is_overdue(state)
    # It is in a callback, where the agent measures nothing of its main thread but the blocker.
    now, limit = state.activity, analysis.timeouts.spinning
    if now is not None and analysis.is_closed(now) and now.blocker.is_endless:
        limit = analysis.timeouts.idle
    return analysis.patience.is_frozen(state, limit)


def _past_the_users_limit(analysis: WaitAnalysis) -> list[RankState]:
    """The user's limit holds for every rank, and not only for those that are being waited for."""
    return [
        state
        for state in analysis.free.values()
        if analysis.patience.is_limited(state) and not state.has_left
        if min(analysis.quiet(state), needed_for(state)) >= (analysis.patience.fixed(state) or 0)
    ]


def _in_a_hang(
    analysis: WaitAnalysis, roots: list[RankState], late: list[RankState], is_whole: bool
) -> list[RankState]:
    patience = analysis.patience
    has_begun = bool(analysis.waits) or any(state.has_progressed for state in roots)
    if analysis.evidence.hurried and not has_begun:
        return []
    late_ones = {state.rank for state in late}
    rest = [state for state in roots if state.rank not in late_ones]
    stopped = [state for state in rest if state.life == "stopped"]
    if any(map(patience.is_limited, late)):
        running = (state for state in rest if state.life != "stopped")
        return late + stopped + [state for state in running if _is_nearly_late(analysis, state)]
    if (rest or not is_whole) and all(state.life != "stopped" for state in late):
        # An idle rank may be waiting, in some way that we cannot see, for one that works. Unless
        # that one only spins, as it would in a collective that C code has called.
        limit = analysis.timeouts.spinning_alone
        if analysis.waits or any(map(analysis.is_surely_idle, roots)):
            limit = analysis.timeouts.spinning
        if not all(patience.is_frozen(state, limit) for state in roots):
            return []
    return late + stopped


def _is_nearly_late(analysis: WaitAnalysis, state: RankState) -> bool:
    limit = analysis.patience.fixed(state)
    return limit is not None and analysis.quiet(state) >= _NEARLY * limit
