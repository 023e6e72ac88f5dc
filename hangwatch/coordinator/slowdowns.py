"""Suspects, profiles, reports and resolves one job's slowdowns."""

import asyncio
import time
from typing import NamedTuple

from msgspec.structs import replace

from hangwatch.coordinator.evidence_collector import EvidenceCollector
from hangwatch.coordinator.outputs.incident_log import IncidentLog, OpenBundle
from hangwatch.coordinator.tails import add_output
from hangwatch.coordinator.throughput import Throughput
from hangwatch.diagnosis.slow.growth import Growth
from hangwatch.diagnosis.slow.pace import Streak
from hangwatch.diagnosis.slow.slowdown import judge
from hangwatch.model.speed import Loss
from hangwatch.model.verdict import Verdict
from hangwatch.report.wording.slow.slowdowns import slowdown_verdict
from hangwatch.terminal import say

_LATE_PROFILE_S = 8.0  # beyond its length and two heartbeats: py-spy may be short of CPU
_MOST_NOTICES = 3


class _Asked(NamedTuple):
    streak: Streak
    ranks: set[int]
    deadline: float


class _Open(NamedTuple):
    streak: Streak
    bundle: OpenBundle


class SlowdownWatcher:
    def __init__(
        self, throughput: Throughput, collector: EvidenceCollector, incident_log: IncidentLog
    ) -> None:
        self.throughput, self._collector, self._incident_log = throughput, collector, incident_log
        self._busy = asyncio.Lock()
        self._asked: _Asked | None = None
        self._open: _Open | None = None
        self._crowded: tuple[Streak, float] | None = None  # and how long it had lasted by then
        self._notices = 0

    async def tick(self, beat: float) -> None:
        if self._busy.locked():
            return
        if self._open and not self.throughput.job.is_alive:  # its command may go on for long
            await self.job_has_exited()
        else:
            async with self._busy:
                await self._advance(beat)

    async def _advance(self, beat: float) -> None:
        streak = self.throughput.pace.streak
        if self._open:
            await self._follow(self._open, streak)
        elif streak is None or not self._is_due(streak):
            self._asked = None
        elif self._asked is None or self._asked.streak is not streak:
            self._begin_profiles(streak, beat)
        elif self._asked.ranks <= self.throughput.answers.keys() or (
            time.monotonic() > self._asked.deadline
        ):
            self._asked = None
            await self._judge(streak)

    def _is_due(self, streak: Streak) -> bool:
        pace = self.throughput.pace
        if self._crowded and self._crowded[0] is streak and streak.seconds < 3 * self._crowded[1]:
            return pace.has_lasted(crowded=True)
        return pace.has_lasted()

    def _begin_profiles(self, streak: Streak, beat: float) -> None:
        if self.throughput.job.follows_clients or self.throughput.pace.is_heavier:
            self.throughput.accept_speed()
            return
        ranks = Growth(self.throughput.pace.loss(), self.throughput.job.states).worth_profiling
        seconds = self.throughput.ask(ranks, streak.step) + 2 * beat + _LATE_PROFILE_S
        self._asked = _Asked(streak, set(ranks), time.monotonic() + seconds)

    async def _judge(self, streak: Streak) -> None:
        pace, states = self.throughput.pace, self.throughput.job.states
        if any(rank in states and states[rank].has_left for rank in streak.ranks):
            pace.dismiss()  # the job is ending
            return
        loss = replace(pace.loss(), profiles=dict(self.throughput.answers))
        slowdown = await asyncio.to_thread(judge, loss, dict(states))
        verdict = await asyncio.to_thread(slowdown_verdict, slowdown)
        if slowdown.bottleneck.is_crowded and not pace.has_lasted(crowded=True):
            self._crowded = streak, streak.seconds
        elif slowdown.is_own_work:
            self.throughput.accept_speed()
            self._notices += 1
            if self._notices <= _MOST_NOTICES:
                summary = verdict.summary
                say(f"heavier steps from step {loss.first_step:,}, and no incident: {summary}")
        else:
            await self._report(streak, loss, verdict)

    async def _report(self, streak: Streak, loss: Loss, verdict: Verdict) -> None:
        streak.is_reported = True
        judged = time.monotonic()
        evidence = await self._collector.second_round()
        evidence.loss = replace(loss, seconds=loss.seconds + time.monotonic() - judged)
        bundle = await self._incident_log.open(verdict, evidence, self._collector.host_details())
        self._open = _Open(streak, bundle)
        self._count(self._open)
        if await add_output(self._collector.hosts, self.throughput.job.name, bundle):
            await self._incident_log.save(bundle)

    def _count(self, reported: _Open) -> None:
        incident, streak = reported.bundle.incident, reported.streak
        incident.lost, incident.lasted = streak.lost, streak.ended_after

    async def _follow(self, reported: _Open, streak: Streak | None) -> None:
        self._count(reported)
        if streak is not reported.streak:
            self._open = None
            reported.bundle.incident.aftermath = ("the job went on to another loop.",)
            await self._incident_log.save(reported.bundle)
        elif reported.streak.has_recovered:
            self._open = None
            self.throughput.pace.dismiss()
            await self._incident_log.resolve(reported.bundle, reported.streak.ended_after)

    async def job_has_exited(self) -> None:
        async with self._busy:
            reported, self._open = self._open, None
        if reported is None:
            return
        self._count(reported)
        if reported.streak.are_slow[-1]:
            reported.bundle.incident.aftermath = ("the job was still slow when its ranks exited.",)
            await self._incident_log.save(reported.bundle)
        else:
            await self._incident_log.resolve(reported.bundle, reported.streak.ended_after)
