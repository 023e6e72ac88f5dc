"""Ties the parts together for one run, and keeps them ticking."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hangwatch.bundle.baseline import read_baseline
from hangwatch.bundle.folder import RunFolder
from hangwatch.coordinator import control
from hangwatch.coordinator.hosts import Hosts
from hangwatch.coordinator.inquiry import Inquiry
from hangwatch.coordinator.ledger import Ledger
from hangwatch.coordinator.slowdowns import SlowdownWatcher
from hangwatch.coordinator.speedometer import Speedometer
from hangwatch.coordinator.tally import Tally
from hangwatch.coordinator.watcher import Watcher
from hangwatch.coordinator.world import World
from hangwatch.coordinator.worlds import Worlds
from hangwatch.diagnosis.patience import has_progressed
from hangwatch.errors import UserError
from hangwatch.model.plan import Plan
from hangwatch.model.run import Run
from hangwatch.model.speed import Speed
from hangwatch.report.text import run_line
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.terminal import say

log = logging.getLogger(__name__)

_TICKS_PER_BEAT = 3
_LONGEST_TICK_S = 1.5  # agents tell of a stall out of turn, however far apart their beats are
_SUSPENDED_S = 5.0  # a tick this late means that the coordinator itself was not running
_BEATS_PER_SUMMARY = 10  # heartbeats are further apart in the jobs whose summaries cost more
_LAUNCHER_GRACE_S = 2.0  # for it to end its own ranks, before the agents do
_LAST_BEAT_S = 3.0


class Coordinator:
    def __init__(self, plan: Plan, folder: RunFolder, tell: Callable[[str], None]) -> None:
        """`tell` takes the lines of control.py, for whoever started the job."""
        self.plan, self._folder, self._tell = plan, folder, tell
        self.worlds = Worlds()
        self.hosts = Hosts(plan.run.id, self.worlds)
        self._tally = Tally(plan.run)
        self.ledger = Ledger(plan, folder, self._describe_run)
        self.watchers: dict[World, Watcher] = {}
        self._slowdowns: dict[World, SlowdownWatcher] = {}
        self._baseline = _baseline_speed(plan.policy.baseline)
        self._longest: Speedometer | None = None  # the job that the summary's speed is about
        self._tasks: set[asyncio.Task[None]] = set()
        self._ticked = self._summarised = time.monotonic()
        self._hung = self._ending = self._has_erred = False

    def _describe_run(self) -> Run:
        self._tally.announce(self.worlds.all, time.monotonic(), at_once=bool(self.ledger.incidents))
        run = self._tally.run(self.worlds.all)
        with self._surviving():
            if speed := self._longest and self._longest.speed():
                run.speed = self._tally.timeline.put_into(speed, run.seconds)
        return run

    @property
    def tick_seconds(self) -> float:
        return min(self.hosts.interval / _TICKS_PER_BEAT, _LONGEST_TICK_S)

    def tick(self, suspended: bool = False) -> None:
        """`suspended`: the user has stopped the job from its terminal."""
        now = time.monotonic()
        if now - self._ticked > _SUSPENDED_S + self.hosts.interval:
            self.hosts.forgive_silence(now, self._ticked)
            suspended = True
        self._ticked = now
        self._meet_worlds()
        self._tally.announce(self.worlds.all, now)
        for watcher in self.watchers.values():
            if suspended:
                watcher.world.suspend(now)
            if not watcher.busy.locked() and self._matters(watcher.world):
                self._start(self._in_turn(watcher, Watcher.tick))
            self._start(self._watch_speed(watcher, suspended))
        if (hung := any(w.hang for w in self.watchers.values())) != self._hung:
            self._hung = hung
            self._tell(control.HUNG if hung else control.MOVING)
        if now - self._summarised >= _BEATS_PER_SUMMARY * self.hosts.interval:
            self._summarised = now
            self._forget_worlds()
            self._start(self.ledger.save_summary())

    def _meet_worlds(self) -> None:
        for world in self.worlds.all:
            if world not in self.watchers:
                inquiry = Inquiry(world, self.hosts, self.plan)
                watcher = Watcher(world, inquiry, self.ledger, self.plan.policy, self._kill)
                watcher.closed = self._ending
                self.watchers[world] = watcher
                speedometer = Speedometer(world, self.hosts, self._baseline)
                self._slowdowns[world] = SlowdownWatcher(speedometer, inquiry, self.ledger)

    def _forget_worlds(self) -> None:
        over = (
            w
            for w, watcher in self.watchers.items()
            if not w.is_alive and not watcher.busy.locked()
        )
        for world in self.worlds.remove_unlisted(over):
            self._tally.forget(world)
            del self.watchers[world]
            self._start(self._slowdowns.pop(world).job_has_exited())

    async def _watch_speed(self, watcher: Watcher, suspended: bool) -> None:
        if (slowdowns := self._slowdowns.get(watcher.world)) is None:
            return
        speedometer = slowdowns.speedometer
        is_held_up = suspended or watcher.closed or watcher.hang is not None
        with self._surviving():
            if lap := speedometer.look(is_held_up):
                self._tally.timeline.add(self._tally.seconds, lap.lead.seconds, lap.lead.steps)
                if self._longest is None or speedometer.seconds > self._longest.seconds:
                    self._longest = speedometer
            if not is_held_up:
                await slowdowns.tick(self.hosts.interval)

    def _matters(self, world: World) -> bool:
        """Beside other jobs, a lone process that records nothing is a helper, like TensorBoard."""
        if world.size > 1 or any(map(has_progressed, world.states.values())):
            return True
        return not any(other.is_alive for other in self.worlds.all if other is not world)

    def _start(self, work: Awaitable[None]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _in_turn(
        self, watcher: Watcher, action: Callable[[Watcher], Awaitable[None]]
    ) -> None:
        async with watcher.busy:
            with self._surviving():
                await action(watcher)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            if not self._has_erred:  # the same fault would come again at every tick
                self._has_erred = True
                log.exception("watching failed")
                say(f"an internal error, which does not affect the job: {self._folder.log}")

    def _kill(self, watcher: Watcher) -> None:
        others = (w for w in self.worlds.all if w is not watcher.world and w.is_alive)
        if any(map(self._matters, others)):  # the command runs other jobs too, which are well
            watcher.inquiry.end_ranks()
            return
        self._ending = True
        self._tell(control.KILL)
        asyncio.get_running_loop().call_later(_LAUNCHER_GRACE_S, watcher.inquiry.end_ranks)

    async def job_is_ending(self) -> None:
        self._meet_worlds()
        self._ending = True
        watchers = list(self.watchers.values())
        for watcher in watchers:
            watcher.closed |= not self._matters(watcher.world)
        await asyncio.gather(*(self._in_turn(w, Watcher.job_is_ending) for w in watchers))
        self._tell(control.SAVED)

    async def snapshot(self) -> list[str]:
        self._meet_worlds()
        paths = []
        for watcher in [w for w in self.watchers.values() if w.world.is_alive]:
            async with watcher.busy:
                name = (await watcher.snapshot()).incident.bundle
            if name:
                paths.append(str(self._folder.path / name))
        return paths

    async def finish(self, status: int | None) -> None:
        """The job has exited; with None, nobody was there to see how."""
        await self.hosts.collect(pb.Collect(), None, _LAST_BEAT_S)
        self._meet_worlds()
        self._tally.status = status
        self._tally.announce(self.worlds.all, time.monotonic(), at_once=True)
        for world, watcher in list(self.watchers.items()):
            # Of the helpers that a script ran, only the last can be why the script failed.
            judged = world is self.worlds.all[-1] or world.size > 1 or watcher.hang
            if judged or any(map(has_progressed, world.states.values())):
                await self._in_turn(watcher, lambda each: each.job_has_exited(status or 0))
            if self._ending and world.is_alive:
                watcher.inquiry.end_ranks()
        await asyncio.gather(*self._tasks)
        for slowdowns in list(self._slowdowns.values()):
            await slowdowns.job_has_exited()
        await self.ledger.save_summary()
        self.hosts.broadcast(pb.Command(leave=pb.Leave()))
        count = sum(incident.verdict is not None for incident in self.ledger.incidents)
        incidents = f"{count} incident{'s' * (count > 1)}" if count else "no incident"
        say(f"{run_line(self._describe_run())}; {incidents}: {self.plan.folder_name}")
        await asyncio.to_thread(self.ledger.hooks.finish)


def _baseline_speed(folder: str) -> Speed | None:
    try:
        return read_baseline(Path(folder)).speed if folder else None
    except UserError as error:  # it was there when the command began
        say(f"{error}; going on without it")
        return None
