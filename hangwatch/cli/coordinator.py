from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from hangwatch.cli import options
from hangwatch.errors import UserError
from hangwatch.model.plan import DEFAULT_OUT
from hangwatch.rpc.address import DEFAULT_PORT, Address
from hangwatch.rpc.secret import agreed_secret
from hangwatch.terminal import say


def coordinator(
    job_id: options.JobId = "",
    listen: options.Listen = f"127.0.0.1:{DEFAULT_PORT}",
    secret_file: options.SecretFile = None,
    tls_cert: options.TlsCert = "",
    tls_key: options.TlsKey = "",
    out: options.Out = Path(DEFAULT_OUT),
    timeout: options.Timeout = "auto",
    kill_after: options.KillAfter = None,
    kill: options.Kill = "job",
    on_incident: options.OnIncident = "",
    notify: options.Notify = None,
    page_url: options.PageUrl = "",
    history: options.History = "",
    read_group: options.ReadGroup = "",
    baseline: options.Baseline = None,
    metrics: options.Metrics = "",
    verdict_file: options.VerdictFile = "",
    run: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Take over the live run in this folder.")
    ] = None,
    supervised: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """The half that gathers heartbeats and gives verdicts. It ends when its job does."""
    options.become_a_service(outlive_signals=supervised)
    import asyncio

    from hangwatch.bundle.folder import RunFolder
    from hangwatch.coordinator.server.process import serve

    destinations = options.destinations_from(notify, history)
    if run:
        asyncio.run(serve(RunFolder(run.absolute()), destinations, supervised))
        return
    from hangwatch.launch import ports
    from hangwatch.launch.environment import SITE
    from hangwatch.launch.setup import Cluster, open_run

    if not job_id:
        raise UserError("give the job a name with --job-id, the same as its agents have")
    policy = options.policy_from(
        timeout,
        kill_after,
        on_incident,
        baseline,
        kill=kill,
        page_url=page_url,
        read_group=read_group,
    )
    with ExitStack() as held:
        try:
            address = ports.reserve(Address.parse(listen), held)
        except OSError as error:
            raise UserError(f"cannot listen on {listen}: {error.strerror}; see --listen") from None
        cluster = Cluster(
            job_id=job_id,
            listen=address,
            tls=options.tls_from(tls_cert, tls_key),
            metrics=options.address_from(metrics),
            verdict_file=options.path_from(verdict_file),
        )
        plan, folder = open_run((), out, policy, cluster, agreed_secret(secret_file, job_id), held)
        say(f"coordinating job {job_id} on {address}; start it under `run --coordinator`, or with")
        say(f"  HANGWATCH_PROBE='{plan.run.id}|' PYTHONPATH={SITE}")
        asyncio.run(serve(folder, destinations, supervised=False))
