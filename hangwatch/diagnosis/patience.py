"""How long a rank may be silent before that is a hang. Proofs do not come through here."""

from hangwatch.diagnosis.case import Case
from hangwatch.model.operation import Operation
from hangwatch.model.rank import RankState

IDLE_S = 9.0  # on a lock, pipe or child with no end in sight; the measurement lags by about 1 s
ASLEEP_S = 60.0  # in a timed sleep or on a socket: retries and downloads do take this long
BUSY_S = 600.0  # using CPU, with no data moving and nothing new on its stack
ALONE_BUSY_S = 1800.0  # the same with nobody waiting, when it may just be a long computation
LONGEST_S = 3600.0  # even with data moving
IN_TRANSIT_S = 15.0  # with all ranks in one operation
HURRIED_S = 2.0
# Healthy links are faster than this, so a large message gets time in proportion.
_SLOWEST_BYTES_PER_S = 10e6
_BUSY_NETWORK_BYTES_PER_S = 1e6
_MARGIN = 2  # over the longest pause that the job has come back from
_STEPS = 3


def fixed_limit(case: Case, state: RankState | None = None) -> float | None:
    """One that holds whether or not the rank is working."""
    limit = case.evidence.timeout
    if state is not None:
        # A rank that is watched from outside never records anything.
        limit = state.section_timeout or limit if state.probed else None
    if case.evidence.hurried:
        return min(limit or HURRIED_S, HURRIED_S)
    return limit


def scaled(case: Case, seconds: float, habit: float = 0.0) -> float:
    return max(seconds, _STEPS * case.evidence.habits.step, _MARGIN * habit)


def idle_limit(case: Case, may_wake: bool = False) -> float:
    habits = case.evidence.habits
    if may_wake:
        return scaled(case, ASLEEP_S, max(habits.idle, habits.asleep))
    return scaled(case, IDLE_S, habits.idle)


def is_idle(case: Case, state: RankState) -> bool:
    """For the better part of the time that it has been silent, or at least for a while."""
    activity = state.activity
    return activity is not None and activity.idle_for >= min(case.quiet(state) / 3, IDLE_S)


def is_overdue(case: Case, state: RankState, awaited: bool) -> bool:
    quiet = case.quiet(state)
    limit = fixed_limit(case, state)
    if limit is not None:
        return quiet >= limit
    activity = state.activity
    if activity is None:
        return False
    may_wake = activity.may_wake and state.life != "stopped"
    if case.awake(activity.idle_for) >= max(idle_limit(case, may_wake), case.evidence.timeout or 0):
        return True
    if not awaited and not (state.probed and has_progressed(state)):
        return False
    busy = case.evidence.habits.busy
    if case.awake(activity.frozen_for) >= scaled(case, BUSY_S if awaited else ALONE_BUSY_S, busy):
        return True
    return awaited and quiet >= scaled(case, LONGEST_S, busy)


def has_progressed(state: RankState) -> bool:
    return bool(state.progress.steps or state.progress.operations or state.progress.phase_seconds)


def is_frozen(case: Case, state: RankState, seconds: float) -> bool:
    """For a rank whose use of CPU says nothing, since it spins while it waits."""
    limit = fixed_limit(case, state)
    if limit is not None:
        return case.quiet(state) >= limit
    return state.activity is not None and case.awake(state.activity.frozen_for) >= seconds


def transit_limit(case: Case, state: RankState, operation: Operation) -> float:
    seconds = IN_TRANSIT_S + max(operation.nbytes, 0) / _SLOWEST_BYTES_PER_S
    if operation.kind in ("init", "finalize") or operation.name.startswith("File."):
        seconds += ASLEEP_S
    if state.activity and state.activity.network_rate >= _BUSY_NETWORK_BYTES_PER_S:
        seconds += BUSY_S / 2
    return scaled(case, seconds, case.evidence.habits.operation)
