"""rank-stopped, -blocked, -spinning and -working: a rank is held up by something of its own."""

from collections.abc import Sequence

from msgspec.structs import replace

from hangwatch.diagnosis import locate, overdue, words
from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.causes import unknown
from hangwatch.diagnosis.verdicts import judged, verdict, waiting_for
from hangwatch.diagnosis.why import local_waits
from hangwatch.durations import format_duration
from hangwatch.model.rank import COMPILE, WORKING_CORES, Activity, RankState
from hangwatch.model.stack import Blocker, Thread
from hangwatch.model.verdict import Cause, Culprit, Verdict

_ADVICE = {
    "lock": "find who should release or set it: `hangwatch report` has every thread's stack.",
    "pipe": "see why the other end of the pipe neither writes nor reads.",
    "child": "see why the child does not end, and give the call a timeout.",
    "terminal": "remove the input() or breakpoint(), or see that the job's output is being read.",
    "socket": "check the server at the other end, and give the call a timeout.",
    "sleep": "see what it is retrying or waiting for. If this pause is normal, raise --timeout.",
    "file": "check that this file system or device answers on that host.",
    "flush": "check that this file system answers on that host, and is not full.",
}


def explain(case: Case, states: Sequence[RankState]) -> Verdict:
    by_cause: dict[Cause, list[RankState]] = {}
    for state in states:
        by_cause.setdefault(_cause(case, state), []).append(state)
    cause = _likeliest(case, by_cause)
    states = sorted(by_cause[cause], key=lambda state: state.rank)
    busy = cause in ("rank-spinning", "rank-working")
    found = {s.rank: locate.trail(s, case.evidence.dumps.get(s.rank), busy) for s in states}
    states = [s for s in states if not locate.ends_in_communication(found[s.rank])] or states
    ranks, first = [state.rank for state in states], states[0]
    if cause == "unknown":
        return unknown.explain(case, f"{words.verb(ranks, 'is', 'are')} still {words.work(first)}")

    if cause != "rank-stopped" and len(states) > 1 and all(map(locate.engine_is_opaque, states)):
        return unknown.explain(case, "all wait for their engines, and any of those may be stuck")

    trails = [found[rank] for rank in ranks]
    culprits = [_culprit(case, state, t, cause) for state, t in zip(states, trails, strict=True)]
    where = words.in_phase(culprits[0].phase, first.module)
    if cause == "rank-stopped":
        summary = f"{words.verb(ranks, 'is', 'are')} stopped by {first.stopped_by}{where}"
        advice = f"on {first.host}, `kill -CONT {first.pid}` lets it go on."
        if first.stopped_by != "a signal":
            advice = f"detach the debugger or thaw the cgroup on {first.host}."
    elif busy and case.is_stall:
        summary = f"{words.verb(ranks, 'is', 'are')} {words.work(first)}{where}"
        advice = "nothing, if this work is normal."
        if cause == "rank-spinning":
            advice += " If not, look for a loop that cannot end."
    elif busy:
        summary = f"{words.verb(ranks, 'is', 'are')} busy and getting nowhere{where}"
        advice = "look for a loop that cannot end. If this work is normal, raise --timeout."
    else:
        summary = f"{words.verb(ranks, 'is', 'are')} blocked{where}"
        summary += f", {_waiting(case, first, trails[0])}"
        advice = _advice(case, first, trails[0])
    if first.section_timeout:  # which takes the place of every other limit
        advice = advice.replace("raise --timeout", "raise its section's timeout")
    summary += waiting_for(case, ranks)
    if reason := local_waits.reason(first, case.evidence.dumps.get(first.rank), trails[0]):
        summary, advice = f"{summary}. {reason.finding}", reason.advice or advice
    return verdict(case, cause, judged(case, ranks), summary, advice, culprits)


def _likeliest(case: Case, by_cause: dict[Cause, list[RankState]]) -> Cause:
    """Picks among ranks that differ. Some may only be waiting, unseen, for the others."""
    order: tuple[Cause, ...] = (
        "rank-stopped", "rank-blocked", "rank-spinning", "rank-working", "unknown",
    )  # fmt: skip
    first, *others = (cause for cause in order if cause in by_cause)
    if first != "rank-blocked" or not others:
        return first
    # The many wait for the few: busy ones by spinning in C, idle ones on a socket or by polling.
    blocked, busy = by_cause[first], sum(len(by_cause[cause]) for cause in others)
    if any(overdue.is_surely_idle(case, state) for state in blocked) or len(blocked) < busy:
        return first
    polls = all(state.activity and state.activity.polls for state in blocked)
    return others[0] if polls or len(blocked) > busy else first


def _cause(case: Case, state: RankState) -> Cause:
    if state.life == "stopped":
        return "rank-stopped"
    activity = state.activity
    running = activity is not None and activity.blocker.kind == "running"
    if not running and (overdue.is_idle(case, state) or _has_just_paused(case, state)):
        return "rank-blocked"
    if case.is_stall:
        if state.phase == COMPILE:
            return "rank-working"
        if not activity or activity.moves_data or case.quiet(state) < case.timeouts.stall.seconds:
            return "rank-working"
        return "rank-spinning" if running or activity.cpu >= WORKING_CORES else "rank-blocked"
    # Under the user's own limit a rank is stalled, busy or not. Otherwise work is no fault.
    limited = not case.evidence.hurried and overdue.fixed_limit(case, state) is not None
    if activity is None:
        return "rank-spinning"
    if limited:
        return "rank-spinning" if _is_busy(case, state, activity) else "rank-blocked"
    # In a hurry there has been no time to see every line of a loop, so only functions count.
    still = max(activity.frozen_for, activity.stayed_for if case.evidence.hurried else 0.0)
    return "rank-spinning" if still >= case.quiet(state) / 3 else "unknown"


def _is_busy(case: Case, state: RankState, now: Activity) -> bool:
    """Tells whether a rank computes, or the user's code in it moves data."""
    if now.blocker.kind == "running":
        return True
    trail = locate.trail(state, case.evidence.dumps.get(state.rank), busy=True)
    is_parked = now.blocker.kind == "lock" and not now.blocker.timed
    if now.talks and is_parked and len(trail) < 2:
        return False  # the work is that of a thread that keeps communicating, and is not awaited
    if now.cpu >= WORKING_CORES:
        return True
    # Work that was queued earlier can move data while the user's code only waits for a lock.
    only_waits = now.blocker.kind == "lock" and state.free_threads < 2 and len(trail) < 2
    return bool(now.read_rate or now.write_rate) and not only_waits


def _has_just_paused(case: Case, state: RankState) -> bool:
    """Tells whether a rank is idle now. A short limit can run out before that has lasted."""
    now = state.activity
    if now is None or case.evidence.hurried or overdue.fixed_limit(case, state) is None:
        return False
    return now.cpu < words.NO_CPU and not (now.read_rate or now.write_rate)


def _blocker(state: RankState, trail: Sequence[Thread]) -> Blocker | None:
    own = state.activity.blocker if state.activity else None
    return trail[-1].blocker or own if trail else own


def _rank_of(case: Case, state: RankState, on: Blocker) -> int | None:
    holder = (state.host, on.holder and on.holder.pid)
    return next((r for r, other in case.ranks.items() if (other.host, other.pid) == holder), None)


def _waiting(case: Case, state: RankState, trail: Sequence[Thread]) -> str:
    on = _blocker(state, trail)
    wait = local_waits.wait_of(trail[-1]) if trail else None
    text = f"waiting in {wait.name}" if wait else words.blocker(on)
    own_pid = trail[-1].pid if trail else state.pid
    if on and on.holder and on.kind == "pipe" and on.holder.pid == own_pid:
        pipe = words.blocker(replace(on, holder=None)) + " that no other process has open"
        text = text + pipe.removeprefix("waiting") if wait else pipe
    elif on and on.kind == "file-lock" and (holder := _rank_of(case, state, on)) is not None:
        text += f", which is rank {holder}"
    if len(trail) < 2:
        return text
    first = trail[0].blocker
    if first and first.kind == "file-lock":
        return f"{words.blocker(first)}, which is {text}"
    within = f" in {wait.name}" if (wait := local_waits.wait_of(trail[0])) else ""
    return f"waiting{within} for {_name(state, trail[-1])}, which is {text}"


def _name(state: RankState, thread: Thread) -> str:
    if thread.pid == state.pid:
        return f"its thread {thread.name.removeprefix('thread ')}"
    return f"its child process {thread.pid}" + ("" if thread.frames else f" ({thread.name})")


def _advice(case: Case, state: RankState, trail: Sequence[Thread]) -> str:
    on, own = _blocker(state, trail), _blocker(state, trail[:1])
    holder_pid = on.holder.pid if on and on.kind == "pipe" and on.holder else None
    if own and own.kind == "child" and holder_pid == state.pid:
        return "the rank waits for the child without serving its pipe: use communicate()."
    if on and on.kind == "file-lock":
        if on.holder is None:
            return "find who has that lock: it may be a process on another host."
        if (holder := _rank_of(case, state, on)) is not None:
            return f"see why rank {holder} keeps the lock while others need it."
        return f"see why pid {on.holder.pid} on {state.host} keeps the lock: is it left over?"
    if trail and (wait := local_waits.wait_of(trail[-1])):
        return wait.advice
    if on and on.kind == "terminal" and len(trail) > 1 and not trail[-1].frames:
        return "see why nothing feeds that program's input, or reads its output."
    return _ADVICE.get(on.kind if on else "", "a hang's bundle has its native stack.")


def _culprit(case: Case, state: RankState, trail: Sequence[Thread], cause: Cause) -> Culprit:
    quiet = format_duration(case.quiet(state))
    within = f" in {_name(state, trail[-1])}" if len(trail) > 1 else ""
    if cause == "rank-stopped":
        doing = f"stopped, silent for {quiet}"
    elif cause == "rank-working":
        doing = f"{words.work(state)}{within}"
    elif cause == "rank-spinning":
        doing = f"{words.work(state)}{within}, with no progress for {quiet}"
    else:
        doing = f"blocked{within}, silent for {quiet}"
    frame = locate.frame_of(trail) or next(
        (o.site for o in state.pending if o.mode == "blocking"), None
    )
    return Culprit(state.rank, state.host, state.pid, locate.phase_of(state, trail), frame, doing)
