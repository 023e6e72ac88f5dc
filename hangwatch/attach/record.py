"""Diagnoses what `attach` saw of one job, and keeps it as a run with one bundle."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from hangwatch.agent.output.host_output import HostOutput
from hangwatch.attach.jobs import Job
from hangwatch.attach.versions import versions_of
from hangwatch.attach.watch import agents_of, watch
from hangwatch.bundle.folder import RunFolder
from hangwatch.bundle.format import bundle_name
from hangwatch.bundle.write import write_bundle
from hangwatch.errors import UserError
from hangwatch.model.run import Bundle, Incident, Run, Summary, utc_now
from hangwatch.terminal import say
from hangwatch.verdicts import diagnose_hang


def examine(job: Job, seconds: float, out: Path) -> Bundle:
    """Watches and diagnoses a job, then writes its bundle and returns it.

    Its `incident.bundle` is the file's path, or None if that could not be written.
    """
    started = utc_now()
    agents = agents_of(job)
    evidence, host = watch(job, agents, seconds)
    if all(state.life == "gone" for state in evidence.ranks.values()):
        raise UserError(f"pid {job.first.pid} and its job ended while they were being watched")
    host.facts |= versions_of(job.first.pid)
    run = Run(
        id=os.urandom(8).hex(),
        job_id=job.name,
        command=job.command,
        started=started,
        seconds=evidence.attached_for,
        ranks_seen=len(evidence.ranks),
        hosts=(host.name,),
        state="ended",
    )
    verdict = diagnose_hang(evidence)
    name = bundle_name(1, verdict)
    bundle = Bundle(run, Incident(1, run.job_id, utc_now(), verdict, name), evidence, (host,))
    culprits = [culprit.rank for culprit in verdict.culprits] if verdict else []
    bundle.output = HostOutput(host.name).gather(agents, job.world, culprits)
    path = None
    try:
        folder = RunFolder.create(out, f"{host.name}-{job.first.pid}")
        write_bundle(folder.path / name, bundle)
        path = str(folder.path / name)
        with suppress(OSError):  # the bundle has all of it
            folder.write_summary(Summary(run, (bundle.incident,)))
    except UserError as error:
        say(str(error))
    except OSError as error:
        say(f"could not write a bundle in {out}: {error.strerror}")
    return replace(bundle, incident=replace(bundle.incident, bundle=path))
