"""Makes incidents known: on disk first, then on stderr, then to the user's hook."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from hangwatch import terminal
from hangwatch.bundle.folder import RunFolder
from hangwatch.bundle.write import write_bundle
from hangwatch.coordinator.hooks import Hooks
from hangwatch.durations import format_duration
from hangwatch.errors import UserError
from hangwatch.model.evidence import Evidence
from hangwatch.model.plan import Plan
from hangwatch.model.run import Bundle, Host, Incident, Run, Summary, utc_now
from hangwatch.model.verdict import Verdict
from hangwatch.report.text import verdict_text

# For a job that stalls and recovers all week: the first few show how it began.
_FIRST_KEPT = 5
_LAST_KEPT = 15
_MOST_INCIDENTS = 500  # in the summary, which holds no evidence
_MOST_CULPRITS = 64  # of each, there


class Ledger:
    def __init__(self, plan: Plan, folder: RunFolder, describe_run: Callable[[], Run]) -> None:
        self._plan, self._folder, self._describe_run = plan, folder, describe_run
        self.hooks = Hooks(plan.policy.on_incident, plan.working_folder)
        self.incidents: list[Incident] = []
        with suppress(UserError):  # there are some if this coordinator replaces one that died
            self.incidents = list(folder.read_summary().incidents)
        self._inherited = [incident for incident in self.incidents if not incident.resolved]
        self._writing = asyncio.Lock()

    def summary(self) -> Summary:
        return Summary(self._describe_run(), tuple(map(_brief, self.incidents)))

    async def save_summary(self) -> None:
        async with self._writing:
            with suppress(OSError):
                await asyncio.to_thread(self._folder.write_summary, self.summary())

    async def open(
        self, verdict: Verdict | None, evidence: Evidence, hosts: tuple[Host, ...]
    ) -> Bundle:
        """With no verdict, it is a snapshot."""
        if verdict and (known := self._take_inherited(verdict)):
            return Bundle(self._describe_run(), known, evidence, hosts)
        number = self.incidents[-1].number + 1 if self.incidents else 1
        name = f"{number:02}-{verdict.kind if verdict else 'snapshot'}.zip"
        incident = Incident(number, self._plan.run.job_id, utc_now(), verdict, name)
        self.incidents.append(incident)
        self._trim()
        bundle = Bundle(self._describe_run(), incident, evidence, hosts)
        incident.began = round(max(0.0, bundle.run.seconds - _age(verdict, evidence)), 1)
        await self.save(bundle, is_new=True)
        if verdict:
            terminal.write(f"\n{verdict_text(self.shown(bundle))}\n")
            self.hooks.call(self.shown(bundle))
        return bundle

    def _take_inherited(self, verdict: Verdict) -> Incident | None:
        def identity(of: Verdict | None) -> object:
            return of and (
                of.cause,
                of.step,
                [(c.host, c.pid) for c in of.culprits[:_MOST_CULPRITS]],
            )

        for incident in self._inherited:
            if identity(incident.verdict) == identity(verdict):
                self._inherited.remove(incident)
                incident.verdict = verdict
                return incident
        return None

    async def resolve(self, bundle: Bundle, lasted: float) -> None:
        incident = bundle.incident
        incident.resolved, incident.lasted = True, lasted
        await self.save(bundle)
        kind = incident.verdict.kind if incident.verdict else ""
        terminal.say(f"RESOLVED: the {kind} is over, after {format_duration(lasted)}")
        self.hooks.call(self.shown(bundle))

    async def save(self, bundle: Bundle, is_new: bool = False) -> None:
        incident = bundle.incident
        if incident.verdict and incident.verdict.kind == "hang":
            incident.lost = incident.lasted
        async with self._writing:
            try:
                if incident.bundle:
                    bundle.run = self._describe_run()
                    await asyncio.to_thread(
                        write_bundle, self._folder.path / incident.bundle, bundle
                    )
            except OSError as error:
                terminal.say(
                    f"could not write a bundle in {self._plan.folder_name}: {error.strerror}"
                )
                if is_new:
                    incident.bundle = None
        await self.save_summary()

    def shown(self, bundle: Bundle) -> Bundle:
        """A copy that names its file as the user would type it."""
        name = bundle.incident.bundle
        path = name and os.path.join(self._plan.folder_name, name)
        return replace(bundle, incident=replace(bundle.incident, bundle=path))

    def _trim(self) -> None:
        for incident in self.incidents[_FIRST_KEPT:-_LAST_KEPT]:
            if incident.bundle:
                with suppress(OSError):
                    (self._folder.path / incident.bundle).unlink()
                incident.bundle = None
        if len(self.incidents) > _MOST_INCIDENTS:
            del self.incidents[_FIRST_KEPT]


def _age(verdict: Verdict | None, evidence: Evidence) -> float:
    """How long the trouble had lasted when the evidence was taken."""
    if evidence.loss:
        return evidence.loss.seconds
    if verdict is None or verdict.kind != "hang":
        return 0.0
    # Some ranks may still be moving, on work that needs none of those that hang.
    return min((s.quiet_for for s in evidence.ranks.values() if s.quiet_for >= 1), default=0.0)


def _brief(incident: Incident) -> Incident:
    verdict = incident.verdict
    if verdict is not None:
        verdict = replace(verdict, culprits=verdict.culprits[:_MOST_CULPRITS], bystanders=())
    return replace(incident, verdict=verdict)
