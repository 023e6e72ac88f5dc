"""Tells whether a rank that records nothing is working, by following it from beat to beat."""

from collections import Counter, deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hangwatch.agent import proc
from hangwatch.agent.blockers import blocker_of
from hangwatch.model.rank import Activity
from hangwatch.model.stack import Blocker, Frame, Thread

_WINDOW_S = 0.9  # over less, one wake-up of a housekeeping thread looks like work
_WORKING_CORES = 0.08  # loggers and monitors stay below 0.05
_STARVED_SHARE = 0.7  # of the time spent wanting a core, on a machine that has none to give
_WORKING_BYTES_PER_S = 4096  # more than progress bars and log lines
_UNRELATED_BYTES_PER_S = 500_000  # more than a monitor that keeps running nvidia-smi
_RECEIVING_WAKES_PER_S = 5  # an idle server's loop wakes twice a second
_GROWTH_BYTES = 1 << 20
_GIL_WAKES_PER_S = 100  # a thread that wants the GIL asks every 5 ms
_TICKS = 3  # wake-ups with no work done, after which a helper is taken for a periodic one
_MOST_HELPERS = 64
_MAY_WAKE = ("sleep", "socket", "flush", "unknown")
_WAITS_FOR_HELPERS = ("lock", "pipe", "child", "file-lock", "terminal")


class Crew(NamedTuple):
    """What the flight log says about a rank's threads."""

    users: Collection[int] = ()
    ignored: Collection[int] = ()  # services, and those inside an operation: busy even when stuck
    other_ranks: Collection[int] = ()
    loading_data: bool = False
    probed: bool = True
    disturbed_at: float = 0.0  # when we last woke the rank ourselves, to take its stacks


class _Usage(NamedTuple):
    cpu: float
    read: int
    written: int
    memory: int = 0

    def since(self, before: "_Usage | None") -> "_Usage":
        return _Usage(*(now - then for now, then in zip(self, before or (0, 0, 0, 0), strict=True)))  # type: ignore[arg-type]


def _thread_usage(pid: int, tid: int) -> _Usage:
    return _Usage(proc.schedule(pid, tid).ran, *proc.bytes_moved(f"/proc/{pid}/task/{tid}"))


def _process_usage(pid: int) -> _Usage | None:
    found = proc.stat(pid)
    if found is None or found.state == "Z":
        return None
    cpu = proc.cpu_seconds(pid) + found.reaped_cpu
    return _Usage(cpu, *proc.bytes_moved(f"/proc/{pid}"), found.memory)


class ActivityTracker:
    """Follows one quiet spell of one rank."""

    def __init__(self, pid: int, began: float) -> None:
        self._pid, self._began = pid, began
        self._worked = self._changed = self._went_on = began
        self._looked: float | None = None
        self._processes: dict[int, _Usage] = {}
        self._threads: dict[int, _Usage] = {}
        self._schedules: dict[int, proc.Schedule] = {}
        self._idle_wakes: Counter[int] = Counter()
        self._most_memory = self._network = 0
        self._could_wake = self._woke = False
        # What the awaited worker was blocked on in the latest samples; None if there was no worker.
        self._workers: deque[Blocker | None] = deque(maxlen=2)
        self._stacks: set[tuple[Frame, ...]] = set()
        self._functions: set[tuple[str, ...]] = set()
        self._latest = Activity(Blocker("unknown"), may_wake=True)

    def saw_stack(self, stack: tuple[Frame, ...], now: float) -> None:
        functions = tuple(frame.function for frame in stack if frame.is_users)
        if self._stacks and stack not in self._stacks and self._latest.cpu >= _WORKING_CORES:
            self._changed = now
            if functions not in self._functions:
                self._went_on = now
        self._stacks.add(stack)
        self._functions.add(functions)

    def saw_trail(self, trail: Sequence[Thread]) -> None:
        """The main thread, then each thread or child that the one before waits for."""
        self._workers.append(trail[-1].blocker or Blocker("unknown") if len(trail) > 1 else None)

    def look(self, now: float, crew: Crew) -> Activity:
        if self._looked is None or now - self._looked >= _WINDOW_S:
            self._measure(now, crew)
        latest = self._latest
        assert self._looked is not None
        # What has not been measured yet is not claimed as idle.
        latest.idle_for = max(0.0, self._looked - self._worked)
        latest.frozen_for = max(0.0, self._looked - self._changed)
        latest.stayed_for = max(0.0, self._looked - self._went_on)
        return latest

    def _measure(self, now: float, crew: Crew) -> None:
        pid = self._pid
        blocker = blocker_of(pid, pid)
        tree = [pid, *self._children(crew), *self._holder_tree(blocker, crew)]
        helpers = [(pid, tid) for tid in crew.users if tid not in crew.ignored]
        helpers = (helpers + [(other, other) for other in tree[1:]])[:_MOST_HELPERS]
        processes = {other: usage for other in tree if (usage := _process_usage(other))}
        threads = {tid: _thread_usage(pid, tid) for tid in {pid, *crew.ignored}}
        schedules = {tid: proc.schedule(owner, tid) for owner, tid in [(pid, pid), *helpers]}

        network = proc.network_bytes(pid)

        activity = Activity(blocker)
        wakes_per_s = 0.0
        if self._looked is not None:
            span = now - self._looked
            gains = [usage.since(self._processes.get(other)) for other, usage in processes.items()]
            losses = [
                threads[tid].since(self._threads.get(tid, threads[tid])) for tid in crew.ignored
            ]
            activity.cpu, activity.read_rate, activity.write_rate = (
                max(0, sum(gain[at] for gain in gains) - sum(loss[at] for loss in losses)) / span
                for at in range(3)
            )
            activity.network_rate = max(0, network - self._network) / span
            wakes_per_s = (schedules[pid].slices - self._schedules[pid].slices) / span
            own = threads[pid].since(self._threads[pid])
            own_bytes = 0 if pid in crew.ignored and not crew.probed else own.read + own.written
            grew = sum(u.memory for u in processes.values()) > self._most_memory + _GROWTH_BYTES
            # A debugger wakes a thread too, but only once.
            keeps_waking, self._woke = self._woke and wakes_per_s > 0, wakes_per_s > 0
            if crew.disturbed_at > self._looked:
                self._woke, wakes_per_s = False, 0.0
            elif (
                grew
                or self._moved_data(activity, own_bytes, keeps_waking, crew)
                or self._is_downloading(helpers, schedules, span)
            ):
                self._worked = self._changed = self._went_on = now
            elif activity.cpu >= _WORKING_CORES or self._starved(schedules, span, crew):
                self._worked = now
            for tid, schedule in schedules.items():
                self._idle_wakes[tid] += schedule.slices > self._schedules.get(tid, schedule).slices
        self._most_memory = max(self._most_memory, sum(u.memory for u in processes.values()))
        # One look can catch a loop between two of its sleeps.
        may_wake = self._may_wake(blocker, wakes_per_s, helpers, now, crew)
        activity.may_wake, self._could_wake = may_wake or self._could_wake, may_wake
        self._processes, self._threads, self._schedules = processes, threads, schedules
        self._looked, self._latest, self._network = now, activity, network

    def _children(self, crew: Crew) -> list[int]:
        """Without other ranks: Lightning's first rank is the parent of the rest."""
        own = [self._pid]
        for child, parent in proc.descendants(self._pid).items():
            if parent in own and child not in crew.other_ranks:
                own.append(child)
        return own[1:]

    def _holder_tree(self, blocker: Blocker, crew: Crew) -> list[int]:
        """A process that has our lock, or feeds our pipe, works for us, unless it is a rank."""
        holder = blocker.holder
        if holder is None or holder.pid == self._pid or holder.pid in crew.other_ranks:
            return []
        if self._pid in proc.ancestors(holder.pid) or holder.pid in proc.ancestors(self._pid):
            return []
        return [holder.pid, *proc.descendants(holder.pid)]

    def _moved_data(self, activity: Activity, own: int, keeps_waking: bool, crew: Crew) -> bool:
        blocker, before = activity.blocker, self._latest.blocker
        rate = activity.read_rate + activity.write_rate
        fed = blocker.holder is not None and blocker.holder.pid != self._pid
        on_its_own = bool(self._workers) and not any(self._workers) and not fed
        enough = (
            _UNRELATED_BYTES_PER_S if on_its_own and not blocker.timed else _WORKING_BYTES_PER_S
        )
        if own > 0 or rate >= enough or (rate > 0 and blocker.kind == "child"):
            return True
        # Without a probe, a healthy loop that mostly sleeps looks just like one long sleep.
        if not crew.probed and blocker.kind == "sleep" and self._woke:
            return True
        if not keeps_waking or self._pid in crew.ignored:
            return False
        # recv and mapped files count no bytes, but a wait with no timeout ends only for a reason.
        # Pipes are left out: they do count bytes, and are often polled with a timeout.
        waits = ("lock", "socket", "file", "flush", "file-lock", "child")
        return blocker.kind in waits and not blocker.timed and before.kind == blocker.kind

    def _is_downloading(
        self, helpers: list[tuple[int, int]], schedules: dict[int, proc.Schedule], span: float
    ) -> bool:
        """recv counts no bytes, so this goes by how often the awaited worker wakes."""
        return any(on and on.kind == "socket" for on in self._workers) and any(
            schedules[tid].slices - then.slices >= _RECEIVING_WAKES_PER_S * span
            for _, tid in helpers
            if (then := self._schedules.get(tid))
        )

    def _starved(self, schedules: dict[int, proc.Schedule], span: float, crew: Crew) -> bool:
        return any(
            now.ran + now.waited - then.ran - then.waited >= _STARVED_SHARE * span
            for tid, now in schedules.items()
            if tid not in crew.ignored and (then := self._schedules.get(tid))
        )

    def _may_wake(
        self,
        blocker: Blocker,
        wakes_per_s: float,
        helpers: list[tuple[int, int]],
        now: float,
        crew: Crew,
    ) -> bool:
        if self._pid not in crew.ignored:
            if blocker.kind in _MAY_WAKE or blocker.kind == "running":
                return True
            # A data loader's timeouts only check that its workers are alive.
            if blocker.timed and not crew.loading_data and wakes_per_s < _GIL_WAKES_PER_S:
                return True
            if blocker.kind not in _WAITS_FOR_HELPERS:
                return False
        if any(on and _ends_by_itself(on) for on in self._workers):
            return True
        for owner, tid in helpers:
            if owner == self._pid and blocker.kind != "lock" and self._pid not in crew.ignored:
                continue  # one waits for a thread on a lock, and hardly ever on a pipe
            # A monitor that has ticked since before the stall is not what the rank waits for.
            is_old = proc.age(f"/proc/{owner}/task/{tid}") > now - self._began + 2 * proc.TICK
            is_awaited = blocker.holder is not None and blocker.holder.pid == tid
            if is_old and not is_awaited and self._idle_wakes[tid] >= _TICKS:
                continue
            if _ends_by_itself(blocker_of(owner, tid)):
                return True
        return False


def _ends_by_itself(helper: Blocker) -> bool:
    """A timeout on a pipe is left out: that is how idle workers wait for their next task."""
    return helper.kind in _MAY_WAKE or (helper.timed and helper.kind != "pipe")
