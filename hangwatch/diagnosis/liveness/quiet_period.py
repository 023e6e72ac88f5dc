"""Tells from samples whether a rank that records nothing is working, idle, or surely idle.

`classify` is the whole of it. The agent calls `advance` for each sample, so as not to keep them.
"""

from collections.abc import Iterable
from functools import reduce

from msgspec import field
from msgspec.structs import replace

from hangwatch.diagnosis.liveness import idleness
from hangwatch.model.base import Record
from hangwatch.model.cadence import TALKING_S
from hangwatch.model.rank import WORKING_BYTES_PER_S, WORKING_CORES, Activity
from hangwatch.model.sample import ProcessSample, Sample, ThreadSample, bulk_traffic
from hangwatch.model.stack import Blocker, Dump

_STARVED_SHARE = 0.7  # of the time spent wanting a core, on a machine that has none to give
_UNRELATED_BYTES_PER_S = 500_000  # more than a monitor that keeps running nvidia-smi
_GROWTH_BYTES = 1 << 20
_PARKED_WINDOWS = 3  # one look can catch a loop between two of its sleeps
_POLLS = 3
_PEEK_BYTES = 4096  # a file that says how far some other work has come


class QuietPeriod(Record):
    """What the samples of one quiet period have shown so far."""

    last_work: float  # the last time for each of the three clocks in Activity
    last_change: float
    last_new_function: float
    activity: Activity = field(default_factory=lambda: Activity(Blocker("unknown"), may_wake=True))
    last: Sample | None = None
    unneeded_at: float | None = None  # when it was last an idle server or helper
    dump: Dump | None = None
    trail: tuple[int, ...] = ()
    places: frozenset[int] = frozenset()  # hashes of the stacks seen, and of their functions alone
    most_memory: int = 0
    woke: int = 0  # windows in a row in which the main thread woke
    naps: int = 0  # windows in which it woke, did no more than peek, and went back to sleep
    parked: int = 0  # windows in a row in which nothing could have woken it
    received: bool = False  # TCP carried bulk data in the last window


def begin(at: float) -> QuietPeriod:
    return QuietPeriod(at, at, at)


def classify(samples: Iterable[Sample], began: float) -> Activity:
    return reduce(advance, samples, begin(began)).activity


def advance(period: QuietPeriod, sample: Sample) -> QuietPeriod:
    """Returns the period with one more sample taken in."""
    before, ticking = period.last, period.activity.ticking
    period = _with_stacks(period, sample)  # a copy, which the rest fills in
    activity = Activity(sample.main.blocker or Blocker("unknown"), ticking=ticking)
    activity.talks = bool(sample.talked_at) and sample.at - sample.talked_at < TALKING_S
    memory = sum(p.memory for p in sample.processes.values() if p.works_for_rank)
    if before is not None:
        _measure(activity, before, sample)
        grew = memory > period.most_memory + _GROWTH_BYTES
        woke = sample.main.wakes > before.main.wakes and not sample.disturbed
        period.woke = period.woke + 1 if woke else 0
        moved = activity.read_rate + activity.write_rate >= WORKING_BYTES_PER_S
        if sample.processes[sample.pid].works_for_rank:
            moved = _moved_files(period, activity, before, sample)
            moved |= _add_traffic(period, activity, before, sample)
        is_busy = activity.cpu >= WORKING_CORES or _is_starved(before, sample)
        slept = _sleeps(period.activity.blocker, activity.blocker)
        if sample.disturbed:
            pass
        elif (
            grew or moved or (is_busy and (sample.compiles or sample.talked_at > before.talked_at))
        ):
            period.last_work = period.last_change = period.last_new_function = sample.at
            period.naps += slept and not (grew or is_busy) and _only_peeks(activity, before, sample)
        elif is_busy:
            period.last_work = sample.at
        else:
            period.naps += woke and slept
            activity.ticking = tuple(sorted({*ticking, *_woken_threads(before, sample)}))
        if not sample.disturbed:
            period.parked = (
                0 if idleness.may_wake(before, sample, period.dump) else period.parked + 1
            )
    activity.may_wake = period.parked < _PARKED_WINDOWS
    activity.polls = period.naps >= _POLLS and activity.blocker.kind in ("sleep", "running")
    activity.awaits_end = sample.processes[sample.pid].awaits_end
    # No request can end a closed wait, so a server's worker that is in one is stuck.
    activity.awaits_request = sample.awaits_request and activity.may_wake
    if sample.is_helper or activity.awaits_request:
        period.unneeded_at = sample.at
    # A server may never be without a request, as with long polls, and yet answer each in turn.
    if sample.held_for is not None and activity.may_wake:
        activity.held_for, asked_at = sample.held_for, sample.at - sample.held_for
        period.unneeded_at = max(asked_at, period.unneeded_at or asked_at)
    if period.unneeded_at is not None:
        activity.needed_for = sample.at - period.unneeded_at
    activity.idle_for = max(0.0, sample.at - period.last_work)
    activity.frozen_for = max(0.0, sample.at - period.last_change)
    activity.stayed_for = max(0.0, sample.at - period.last_new_function)
    return replace(
        period, activity=activity, last=sample, most_memory=max(period.most_memory, memory)
    )


def _with_stacks(period: QuietPeriod, sample: Sample) -> QuietPeriod:
    """Counts a busy rank's stack as a change if it, or an awaited worker's, is somewhere new."""
    if sample.dump is None:
        return replace(period)
    awaited = (t for t in sample.dump.threads if t.tid in (*sample.trail, sample.main_tid))
    frames = tuple(frame for thread in awaited for frame in thread.frames)
    lines, functions = hash(frames), hash(tuple(f.function for f in frames if f.is_users))
    is_new = bool(period.places) and period.activity.is_working
    return replace(
        period,
        dump=sample.dump,
        trail=sample.trail,
        places=period.places | {lines, functions},
        last_change=sample.at if is_new and lines not in period.places else period.last_change,
        last_new_function=sample.at
        if is_new and functions not in period.places
        else period.last_new_function,
    )


def _measure(activity: Activity, before: Sample, now: Sample) -> None:
    """Fills in the rates of the rank and its helpers, less threads that are busy for nothing."""
    cpu = read = written = 0.0
    for pid, process in now.processes.items():
        if process.works_for_rank:
            then = before.processes.get(pid) or ProcessSample()
            cpu += process.cpu - then.cpu
            read += process.read - then.read
            written += process.written - then.written
    for thread, earlier in _pairs(before, now, now.pid).values():
        if thread.role in ("calling", "service"):
            cpu -= thread.ran - earlier.ran
            read -= thread.read - earlier.read
            written -= thread.written - earlier.written
    span = now.at - before.at
    activity.cpu, activity.read_rate = max(0, cpu) / span, max(0, read) / span
    activity.write_rate = max(0, written) / span
    activity.network_rate = max(0, now.network - before.network) / span


def _pairs(before: Sample, now: Sample, pid: int) -> dict[int, tuple[ThreadSample, ThreadSample]]:
    earlier = before.processes[pid].threads if pid in before.processes else {}
    threads = now.processes[pid].threads.items()
    return {tid: (thread, earlier[tid]) for tid, thread in threads if tid in earlier}


def _moved_files(period: QuietPeriod, activity: Activity, before: Sample, now: Sample) -> bool:
    """Tells whether data went through files or pipes on the main thread's behalf."""
    on, main, rate = activity.blocker, now.main, activity.read_rate + activity.write_rate
    is_calling = main.role == "calling"
    own = main.read + main.written - before.main.read - before.main.written
    if own > 0 and (now.probed or not is_calling):
        return True
    is_fed = on.holder is not None and on.holder.pid != now.pid
    is_alone = len(period.trail) == 1 and not is_fed and not on.timed
    if rate >= (_UNRELATED_BYTES_PER_S if is_alone else WORKING_BYTES_PER_S):
        return True
    if rate > 0 and on.kind == "child":
        return True
    # Without a probe, a healthy loop that mostly sleeps looks just like one long sleep.
    if not now.probed and on.kind == "sleep":
        return period.woke > 0
    # Mapped files and Unix sockets count no bytes, but a wait with no timeout ends only for a
    # reason. Once may have been a debugger. Pipes do count bytes, and are often polled.
    waits = ("lock", "socket", "file", "flush", "file-lock", "child")
    is_same = on.kind in waits and on.kind == period.activity.blocker.kind
    return period.woke > 1 and is_same and not on.timed and not is_calling


def _sleeps(before: Blocker, now: Blocker) -> bool:
    """Allows for a look that catches it awake: on a busy host, it then waits for a core."""
    return now.kind == "sleep" or (before.kind, now.kind) == ("sleep", "running")


def _only_peeks(activity: Activity, before: Sample, now: Sample) -> bool:
    """Tells whether the main thread reads a little between sleeps. That may be slow work too."""
    wakes, read = now.main.wakes - before.main.wakes, now.main.read - before.main.read
    return now.probed and not activity.write_rate and 0 < read <= _PEEK_BYTES * wakes


def _add_traffic(period: QuietPeriod, activity: Activity, before: Sample, now: Sample) -> bool:
    """Adds what /proc/PID/io leaves out to the rates, and tells whether that is work."""
    span, received, sent = now.at - before.at, 0, 0
    if before.sockets is not None:
        received, sent = bulk_traffic(before.sockets, now.sockets or {})
    awaited = (
        (t.blocker for t in period.dump.threads if t.tid in period.trail) if period.dump else ()
    )
    is_awaited = any(on and on.kind == "socket" for on in (activity.blocker, *awaited))
    if now.talked_at > before.talked_at:
        sent = max(sent, now.nbytes - before.nbytes)
    # A logger's upload comes in one burst, and a download goes on.
    is_bulk = received + sent >= WORKING_BYTES_PER_S * span
    is_work = (is_bulk and period.received) or (is_awaited and received + sent > 0)
    period.received = is_bulk
    if not is_work:
        return False
    activity.read_rate = max(activity.read_rate, received / span)
    activity.write_rate = max(activity.write_rate, sent / span)
    return True


def _is_starved(before: Sample, now: Sample) -> bool:
    enough = _STARVED_SHARE * (now.at - before.at)
    return any(
        thread.ran + thread.waited - earlier.ran - earlier.waited >= enough
        for pid, process in now.processes.items()
        if process.works_for_rank
        for thread, earlier in _pairs(before, now, pid).values()
        if thread.role in ("user", "other")
    )


def _woken_threads(before: Sample, now: Sample) -> list[int]:
    """Returns the rank's other threads that woke since they were last seen in a timed wait."""
    return [
        tid
        for tid, (thread, earlier) in _pairs(before, now, now.pid).items()
        if tid != now.main_tid and thread.role in ("user", "calling")
        if thread.wakes > earlier.wakes
        if earlier.blocker is not None and (earlier.blocker.timed or earlier.role == "calling")
    ]
