"""Takes the stacks of the rest of the command: other jobs' ranks, and processes that are no ranks.

Nobody samples a process that is no rank until a verdict has first asked for it. From then on its
CPU time and I/O are followed, so that a later verdict knows how long it has done no work.
"""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import NamedTuple

from cachetools import TTLCache

from hangwatch.agent.flightlog.ray_board import RayBoard
from hangwatch.agent.flightlog.reader import FlightLog
from hangwatch.agent.rank import RankAgent
from hangwatch.agent.roles import role_of
from hangwatch.agent.stacks import pyspy
from hangwatch.agent.stacks.sources import Sources
from hangwatch.agent.stacks.taker import StackTaker
from hangwatch.agent.system import members, proc
from hangwatch.agent.system.blockers import blocker_of
from hangwatch.model.cadence import WINDOW_S
from hangwatch.model.rank import NO_RANK, WORKING_BYTES_PER_S, WORKING_CORES, Activity, RankState
from hangwatch.model.stack import Dump
from hangwatch.probe.flightlog import layout
from hangwatch.probe.settings import ANCESTOR_VARIABLE

_MOST_PROCESSES = 512
_MOST_AT_ONCE = 8
_SHARED_S = 2.0
_SHORTEST_WINDOW_S = 0.5
_WIND_UP_S = 0.4  # between the end of the search in a process and the answer that has to carry it


class OtherStacks(NamedTuple):
    dumps: dict[str, dict[int, Dump]]  # by world and rank
    processes: list[RankState]  # that are no ranks


class _Counts(NamedTuple):
    at: float
    cpu: float
    read: int
    written: int


def _log_with_variables(pid: int, logs: Path) -> FlightLog | None:
    """Returns the log that knows the variables which a process has set, and /proc does not show.

    That is its own, if it went on to start ranks, or else that of the script above it.
    """
    above = proc.environment(pid).get(ANCESTOR_VARIABLE, "").split(" ")[2:3]
    own = logs.glob(f"{pid}-*{layout.LOG_SUFFIX}")
    for path in (*own, *(logs / f"{Path(name).name}{layout.LOG_SUFFIX}" for name in above)):
        with suppress(OSError, ValueError):
            return FlightLog(path)
    return None


class _Process:
    """One that is no rank, with the descendants that work for it."""

    def __init__(self, pid: int, started: int, host: str, logs: Path) -> None:
        self.pid, self.started, self._host = pid, started, host
        self.world = f"{NO_RANK}{host}.{pid}"
        self.sources = Sources(pid, _log_with_variables(pid, logs))
        self.sources.logs_folder = logs
        self.stacks = StackTaker(pid, self.sources)
        self.tree: Collection[int] = (pid,)
        self._first_seen = self._last_work = time.monotonic()
        self._counts: _Counts | None = None
        self._rates = 0.0, 0.0, 0.0
        self._requests: object = None
        self.is_measured = False

    def look(self, shortest_window: float) -> None:
        before, now = self._counts, time.monotonic()
        if before and now - before.at <= shortest_window:
            return
        moved = [proc.bytes_moved(f"/proc/{pid}") for pid in self.tree]
        cpu = sum(map(proc.cpu_seconds, self.tree))
        self._counts = _Counts(now, cpu, sum(m[0] for m in moved), sum(m[1] for m in moved))
        if before is None:
            return
        grown = (new - old for new, old in zip(self._counts[1:], before[1:], strict=True))
        cores, read, written = (max(0.0, amount) / (now - before.at) for amount in grown)
        self._rates, self.is_measured = (cores, read, written), True
        if cores >= WORKING_CORES or read + written >= WORKING_BYTES_PER_S:
            self._last_work = now

    def dump(self, deadline: float) -> Dump:
        dump = self.stacks.with_waits(self.stacks.take(deadline), deadline)
        # One that only passes requests on uses next to no CPU, but it has other ones each time.
        requests = {(thread.serves, thread.requests) for thread in dump.threads}
        if self._requests not in (None, requests):
            self._last_work = time.monotonic()
        self._requests = requests
        return dump

    def state(self, board: RayBoard | None) -> RankState:
        secrets, status = self.sources.secrets, proc.stat(self.pid)
        state = RankState(self.world, 0, 1, self._host, self.pid, probed=False)
        state.role = secrets.redact(role_of(self.pid))
        now = self._counts.at if self._counts else self._first_seen
        state.quiet_for = now - self._first_seen
        if board and board.moved_at and len({task for task, _ in board.calls_in_hand()}) == 1:
            state.drives, state.quiet_for = True, max(0.0, now - board.moved_at / 1e9)
        idle_for = max(0.0, now - self._last_work)
        on = secrets.redact_blocker(blocker_of(self.pid, self.pid))
        state.activity = Activity(
            on, *self._rates, idle_for=idle_for, frozen_for=idle_for, may_wake=True
        )
        if status and (stopped_by := proc.stopped_by(self.pid, status.state)):
            state.life, state.stopped_by = "stopped", stopped_by
        return state


class Others:
    def __init__(self, run_id: str, host: str, logs: Path, boards: Mapping[int, RayBoard]) -> None:
        """Only its board shows that a worker of a Ray cluster from before is the command's."""
        self._run_id, self._host, self._boards = run_id, host, boards
        self._logs = logs
        self._processes: dict[int, _Process] = {}
        self._pool = ThreadPoolExecutor(_MOST_AT_ONCE)
        self._recent: TTLCache[int, Future[Dump]] = TTLCache(inf, _SHARED_S)
        self._starting = threading.Lock()

    def look(self) -> None:
        for process in list(self._processes.values()):
            process.look(WINDOW_S)

    def take(self, agents: Sequence[RankAgent], world: str, due: float) -> OtherStacks:
        """Returns what is not of `world`. Stacks that are not there by `due` are left out."""
        living = [agent for agent in agents if agent.death.died_at is None]
        began, deadline = time.monotonic(), due - _WIND_UP_S
        with self._starting:
            processes = self._find({agent.pid for agent in living})
            futures = {
                (each.world, 0): self._start(each.pid, partial(each.dump, deadline))
                for each in processes
            }
            for agent in living:
                if (seat := agent.seat).world != world:
                    work = partial(agent.dump, deadline, interrupt=False)
                    futures[seat.world, seat.rank] = self._start(agent.pid, work)
        done, _ = wait(futures.values(), due - time.monotonic())
        found = OtherStacks({}, [])
        for (name, rank), future in futures.items():
            if future in done:
                found.dumps.setdefault(name, {})[rank] = future.result()
        for process in processes:
            dump = found.dumps.get(process.world, {}).get(0)
            if dump and not (dump.serves or pyspy.is_python(process.pid)):
                del found.dumps[process.world]  # such as a shell
                self._processes.pop(process.pid, None)
                continue
            if not process.is_measured:
                time.sleep(max(0.0, min(began + _SHORTEST_WINDOW_S, due) - time.monotonic()))
                process.look(0.0)
            found.processes.append(process.state(self._boards.get(process.pid)))
        return found

    def _start(self, pid: int, work: Callable[[], Dump]) -> Future[Dump]:
        """Jobs that wait for one fault ask at nearly the same moment, and share the answer."""
        future = self._recent.get(pid)
        if future is None:
            future = self._recent[pid] = self._pool.submit(work)
        return future

    def _find(self, ranks: set[int]) -> list[_Process]:
        """Returns those that are in no rank's dump, or in one another's."""
        covered = set(ranks)
        found: dict[int, _Process] = {}
        everyone = members.members(self._run_id, {*ranks, *list(self._boards)})
        for pid in everyone:
            status = proc.stat(pid)
            if pid in ranks:
                covered.update(members.own_descendants(pid, ranks))
            if status is None or pid in covered or members.is_machinery(pid):
                continue
            process = self._processes.get(pid)
            if process is None or process.started != status.started:
                process = _Process(pid, status.started, self._host, self._logs)
            # What a shell has started is not at work for the shell.
            process.stacks.strangers = ranks if pyspy.is_python(pid) else set(everyone)
            process.tree = pid, *members.own_descendants(pid, process.stacks.strangers)
            process.look(WINDOW_S)
            covered.update(process.tree)
            if len(found) < _MOST_PROCESSES:
                found[pid] = process
        self._processes = found
        return list(found.values())
