"""Applies the table of timeouts, or the user's own limit, to a rank. Proofs need neither."""

from math import inf

from hangwatch.diagnosis.case import Case
from hangwatch.model.operation import Operation
from hangwatch.model.rank import Activity, RankState
from hangwatch.model.timeouts import Limit

# Healthy links are faster than this, so a large message gets time in proportion.
_SLOWEST_BYTES_PER_S = 10e6
_BUSY_NETWORK_BYTES_PER_S = 1e6


def seconds(case: Case, limit: Limit) -> float:
    return max(case.evidence.learned.stretch(limit), _allowed(case, limit))


def _allowed(case: Case, limit: Limit) -> float:
    """Returns how long the job has said that it may wait, if that has a bearing on this limit."""
    return case.group_timeout - case.timeouts.before_group_timeout if limit.is_open else 0.0


def needed_for(state: RankState) -> float:
    """Returns the seconds since a server or helper was last meant to be idle."""
    activity = state.activity
    if activity is None or activity.needed_for is None or state.section_timeout:
        return inf
    return activity.needed_for


def is_closed(case: Case, activity: Activity) -> bool:
    """Tells whether all that could end a rank's wait is in sight, and stuck too.

    To be told to end is no way on for a rank that the others need.
    """
    return not activity.may_wake and (case.is_anyone_needed or not activity.awaits_end)


def fixed_limit(case: Case, state: RankState | None = None) -> float | None:
    """Returns the limit that applies even to a working rank: a stall's, or the user's if set."""
    section = state.section_timeout if state else 0.0
    if case.is_stall:
        return section or seconds(case, case.timeouts.stall)
    # A rank that is watched from outside never records anything.
    limit = section or case.evidence.timeout if state is None or state.probed else None
    if case.evidence.hurried:
        return min(limit or case.timeouts.hurried.seconds, case.timeouts.hurried.seconds)
    return limit


def have_waited(case: Case, limit: Limit) -> bool:
    """Tells whether any rank has waited for others so long."""
    longest = max((case.quiet(case.ranks[rank]) for rank in case.waits), default=0.0)
    return longest >= (fixed_limit(case) or seconds(case, limit))


def is_idle(case: Case, state: RankState) -> bool:
    """Tells whether a rank has done no work for a good part of its silence, or for a while."""
    enough = min(case.quiet(state) / 3, case.timeouts.idle.seconds)
    return state.activity is not None and state.activity.idle_for >= enough


def is_surely_idle(case: Case, state: RankState) -> bool:
    activity = state.activity
    return activity is not None and is_idle(case, state) and is_closed(case, activity)


def is_overdue(case: Case, state: RankState, awaited: bool) -> bool:
    activity = state.activity
    # A stall still explains whom the others wait for, even if that is a server.
    needed = inf if case.is_stall and awaited else needed_for(state)
    quiet = min(case.quiet(state), needed)
    if activity is not None and activity.talks:
        # Its other threads may be all that the job needs of it, as in a server.
        if not awaited and not (case.is_stall and is_idle(case, state)):
            return False
        quiet = min(quiet, activity.frozen_for)
    if (fixed := fixed_limit(case, state)) is not None:
        return quiet >= fixed
    if activity is None:
        return False
    is_sure = is_closed(case, activity) or state.life == "stopped"
    idle = case.timeouts.idle if is_sure else case.timeouts.unsure
    idle_for = min(case.awake(activity.idle_for), needed)
    if idle_for >= max(seconds(case, idle), case.evidence.timeout or 0):
        return True
    if not awaited and not (state.probed and state.has_progressed):
        return False
    spinning = case.timeouts.spinning if awaited else case.timeouts.spinning_alone
    if min(case.awake(activity.frozen_for), needed) >= seconds(case, spinning):
        return True
    return awaited and quiet >= seconds(case, case.timeouts.working)


def is_frozen(case: Case, state: RankState, limit: Limit, extra: float = 0.0) -> bool:
    """Tells whether a rank that spins while it waits has shown no other sign of work so long."""
    if (fixed := fixed_limit(case, state)) is not None:
        return case.quiet(state) >= fixed
    longest = max(min(seconds(case, limit) + extra, limit.longest), _allowed(case, limit))
    return state.activity is not None and case.awake(state.activity.frozen_for) >= longest


def is_lost_in_transit(case: Case, state: RankState, operation: Operation) -> bool:
    extra = max(operation.nbytes, 0) / _SLOWEST_BYTES_PER_S
    if state.activity and state.activity.network_rate >= _BUSY_NETWORK_BYTES_PER_S:
        extra += case.timeouts.transit.seconds
    return is_frozen(case, state, case.timeouts.transit, extra)
