import re
import sys
from typing import Annotated, Any

import typer

from hangwatch import __version__
from hangwatch.cli import options
from hangwatch.errors import UserError
from hangwatch.os_text import as_text
from hangwatch.rpc.address import DEFAULT_PORT
from hangwatch.terminal import say

_IMAGE = f"hangwatch:{__version__}"
_MOST_BYTES = 32 << 20  # twenty of the largest objects that Kubernetes stores
_SECRET_KEY = re.compile(r"([a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?)(?:/([\w.-]+))?", re.ASCII)


def _secret_option(variable: str, meaning: str) -> Any:
    return typer.Option(envvar=variable, metavar="NAME[/KEY]", help=meaning)


def inject(
    manifest: Annotated[str, typer.Argument(metavar="FILE", help="- is standard input.")],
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
        int | None, typer.Option(min=1, max=65535, help="Serve Prometheus metrics on this port.")
    ] = None,
    secret: Annotated[
        str, _secret_option("HANGWATCH_KEY_SECRET", "A Secret with the pods' key, under `key`.")
    ] = "",
    notify_secret: Annotated[
        str, _secret_option("HANGWATCH_NOTIFY_SECRET", "A Secret with --notify's URL, under `url`.")
    ] = "",
    history_secret: Annotated[
        str,
        _secret_option("HANGWATCH_HISTORY_SECRET", "A Secret with --history's URL, under `url`."),
    ] = "",
    timeout: options.Timeout = "auto",
    kill_after: options.KillAfter = None,
    kill: options.Kill = "job",
    restart: options.Restart = "0",
    on_incident: options.OnIncident = "",
    nccl_trace: options.NcclTrace = False,
    own: options.Own = None,
    notify: Annotated[list[str] | None, typer.Option(hidden=True)] = None,
    history: Annotated[str, typer.Option(hidden=True)] = "",
) -> None:
    """Print a Kubernetes manifest with hangwatch added.

    It takes MPIJob, PyTorchJob, JobSet, an indexed Job, TrainingRuntime and ClusterTrainingRuntime.
    """
    from hangwatch.kubernetes.containers import Settings
    from hangwatch.kubernetes.inject import inject as add_hangwatch
    from hangwatch.kubernetes.manifest import decode

    if option := "notify" if notify else "history" if history else "":
        raise UserError(
            f"--{option}: a manifest is no place for a URL that is secret. Store it with `kubectl "
            f"create secret generic NAME --from-literal=url=URL`, and give --{option}-secret NAME"
        )
    texts = [("image", image), ("out-pvc", out_pvc), ("on-incident", on_incident)]
    for option, value in (*texts, *(("own", name) for name in own or ())):
        if as_text(value) != value:
            raise UserError(f"--{option}: {value} is not UTF-8, as a manifest must be; retype it")
    for name in own or ():
        options.own_from([name])
        if "/" in name and not name.startswith("/"):
            raise UserError(f"--own: give {name} by its absolute path in the training image")
    policy = options.policy_from(timeout, kill_after, on_incident, None, kill=kill, restart=restart)
    given = {
        f"--timeout={timeout}": policy.timeout is not None,
        f"--kill-after={kill_after}": kill_after is not None,
        f"--kill={policy.kill}": policy.kill != "job",
        f"--restart={policy.restart}": bool(policy.restart),
        f"--on-incident={on_incident}": bool(on_incident),
        "--nccl-trace": nccl_trace,
        **{f"--own={name}": True for name in own or ()},
    }
    run_options = [option for option, is_given in given.items() if is_given]
    secrets = {"notify": notify_secret, "history": history_secret}
    settings = Settings(
        image, port, metrics_port, out_pvc, ptrace, run_options,
        ends_hangs=policy.kill_after is not None and policy.kill == "job",
        secret=_secret_key("--secret", secret, "key") if secret else None,
        secret_variables={
            f"HANGWATCH_{name.upper()}": _secret_key(f"--{name}-secret", text, "url")
            for name, text in secrets.items()
            if text
        },
    )  # fmt: skip
    name = "standard input" if manifest == "-" else manifest
    try:
        with open(0 if manifest == "-" else manifest, "rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise UserError(f"it has over {_MOST_BYTES >> 20} MB; give only the job's manifest")
        result = add_hangwatch(decode(data), settings)
    except OSError as error:
        raise UserError(f"cannot read {name}: {error.strerror}") from None
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    sys.stdout.buffer.write(result.text.encode())
    for note in result.notes:
        say(note)
    if image == _IMAGE:
        say(f"the nodes must have {image}; build deploy/Dockerfile, and name it with --image")


def _secret_key(option: str, text: str, default_key: str) -> tuple[str, str]:
    if not (found := _SECRET_KEY.fullmatch(text.strip())):  # it may be the secret itself
        raise UserError(f"{option}: give a Secret's name, as NAME or NAME/KEY, and not its value")
    return found[1], found[2] or default_key
