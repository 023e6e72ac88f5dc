import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from hangwatch.cli import options
from hangwatch.errors import UserError
from hangwatch.terminal import say

_DEFAULT_OUT = Path("~/.local/state/hangwatch")


def slurm(
    folder: Annotated[Path, typer.Argument(help="Where to write them; the same on every node.")],
    out: Annotated[
        str,
        typer.Option(
            metavar="DIR", help=f"Where all users' runs are kept. By default {_DEFAULT_OUT}."
        ),
    ] = "",
    timeout: options.Timeout = "auto",
    kill_after: options.KillAfter = None,
    restart: options.Restart = "0",
    on_incident: options.OnIncident = "",
    notify: options.Notify = None,
    page_url: options.PageUrl = "",
    history: options.History = "",
    read_group: options.ReadGroup = "",
) -> None:
    """Write the TaskProlog and TaskEpilog that watch every step of a Slurm cluster."""
    from hangwatch.slurm.install import install

    destinations = options.destinations_from(notify, history)
    policy = options.policy_from(
        timeout,
        kill_after,
        on_incident,
        None,
        restart=restart,
        page_url=page_url,
        read_group=read_group,
    )
    defaults = {
        "out": [options.path_from(out)],
        "timeout": [timeout],
        "kill_after": [kill_after or ""],
        "restart": [str(policy.restart or "")],
        "on_incident": [on_incident],
        "notify": list(destinations.notify),
        "page_url": [policy.page_url],
        "history": [destinations.history],
        "read_group": [read_group],
    }
    lines = install(folder, defaults)
    if destinations.urls:
        say(f"every user of the cluster can read the URLs in {folder / 'defaults'}")
    say("add these lines to slurm.conf, and run `scontrol reconfigure`")
    print(*lines, sep="\n")


def slurm_leader(
    door: int,
    task: int,
    own: Path,
    work: str,
    out: Annotated[Path | None, typer.Option(envvar="HANGWATCH_OUT")] = None,
    timeout: options.Timeout = "auto",
    kill_after: options.KillAfter = None,
    restart: options.Restart = "0",
    on_incident: options.OnIncident = "",
    notify: options.Notify = None,
    page_url: options.PageUrl = "",
    history: options.History = "",
    read_group: options.ReadGroup = "",
    baseline: options.Baseline = None,
    metrics: options.Metrics = "",
) -> None:
    options.become_a_service(outlive_signals=True)
    options.use_every_core()
    from hangwatch.launch.setup import Cluster
    from hangwatch.slurm.leader import lead
    from hangwatch.slurm.stderr import write_to_stderr_of

    write_to_stderr_of(task)
    with suppress(OSError):
        os.chdir(work)
    try:
        cluster = Cluster(
            metrics=options.address_from(metrics),
            destinations=options.destinations_from(notify, history),
        )
        policy = options.policy_from(
            timeout,
            kill_after,
            on_incident,
            baseline,
            restart=restart,
            page_url=page_url,
            read_group=read_group,
        )
        out = (out or _DEFAULT_OUT).expanduser()
        lead(socket.socket(fileno=door), task, own, out, policy, cluster)
    except UserError as error:
        raise UserError(f"{error}; the job goes on unwatched") from None


def slurm_agent(run_id: str) -> None:
    options.become_a_service(outlive_signals=True)
    options.use_every_core()
    from hangwatch.slurm.member import Member

    try:
        member = Member(run_id, options.timeouts_from_environment())
    except UserError as error:  # to try again would not help
        say(str(error))
        return
    member.serve()
    os._exit(0)  # without waiting for a py-spy that is still at work
