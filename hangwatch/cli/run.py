from pathlib import Path
from typing import Annotated

import typer

from hangwatch.cli import options
from hangwatch.errors import UserError
from hangwatch.model.plan import DEFAULT_OUT


def run(
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...")] = None,
    out: options.Out = Path(DEFAULT_OUT),
    timeout: options.Timeout = "auto",
    kill_after: options.KillAfter = None,
    kill: options.Kill = "job",
    restart: options.Restart = "0",
    on_incident: options.OnIncident = "",
    notify: options.Notify = None,
    page_url: options.PageUrl = "",
    history: options.History = "",
    read_group: options.ReadGroup = "",
    baseline: options.Baseline = None,
    own: options.Own = None,
    nccl_trace: options.NcclTrace = False,
    job_id: options.JobId = "",
    coordinator: options.Coordinator = "",
    listen: options.Listen = "",
    secret_file: options.SecretFile = None,
    tls_cert: options.TlsCert = "",
    tls_key: options.TlsKey = "",
    tls_ca: options.TlsCa = "",
    logs: options.Logs = "",
    metrics: options.Metrics = "",
    verdict_file: options.VerdictFile = "",
) -> int:
    """Watch mpirun, mpiexec, srun, horovodrun, torchrun or plain python.

    Exits with the job's own status, 128+N for a signal, or 124 if hangwatch ended it.
    """
    from hangwatch.launch.run import run_job
    from hangwatch.launch.setup import Cluster

    if not command or not command[0]:
        raise UserError("give a command to watch: hangwatch run -- mpirun -np 4 python train.py")
    cluster = Cluster(
        job_id=job_id,
        coordinator=options.address_from(coordinator),
        listen=options.address_from(listen),
        secret_file=secret_file,
        tls=options.tls_from(tls_cert, tls_key),
        tls_ca=options.path_from(tls_ca or tls_cert),
        logs=options.path_from(logs),
        metrics=options.address_from(metrics),
        verdict_file=options.path_from(verdict_file),
        nccl_trace=nccl_trace,
        own=options.own_from(own),
        destinations=options.destinations_from(notify, history),
    )
    options.authority_from(cluster.tls_ca)
    policy = options.policy_from(
        timeout,
        kill_after,
        on_incident,
        baseline,
        kill=kill,
        restart=restart,
        page_url=page_url,
        read_group=read_group,
    )
    return run_job(command, out, policy, cluster)
