import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from hangwatch.cli.options import JobId, become_a_service


def agent(
    coordinator: Annotated[str, typer.Option(envvar="HANGWATCH_COORDINATOR", metavar="HOST:PORT")],
    secret_file: Annotated[Path, typer.Option(envvar="HANGWATCH_SECRET_FILE", metavar="FILE")],
    job_id: JobId = "",
    logs: Annotated[
        str,
        typer.Option(envvar="HANGWATCH_LOGS", metavar="DIR", help="Where flight logs are kept."),
    ] = "",
    run_id: Annotated[str, typer.Option(hidden=True)] = "",
) -> None:
    """The half that runs beside the ranks of one host."""
    become_a_service(outlive_signals=bool(run_id))
    if run_id:  # a rank may have started us, and we would share the one core that it is bound to
        with suppress(OSError):
            os.sched_setaffinity(0, range(os.cpu_count() or 1))
    from hangwatch.agent.host import AgentOptions, HostAgent
    from hangwatch.rpc.channel import Connection
    from hangwatch.rpc.secret import read_secret

    connection = Connection(coordinator, read_secret(secret_file))
    HostAgent(connection, AgentOptions(job_id, run_id, logs)).serve()
    os._exit(0)  # without waiting for a py-spy that is still at work
