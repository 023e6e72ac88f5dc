"""Makes incidents known: on disk first, then on stderr, then to the hook and --notify."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from hangwatch import terminal
from hangwatch.bundle.excerpt import excerpt_of
from hangwatch.bundle.folder import RunFolder
from hangwatch.bundle.format import bundle_name
from hangwatch.bundle.verdict_file import shortened, write_verdict_file
from hangwatch.bundle.write import Packer, pack_bundle
from hangwatch.coordinator.outputs.disk import WRITE_S, Disk
from hangwatch.coordinator.outputs.hook import LONGEST_HOOK_S, run_hook
from hangwatch.coordinator.outputs.notify.outlook import GOES_ON
from hangwatch.coordinator.outputs.remote import Remote
from hangwatch.coordinator.outputs.stall_log import StallLog
from hangwatch.deadline import Outbox
from hangwatch.durations import format_duration
from hangwatch.errors import UserError
from hangwatch.model.evidence import Evidence
from hangwatch.model.plan import Plan
from hangwatch.model.run import Bundle, Host, Incident, Run, Summary, utc_now
from hangwatch.model.verdict import Verdict
from hangwatch.os_text import as_text
from hangwatch.report.message import Context, Message, Outlook, message_of
from hangwatch.report.text import verdict_text

# For a job that stalls and recovers all week: the first few show how it began.
_FIRST_KEPT = 5
_LAST_KEPT = 15
_MOST_INCIDENTS = 500  # in the summary, which holds no evidence
_MOST_CULPRITS = 64  # of each, there
_MOST_BYSTANDERS = 5
_MOST_WAITING = 16


class OpenBundle(Bundle):
    """The bundle of an incident that may yet change."""

    packer: Packer | None = None  # has a large job's ranks, of which the evidence keeps a few

    def pack(self) -> bytes:
        if self.packer:
            return self.packer.pack(self)
        return pack_bundle(self)

    def keep_packed(self, packer: Packer) -> None:
        """Lets go of most ranks' states. There is no room for them beside later heartbeats."""
        self.packer = packer
        self.evidence = excerpt_of(self).evidence


class IncidentLog:
    def __init__(
        self, plan: Plan, folder: RunFolder, describe_run: Callable[[], Run], remote: Remote
    ) -> None:
        self._plan, self.describe_run, self._remote = plan, describe_run, remote
        self.share: Callable[[str], object] = lambda _: None  # gives other hosts the verdict file
        self.foresee: Callable[[Bundle], Outlook] = lambda _: Outlook("nothing", ())
        self._folder = folder
        self.disk = Disk(folder, plan.folder_name)
        # One at a time, so that "resolved" never overtakes the incident that it resolves.
        self._hooks, self._verdict_file = Outbox(_MOST_WAITING), Outbox(_MOST_WAITING)
        earlier = Summary(plan.run)
        with suppress(UserError):  # it has some if this coordinator replaces one that died
            earlier = folder.read_summary()
        self.earlier_run = earlier.run
        self.incidents, self.stall_log = list(earlier.incidents), StallLog(earlier.stalls)
        self._inherited = [incident for incident in self.incidents if not incident.resolved]
        self._writing = asyncio.Lock()

    def summary(self) -> Summary:
        incidents = tuple(map(_brief, self.incidents))
        return Summary(self.describe_run(), incidents, tuple(self.stall_log.stalls))

    async def save_summary(self) -> None:
        async with self._writing:
            summary = self.summary()
            self._remote.record(summary)
            await asyncio.to_thread(self.disk.write_summary, summary)

    async def open(
        self, verdict: Verdict | None, evidence: Evidence, hosts: tuple[Host, ...]
    ) -> OpenBundle:
        """Records a new incident and makes it known. With no verdict, it is a snapshot.

        If only witnesses were asked, it writes an excerpt, and the caller has to save the whole.
        """
        if verdict and (known := self._take_inherited(verdict)):
            return OpenBundle(self.describe_run(), known, evidence, hosts)
        number = self.incidents[-1].number + 1 if self.incidents else 1
        name = bundle_name(number, verdict)
        incident = Incident(number, self._plan.run.job_id, utc_now(), verdict, name)
        incident.gpus = _gpus_of(verdict, evidence)
        self.incidents.append(incident)
        bundle = OpenBundle(self.describe_run(), incident, evidence, hosts)
        incident.began = round(max(0.0, bundle.run.seconds - _age(verdict, evidence)), 1)
        await self._trim()
        first = bundle
        if evidence.witnesses:
            first = excerpt_of(bundle)
        await self.save(first, is_new=True)
        if verdict:
            terminal.write(f"\n{verdict_text(self._shown(first))}\n")
            self._pass_on(first, lambda: self.foresee(bundle))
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

    async def resolve(self, bundle: OpenBundle, lasted: float) -> None:
        incident = bundle.incident
        incident.resolved, incident.lasted = True, lasted
        await self.save(bundle)
        kind = incident.verdict.kind if incident.verdict else ""
        terminal.say(f"RESOLVED: the {kind} is over, after {format_duration(lasted)}")
        self._pass_on(bundle, lambda: GOES_ON)

    async def save(self, bundle: OpenBundle, is_new: bool = False) -> None:
        incident = bundle.incident
        if incident.verdict and incident.verdict.kind == "hang":
            incident.lost = incident.lasted
        async with self._writing:
            if name := incident.bundle:
                if not is_new:  # it goes through every rank, and a verdict is waiting
                    bundle.run = self.describe_run()
                data = await asyncio.to_thread(replace(bundle).pack)  # which may change meanwhile
                if not await asyncio.to_thread(self.disk.write_bundle, name, data) and is_new:
                    incident.bundle = None
        latest = next((each for each in reversed(self.incidents) if each.verdict), None)
        if self._plan.verdict_file and incident is latest:
            text = verdict_text(replace(self._shown(bundle), evidence=Evidence(0, {})))
            self._verdict_file.put(lambda: write_verdict_file(self._plan.verdict_file, text))
            self.share(shortened(text))
        await self.save_summary()

    def flush(self, kept: float = 0.0) -> None:
        """`kept` is the part of the wait for messages that is left to `hangwatch run`."""
        self._verdict_file.flush(WRITE_S)
        self._remote.flush(self.disk.summary_in, kept)
        self._hooks.flush(LONGEST_HOOK_S + 1)

    def _pass_on(self, bundle: Bundle, foresee: Callable[[], Outlook]) -> None:
        shown = self._shown(bundle)

        def compose() -> Message:
            path = as_text(self.full_path(bundle.incident.bundle or ""))
            return message_of(shown, Context.of(self._plan, foresee(), path))

        self._remote.notify(compose)
        if command := self._plan.policy.on_incident:
            self._hooks.put(lambda: run_hook(command, self._plan.working_folder, shown))

    def full_path(self, name: str) -> str:
        """Returns where a bundle is, from any folder. With no name, that is the run's folder."""
        return self.disk.moved.get(name, str(self._folder.path / name))

    def _shown(self, bundle: Bundle) -> Bundle:
        """Returns a copy that names its file as the user would type it."""
        path = bundle.incident.bundle and self.disk.path_of(bundle.incident.bundle)
        return replace(bundle, incident=replace(bundle.incident, bundle=path))

    async def _trim(self) -> None:
        async with self._writing:
            for incident in self.incidents[_FIRST_KEPT:-_LAST_KEPT]:
                if name := incident.bundle:
                    incident.bundle = None
                    await asyncio.to_thread(self.disk.remove, name)
        if len(self.incidents) > _MOST_INCIDENTS:
            del self.incidents[_FIRST_KEPT]


def _age(verdict: Verdict | None, evidence: Evidence) -> float:
    """Returns how long the trouble had lasted when the evidence was taken."""
    if evidence.loss:
        return evidence.loss.seconds
    if verdict is None or verdict.kind != "hang":
        return 0.0
    # Some ranks may still be moving, on work that needs none of those that hang.
    still = evidence.timeouts.still.seconds
    return min((s.quiet_for for s in evidence.ranks.values() if s.quiet_for >= still), default=0.0)


def _gpus_of(verdict: Verdict | None, evidence: Evidence) -> dict[int, str]:
    culprits = verdict.culprits[:_MOST_CULPRITS] if verdict else ()
    states = filter(None, (evidence.ranks.get(culprit.rank) for culprit in culprits))
    found = {s.rank: [gpu for gpu in s.gpus if gpu.faults] or s.gpus for s in states}
    return {rank: gpus[0].label for rank, gpus in found.items() if len(gpus) == 1}


def _brief(incident: Incident) -> Incident:
    verdict = incident.verdict
    if verdict is not None:
        # With no culprit, the lines that wait tell --restart whether it is the same fault again.
        others = () if verdict.culprits else verdict.bystanders[:_MOST_BYSTANDERS]
        verdict = replace(verdict, culprits=verdict.culprits[:_MOST_CULPRITS], bystanders=others)
    return replace(incident, verdict=verdict)
