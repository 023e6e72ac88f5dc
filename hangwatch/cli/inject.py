import sys
from pathlib import Path
from typing import Annotated

import typer

from hangwatch import __version__
from hangwatch.cli import options
from hangwatch.errors import UserError
from hangwatch.rpc.address import DEFAULT_PORT
from hangwatch.terminal import say

_IMAGE = f"hangwatch:{__version__}"


def inject(
    manifest: Annotated[str, typer.Argument(metavar="MPIJOB.yaml", help="- is standard input.")],
    image: Annotated[
        str, typer.Option(envvar="HANGWATCH_IMAGE", help="The image built from deploy/Dockerfile.")
    ] = _IMAGE,
    out_pvc: Annotated[
        str,
        typer.Option(
            envvar="HANGWATCH_OUT_PVC", metavar="CLAIM", help="Keep bundles on this claim."
        ),
    ] = "",
    ptrace: Annotated[
        bool, typer.Option("--ptrace", help="Add SYS_PTRACE, for nodes that refuse py-spy without.")
    ] = False,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The coordinator's.")] = DEFAULT_PORT,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve Prometheus metrics on the launcher.")
    ] = None,
    timeout: options.Timeout = "auto",
    kill_after: options.KillAfter = "never",
    on_incident: options.OnIncident = "",
) -> None:
    """Print a Kubeflow MPIJob with hangwatch added."""
    from hangwatch.kubernetes import mpijob
    from hangwatch.kubernetes.containers import Settings
    from hangwatch.kubernetes.manifest import decode

    policy = options.policy_from(timeout, kill_after, on_incident, None)
    given = {
        f"--timeout={timeout}": policy.timeout is not None,
        f"--kill-after={kill_after}": policy.kill_after is not None,
        f"--on-incident={on_incident}": bool(on_incident),
    }
    run_options = [option for option, is_given in given.items() if is_given]
    settings = Settings(image, port, metrics_port, out_pvc, ptrace, run_options)
    name = "standard input" if manifest == "-" else manifest
    try:
        data = sys.stdin.buffer.read() if manifest == "-" else Path(manifest).read_bytes()
        result = mpijob.inject(decode(data), settings)
    except OSError as error:
        raise UserError(f"cannot read {name}: {error.strerror}") from None
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    sys.stdout.buffer.write(result.text.encode())
    for note in result.notes:
        say(note)
    if image == _IMAGE:
        say(f"the nodes must have {image}; build deploy/Dockerfile, and name it with --image")
