"""The life cycle of one job's incidents: suspected, confirmed, reported, and resolved or ended."""

import asyncio
import time
from collections.abc import Callable

from msgspec.structs import replace

from hangwatch.coordinator.hang import OpenHang
from hangwatch.coordinator.inquiry import Inquiry
from hangwatch.coordinator.ledger import Ledger
from hangwatch.coordinator.world import World
from hangwatch.diagnosis import diagnose, diagnose_hang, suspect
from hangwatch.diagnosis.deaths import gave_up
from hangwatch.diagnosis.waiting import waiting_notice
from hangwatch.model.evidence import Evidence
from hangwatch.model.plan import Policy
from hangwatch.model.run import Bundle
from hangwatch.model.verdict import Verdict
from hangwatch.terminal import say

_FIRST_NOTICE_S = 15.0
_LONGEST_BACK_OFF_S = 30.0
_REPORTS_BEFORE_A_HABIT = 3  # a pause that has cleared by itself this often is how the job is


class Watcher:
    def __init__(
        self,
        world: World,
        inquiry: Inquiry,
        ledger: Ledger,
        policy: Policy,
        kill: Callable[["Watcher"], None],
    ) -> None:
        self.world, self.inquiry = world, inquiry
        self._ledger, self._policy, self._kill = ledger, policy, kill
        self.busy = asyncio.Lock()
        self.hang: OpenHang | None = None
        self.closed = False  # the job has died or is being ended, so nothing more is an incident
        self._crashed_at: float | None = None
        self._before_deaths: Evidence | None = None
        self._native_stacks: asyncio.Task[None] | None = None
        self._not_before, self._back_off = 0.0, 0.5
        self._notice_at = _FIRST_NOTICE_S
        self._resolved = 0

    async def tick(self) -> None:
        now = time.monotonic()
        self.world.look(now)
        evidence = self.inquiry.evidence()
        if not any(state.has_failed for state in evidence.ranks.values()):
            self._before_deaths = evidence
        if self._crashed_at is not None:
            if self._is_time_to_kill(self._crashed_at, now) and diagnose_hang(evidence):
                self._end_job()  # its launcher has left the survivors waiting
        elif self.closed:
            return
        elif self.hang:
            await self._follow(self.hang, evidence, now)
        elif now < self._not_before:
            return
        elif suspect(evidence):
            await self._investigate()
        else:
            self._back_off = 0.5
            self._notice(evidence)
            await self.inquiry.keep_stacks(evidence)

    async def _investigate(self, status: int | None = None) -> None:
        evidence = replace(await self.inquiry.second_round(), status=status)
        verdict = diagnose(evidence)
        if verdict is None:
            self._not_before = time.monotonic() + self._back_off
            self._back_off = min(2 * self._back_off, _LONGEST_BACK_OFF_S)
        elif verdict.kind == "hang":
            if status is None:
                await self._report_hang(evidence, verdict)
        elif any(map(gave_up, evidence.ranks.values())) and await self._report_earlier(evidence):
            await self._close(evidence)
        else:
            self.closed, self._crashed_at = True, time.monotonic()
            await self._ledger.open(verdict, evidence, self.inquiry.host_details())

    async def _report_hang(self, evidence: Evidence, verdict: Verdict, live: bool = True) -> None:
        if live and (fuller := await self.inquiry.with_fallback_stacks(evidence)) is not evidence:
            evidence, verdict = fuller, diagnose_hang(fuller) or verdict
        self.world.learner.paused = self._resolved < _REPORTS_BEFORE_A_HABIT - 1
        bundle = await self._ledger.open(verdict, evidence, self.inquiry.host_details())
        self.hang = OpenHang(bundle, time.monotonic())
        if not evidence.hurried:
            self._native_stacks = asyncio.create_task(self._add_native_stacks(bundle, verdict))

    async def _report_earlier(self, now: Evidence) -> bool:
        """Ranks have died before a stall was called a hang. Judge it as it stood just before."""
        if self._before_deaths is None:
            return False
        evidence = replace(self._before_deaths, dumps=now.dumps, hurried=True)
        verdict = diagnose_hang(evidence)
        if verdict:
            await self._report_hang(evidence, verdict, live=False)
        return verdict is not None

    async def _add_native_stacks(self, bundle: Bundle, verdict: Verdict) -> None:
        bundle.evidence = await self.inquiry.with_native_stacks(bundle.evidence, verdict)
        await self._ledger.save(bundle)

    async def _follow(self, hang: OpenHang, evidence: Evidence, now: float) -> None:
        if any(evidence.ranks[rank].life == "gone" for rank in hang.casualties(evidence)):
            await self._close(evidence)
            self._crashed_at = hang.reported_at
        elif hang.is_over(evidence, suspected := bool(suspect(evidence)), now):
            await self._resolve(hang)
        elif (
            suspected
            and self._is_time_to_kill(hang.reported_at, now)
            and (self._native_stacks is None or self._native_stacks.done())
            and not hang.has_moved(evidence)
            and _may_kill_for(hang.bundle)
        ):
            await self._close(evidence, "ending the job, as --kill-after asked.")
            self._end_job()

    def _is_time_to_kill(self, reported_at: float, now: float) -> bool:
        return self._policy.kill_after is not None and now - reported_at >= self._policy.kill_after

    def _end_job(self) -> None:
        self.closed, self._crashed_at = True, None
        self._kill(self)

    async def _resolve(self, hang: OpenHang) -> None:
        self.hang, self.world.learner.paused = None, False
        self._resolved += 1
        await self._ledger.resolve(hang.bundle, (hang.clear_since or time.monotonic()) - hang.began)

    async def _close(self, evidence: Evidence, event: str = "") -> None:
        """What ends a job that hangs is part of that hang, and no incident of its own."""
        self.closed = True
        if self.hang and not self.hang.bundle.incident.aftermath:
            incident = self.hang.bundle.incident
            incident.aftermath = (event or self.hang.aftermath(evidence),)
            incident.lasted = time.monotonic() - self.hang.began
            await self._ledger.save(self.hang.bundle)
            say(incident.aftermath[0])

    def _notice(self, evidence: Evidence) -> None:
        longest = max((s.quiet_for for s in evidence.ranks.values() if s.life != "gone"), default=0)
        if longest < _FIRST_NOTICE_S:
            self._notice_at = _FIRST_NOTICE_S
        elif longest >= self._notice_at:
            self._notice_at = 4 * longest
            if notice := waiting_notice(evidence):
                say(notice)

    async def job_is_ending(self) -> None:
        """A signal is about to end the job: this is the last chance to see a stall."""
        if not self.closed and self.hang is None and self._has_stall():
            evidence = await self.inquiry.second_round(hurried=True)
            if any(state.exit and state.exit.age < 2 for state in evidence.ranks.values()):
                await self._report_earlier(evidence)  # Slurm signals the ranks at the same moment
            elif verdict := diagnose_hang(evidence):
                await self._report_hang(evidence, verdict)
        if not self.closed:
            await self._close(self.inquiry.evidence(), "a signal to hangwatch ended the job.")

    def _has_stall(self) -> bool:
        candidates = (self.inquiry.evidence(), self._before_deaths)
        return any(e and suspect(replace(e, hurried=True)) for e in candidates)

    async def job_has_exited(self, status: int) -> None:
        evidence = replace(self.inquiry.evidence(), status=status)
        if self.closed:
            pass
        elif self.hang is None:
            if (verdict := diagnose(evidence)) and verdict.kind == "crash":
                await self._investigate(status)
        elif self.hang.casualties(evidence) or not (status == 0 or self.hang.has_moved(evidence)):
            await self._close(evidence)
        else:
            await self._resolve(self.hang)
        self.closed, self._crashed_at = True, None
        if self._native_stacks:
            await self._native_stacks

    async def snapshot(self) -> Bundle:
        evidence = await self.inquiry.second_round()
        evidence = await self.inquiry.with_fallback_stacks(evidence)
        return await self._ledger.open(None, evidence, self.inquiry.host_details())


def _may_kill_for(bundle: Bundle) -> bool:
    """Not when the trouble may be only that hangwatch cannot see part of the job."""
    evidence, verdict = bundle.evidence, bundle.incident.verdict
    blind = bool(evidence.silent) or len(evidence.ranks) < evidence.size
    return verdict is not None and not (blind and verdict.cause == "unknown")
