import os
from typing import Annotated

import typer

from hangwatch.cli import options
from hangwatch.probe.settings import SECRET_VARIABLE
from hangwatch.rpc.address import Address
from hangwatch.rpc.secret import agreed_secret


def agent(
    coordinator: options.Coordinator,
    secret_file: options.SecretFile = None,
    job_id: options.JobId = "",
    logs: options.Logs = "",
    tls_ca: options.TlsCa = "",
    health: Annotated[
        str, typer.Option(metavar="[HOST]:PORT", help="Answer gRPC health checks here.")
    ] = "",
    metrics: options.Metrics = "",
    verdict_file: options.VerdictFile = "",
    run_id: Annotated[str, typer.Option(hidden=True)] = "",
    guest: Annotated[bool, typer.Option(hidden=True)] = False,
    restarts: Annotated[bool, typer.Option(hidden=True)] = False,
    supervised: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """The half that runs beside the ranks of one host."""
    options.become_a_service(outlive_signals=bool(run_id))
    if run_id:
        options.use_every_core()
    from hangwatch.agent.host import AgentOptions, HostAgent
    from hangwatch.agent.stream import Target
    from hangwatch.coordinator import control

    target = Target(
        [Address.parse(address) for address in coordinator.split(",")],
        os.environ.get(SECRET_VARIABLE) or agreed_secret(secret_file, job_id),
        options.authority_from(tls_ca),
    )
    timeouts = options.timeouts_from_environment()
    host = HostAgent(
        target, AgentOptions(job_id, run_id, logs, guest, verdict_file, supervised, timeouts)
    )
    if supervised:
        host.on_rank = lambda pid, at: control.tell_supervisor(f"{control.RANK} {pid} {at}")
    if guest:
        from hangwatch.launch.joined_run import StandIn

        StandIn(host, restarts)
    if run_id or not (health or metrics):  # HANGWATCH_METRICS is for the run's coordinator
        host.serve()
    else:
        from hangwatch.agent.monitoring import serve_monitored

        serve_monitored(host, job_id, options.address_from(health), options.address_from(metrics))
    os._exit(0)  # without waiting for a py-spy that is still at work
