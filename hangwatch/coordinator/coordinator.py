"""Ties the parts together for one run, and keeps them ticking."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from hangwatch import versions
from hangwatch.bundle.baseline import read_baseline
from hangwatch.bundle.folder import RunFolder
from hangwatch.coordinator import control, split_rendezvous
from hangwatch.coordinator.downtime import DowntimeWatch
from hangwatch.coordinator.evidence_collector import EvidenceCollector
from hangwatch.coordinator.job import Job
from hangwatch.coordinator.jobs import Jobs
from hangwatch.coordinator.outputs.destinations import GIVING_UP_S, NOWHERE, Destinations
from hangwatch.coordinator.outputs.error_log import ErrorLog, surviving
from hangwatch.coordinator.outputs.incident_log import IncidentLog
from hangwatch.coordinator.outputs.notify import outlook
from hangwatch.coordinator.outputs.remote import Remote
from hangwatch.coordinator.run_summary import RunSummary
from hangwatch.coordinator.server.hosts import Hosts
from hangwatch.coordinator.slowdowns import SlowdownWatcher
from hangwatch.coordinator.tellers import Tellers
from hangwatch.coordinator.throughput import Throughput
from hangwatch.coordinator.watcher import Watcher
from hangwatch.errors import UserError
from hangwatch.lifecycle.machine import State
from hangwatch.model.plan import Kill, Plan
from hangwatch.model.run import Bundle, Run, RunState
from hangwatch.model.speed import Speed
from hangwatch.report.message import Outlook
from hangwatch.report.text import run_line
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.signalling import GRACE_S
from hangwatch.terminal import say

_TICKS_PER_BEAT = 3
_TICK_S = 0.2  # at most, since agents tell of a stall out of turn
_SUSPENDED_S = 5.0  # a tick this late means that the coordinator itself was not running
_BEATS_PER_SUMMARY = 10  # heartbeats are further apart in the jobs whose summaries cost more
_LAST_LOOK_S = 3.0  # for the agents to see whether ranks that have had a signal are at work
_LAST_BEAT_S = 3.0


class Coordinator:
    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        tell: Callable[[str], None],
        destinations: Destinations = NOWHERE,
    ) -> None:
        """Sets up a run. `tell` passes the lines of control.py to whoever started the job."""
        self.plan, self._tell = plan, tell
        self.errors = ErrorLog(folder.log)
        self.jobs = Jobs(plan.policy.timeouts)
        self.hosts = Hosts(plan.run.id, self.jobs)
        self.hosts.attempt, self.hosts.restarts = plan.run.attempt, plan.policy.restart > 0
        self._summary = RunSummary(plan.run)
        self.incident_log = IncidentLog(plan, folder, self._describe_run, Remote(destinations))
        self.incident_log.share = lambda text: self.hosts.broadcast(pb.Command(verdict=text))
        self.incident_log.foresee = self._foresee
        self._downtime = DowntimeWatch(self.incident_log.earlier_run)
        self.watchers: dict[Job, Watcher] = {}
        self._tellers = Tellers()
        self._inner_run_file = folder.path / control.INNER_RUN_FILE
        self._failing: set[Job] = set()
        self._slowdowns: dict[Job, SlowdownWatcher] = {}
        self._baseline = _baseline_speed(plan.policy.baseline)
        self._longest: Throughput | None = None  # the job that the summary's speed is about
        self._tasks: set[asyncio.Task[None]] = set()
        self._ticked = self._summarised = time.monotonic()
        self._ending = self._has_finished = False
        self.farewell = pb.Command(leave=pb.Leave())
        self.unwatched = ""  # why the job is not watched

    def stop_watching(self, reason: str) -> None:
        """Leaves the job alone from here on. To judge a part of it would blame the rest."""
        if not self.unwatched:
            self.unwatched = reason
            self.watchers.clear()
            self._summary.fall_silent(versions.unwatched(reason))
            self._tell(control.UNWATCHED)

    def _describe_run(self) -> Run:
        self._summary.announce(
            self.jobs.all, time.monotonic(), at_once=bool(self.incident_log.incidents)
        )
        run = self._summary.run(self.jobs.all)
        details = [link.details for link in self.hosts.links.values() if link.details]
        run.nodes = {host.name: host.node for host in details if host.node}
        run.probes = tuple(sorted({h.facts["probe"] for h in details if "probe" in h.facts}))
        run.state, run.summary_every = self._state(), _BEATS_PER_SUMMARY * self.hosts.interval
        with surviving():
            if speed := self._longest and self._longest.speed(has_time=self._has_finished):
                run.speed = self._summary.timeline.put_into(speed, run.seconds)
            run.goodput, run.downtime = self._downtime.result(self._summary.seconds)
        return run

    def _state(self) -> RunState:
        if self._has_finished:
            return "ended"
        if any(w.state.hang and not w.state.is_closed for w in self.watchers.values()):
            return "hung"
        return "running"

    @property
    def has_inner_run(self) -> bool:
        """Tells whether another `hangwatch run` inside the command watches in this one's place."""
        return not self.jobs.all and os.path.exists(self._inner_run_file)

    @property
    def tick_seconds(self) -> float:
        return min(self.hosts.interval / _TICKS_PER_BEAT, _TICK_S)

    def tick(self, suspended: bool = False) -> None:
        """Looks at every job. `suspended` says that the user has stopped it from its terminal."""
        now = time.monotonic()
        if now - self._ticked > _SUSPENDED_S + self.hosts.interval:
            self.hosts.forgive_silence(now, self._ticked)
            suspended = True
        self._ticked = now
        self._meet_jobs()
        failing = {job for job in self.jobs.all if job.size > 1 and job.census.failed}
        if failing - self._failing:
            self._tell(control.FAILED)
        self._failing = failing
        split_rendezvous.regroup(self.jobs.all)
        self._summary.announce(self.jobs.all, now)
        silent_hosts = self.hosts.silent(now)
        for watcher in self.watchers.values():
            if suspended:
                watcher.job.suspend(now)
            if not watcher.busy.locked():
                is_aside = not self._matters(watcher.job)
                if not is_aside or self._may_stall_aside(watcher):
                    self._start(watcher.look(silent_hosts, is_aside))
            self._start(self._watch_speed(watcher, suspended))
        self._downtime.look(self.watchers, self._summary.seconds, now)
        if now - self._summarised >= _BEATS_PER_SUMMARY * self.hosts.interval:
            self._summarised = now
            self._forget_jobs()
            self._start(self._summarise())

    async def _summarise(self) -> None:
        if self._longest and not self._longest.job.census.is_at_standstill:
            with surviving():
                self._longest.speed(has_time=True)
        await self.incident_log.save_summary()

    def _meet_jobs(self) -> None:
        for job in self.jobs.all:
            if job not in self.watchers and not self.unwatched:
                collector = EvidenceCollector(job, self.hosts, self.plan)
                policy, log = self.plan.policy, self.incident_log
                state = State(
                    policy.kill_after, "ending" if self._ending else "moving", kill=policy.kill
                )
                self.watchers[job] = Watcher(
                    collector, log, state, self._start, self._kill, self._tellers
                )
                throughput = Throughput(job, self.hosts, self._baseline)
                self._slowdowns[job] = SlowdownWatcher(throughput, collector, log)

    def _forget_jobs(self) -> None:
        over = (j for j, w in self.watchers.items() if not j.is_alive and not w.busy.locked())
        for job in self.jobs.remove_unlisted(over):
            self._summary.forget(job)
            self._tellers.release(job)
            watcher = self.watchers.pop(job)
            if self._matters(job):  # its end may have come after the last look
                self._start(watcher.tell("exit"))
            elif watcher.state.stall:
                self._start(watcher.tell("drop"))
            self._start(self._slowdowns.pop(job).job_has_exited())

    async def _watch_speed(self, watcher: Watcher, suspended: bool) -> None:
        if (slowdowns := self._slowdowns.get(watcher.job)) is None:
            return
        throughput = slowdowns.throughput
        is_held_up = suspended or watcher.state.is_closed or watcher.state.hang is not None
        if lap := throughput.look(is_held_up):
            self._summary.timeline.add(self._summary.seconds, lap.lead.seconds, lap.lead.steps)
            if self._longest is None or throughput.seconds > self._longest.seconds:
                self._longest = throughput
        if not is_held_up:
            await slowdowns.tick(self.hosts.interval)

    def _matters(self, job: Job) -> bool:
        """Tells a job from a lone process beside it that records nothing, like TensorBoard."""
        if job.is_stray or (self.plan.policy.only_joined and not job.has_joined):
            return False
        if job.size > 1 or job.has_progressed:
            return True
        return not any(other.is_alive for other in self.jobs.all if other is not job)

    def _may_stall_aside(self, watcher: Watcher) -> bool:
        """Tells a server that keeps a client waiting, where no job would tell of that."""
        if watcher.job.is_stray or watcher.state.hang or watcher.state.is_closed:
            return False
        if watcher.state.stall:
            return True
        jobs = (job for job in self.jobs.all if job.is_alive and self._matters(job))
        return watcher.job.keeps_client_waiting and all(j.is_calm or j.is_unneeded for j in jobs)

    def _start(self, work: Awaitable[None]) -> None:
        task = asyncio.create_task(_survive(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _has_company(self, *hung: Watcher) -> bool:
        """Tells whether the command runs jobs apart from these and their chains, which may be well.

        An idle server is none where the hang already runs through several programs.
        """
        hangs = (watcher.state.hang for watcher in hung)
        links = (link for hang in hangs if hang for link in hang.verdict.chain)
        own = [watcher.job for watcher in hung]
        worlds = {link.world for link in links if link.world}
        others = (job for job in self.jobs.all if job not in own and job.name not in worlds)
        active = (job for job in others if not (len(worlds) > 1 and job.is_unneeded))
        return any(job.is_alive and self._matters(job) for job in active)

    def _kill_target(self, watcher: Watcher) -> Kill:
        if self._has_company(watcher):
            return "ranks"
        return self.plan.policy.kill

    def _foresee(self, bundle: Bundle) -> Outlook:
        """Says what will be done about an incident that has just been opened."""
        verdict, policy = bundle.incident.verdict, self.plan.policy
        if verdict and verdict.kind == "slowdown":
            return outlook.IS_SLOW
        if self._ending:
            return outlook.IS_ENDING
        for watcher in self.watchers.values():
            state = watcher.state
            if state.hang and state.hang.verdict is verdict and not state.is_closed:
                return outlook.after_hang(bundle, policy, self._kill_target(watcher))
        return outlook.after_death(bundle, policy)

    def _kill(self, watcher: Watcher) -> None:
        if self.unwatched:  # since this watcher began its look
            return
        if watcher.job.restarted:  # its name now means the launcher's next processes
            return
        if self._kill_target(watcher) == "ranks":
            watcher.collector.end_ranks(patience=0.0)
            return
        self._ending = True
        self._tellers.hold_back_stalls()
        self._tell(control.KILL)
        watcher.collector.end_ranks(patience=GRACE_S)  # their launcher has the first turn
        for other in self.watchers.values():  # whose ends are part of this hang
            if other is not watcher:
                self._start(other.tell("drop"))

    async def job_is_ending(self) -> None:
        self._meet_jobs()
        self._ending = True
        self.hosts.expect_leaders_end()
        # Only these may be ended. A verdict that is given from here on is a hurried one.
        hung = [watcher for watcher in self.watchers.values() if watcher.state.is_hung]
        told = (
            watcher.tell("signal" if watcher.state.hang or self._matters(job) else "drop")
            for job, watcher in self.watchers.items()
        )
        await asyncio.gather(*map(_survive, told))
        await self.incident_log.save_summary()  # which waits for the bundles
        self._tell(control.SAVED)
        for watcher in hung:
            self._start(self._end_if_still_hung(watcher, hung))

    async def _end_if_still_hung(self, watcher: Watcher, hung: list[Watcher]) -> None:
        """Ends a job that is in no state to act on the signal that it has just been sent."""
        job, hang = watcher.job, watcher.state.hang
        deadline = time.monotonic() + GRACE_S
        while job.is_alive and time.monotonic() < deadline:
            await asyncio.sleep(self.tick_seconds)
        if job.is_alive:
            evidence = watcher.collector.evidence()
            if job.restarted or hang is None or hang.has_gone_on(evidence):
                return
            watcher.collector.end_ranks(patience=_LAST_LOOK_S)
        if not self._has_company(*hung):
            self._tell(control.SWEEP)

    def ranks_signal(self) -> str:
        """Names the signal that ended every rank of a sound job, as a launcher passes one on."""
        job = max(reversed(self.watchers), key=lambda each: each.size, default=None)
        if job is None or self._ending or self.watchers[job].state.hang:
            return ""
        return job.obeyed_signal

    async def snapshot(self) -> list[str]:
        self._meet_jobs()
        paths = []
        for watcher in [w for w in self.watchers.values() if w.job.is_alive]:
            if name := (await watcher.snapshot()).incident.bundle:
                paths.append(self.incident_log.full_path(name))
        return paths

    async def finish(
        self, status: int | None, restarts: Callable[[], Awaitable[bool]] | None = None
    ) -> None:
        """Gives the last verdicts and ends the run. `status` is None if nobody saw the exit.

        `restarts` is called once they are on disk, and tells whether another attempt follows.
        """
        await self.hosts.collect(pb.Collect(), None, _LAST_BEAT_S)
        self._meet_jobs()
        self._summary.status = status
        self._summary.announce(self.jobs.all, time.monotonic(), at_once=True)
        for job, watcher in list(self.watchers.items()):
            # Of the helpers that a script ran, only the last can be why the script failed.
            judged = job is self.jobs.all[-1] or job.size > 1 or watcher.state.hang
            if (judged or job.has_progressed) and not job.is_stray:
                await _survive(watcher.tell("exit", status or 0))
        for _ in range(2):  # the second closes the account of a hang that was found just now
            self._downtime.look(self.watchers, self._summary.seconds, time.monotonic())
        await asyncio.gather(*self._tasks)
        self._has_finished = True
        for slowdowns in list(self._slowdowns.values()):
            await slowdowns.job_has_exited()
        await self.incident_log.save_summary()
        kept = 0.0
        if restarts and await restarts():
            self.farewell.leave.next_attempt = self.plan.run.attempt + 1
            self._downtime.restarts = True
            await self.incident_log.save_summary()
        elif restarts and status:
            kept = GIVING_UP_S
        self.hosts.broadcast(self.farewell)
        count = sum(incident.verdict is not None for incident in self.incident_log.incidents)
        incidents = f"{count} incident{'s' * (count > 1)}" if count else "no incident"
        line = run_line(self._describe_run(), is_over=True)
        if not (self.unwatched or self.has_inner_run):
            say(f"{line}; {incidents}: {self.plan.folder_name}")
        await asyncio.to_thread(self.incident_log.flush, kept)


async def _survive(work: Awaitable[None]) -> None:
    with surviving():
        await work


def _baseline_speed(folder: str) -> Speed | None:
    try:
        return read_baseline(Path(folder)).speed if folder else None
    except UserError as error:  # it was there when the command began
        say(f"{error}; going on without it")
        return None
