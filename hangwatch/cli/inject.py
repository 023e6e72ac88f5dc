import re
import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hangwatch import __version__
from hangwatch.cli import options
from hangwatch.errors import UserError
from hangwatch.os_text import as_text
from hangwatch.rpc.address import DEFAULT_PORT
from hangwatch.terminal import say

if TYPE_CHECKING:
    from hangwatch.kubernetes.containers import Settings

_IMAGE = f"hangwatch:{__version__}"
_MOST_BYTES = 32 << 20  # twenty of the largest objects that Kubernetes stores
_LONGEST_WORD = 20_000  # Linux takes 128 kB, and a character may have four bytes
_NAME = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?(?:\.[a-z0-9](?:[a-z0-9-]*[a-z0-9])?)*"
_OBJECT_NAME = rf"(?![^/]{{254}}){_NAME}"
_SECRET_KEY = re.compile(rf"({_OBJECT_NAME})(?:/((?!\.\.|\.$)[\w.-]{{1,253}}))?", re.ASCII)


def _secret_option(variable: str, meaning: str) -> Any:
    return typer.Option(envvar=variable, metavar="NAME[/KEY]", help=meaning)


Image = Annotated[
    str, typer.Option(envvar="HANGWATCH_IMAGE", help="The image built from deploy/Dockerfile.")
]
OutPvc = Annotated[
    str,
    typer.Option(envvar="HANGWATCH_OUT_PVC", metavar="CLAIM", help="Keep bundles on this claim."),
]
Ptrace = Annotated[
    bool, typer.Option("--ptrace", help="Add SYS_PTRACE, for nodes that refuse py-spy without.")
]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The coordinator's.")]
MetricsPort = Annotated[
    int | None, typer.Option(min=1, max=65535, help="Serve Prometheus metrics on this port.")
]
Secret = Annotated[
    str, _secret_option("HANGWATCH_KEY_SECRET", "A Secret with the pods' key, under `key`.")
]
NotifySecret = Annotated[
    str, _secret_option("HANGWATCH_NOTIFY_SECRET", "A Secret with --notify's URL, under `url`.")
]
HistorySecret = Annotated[
    str, _secret_option("HANGWATCH_HISTORY_SECRET", "A Secret with --history's URL, under `url`.")
]
Notify = Annotated[list[str] | None, typer.Option(hidden=True)]
History = Annotated[str, typer.Option(hidden=True)]


@dataclass(frozen=True)
class Choices:
    """The options of `inject` and `webhook`, as they were typed."""

    image: str
    out_pvc: str = ""
    ptrace: bool = False
    port: int = DEFAULT_PORT
    metrics_port: int | None = None
    secret: str = ""
    notify_secret: str = ""
    history_secret: str = ""
    timeout: str = "auto"
    kill_after: str | None = None
    kill: str = "job"
    restart: str = "0"
    on_incident: str = ""
    nccl_trace: bool = False
    own: list[str] = field(default_factory=list)
    page_url: str = ""
    read_group: str = ""

    def settings(self) -> "Settings":
        """Raises UserError if a choice is wrong."""
        from hangwatch.kubernetes.containers import Settings

        self._check_texts()
        policy = options.policy_from(
            self.timeout, self.kill_after, self.on_incident, None,
            kill=self.kill, restart=self.restart, page_url=self.page_url,
        )  # fmt: skip
        given = {
            f"--timeout={self.timeout}": policy.timeout is not None,
            f"--kill-after={self.kill_after}": self.kill_after is not None,
            f"--kill={policy.kill}": policy.kill != "job",
            f"--restart={policy.restart}": bool(policy.restart),
            f"--on-incident={self.on_incident}": bool(self.on_incident),
            "--nccl-trace": self.nccl_trace,
            **{f"--own={name}": True for name in self.own},
            f"--page-url={policy.page_url}": bool(policy.page_url),
            f"--read-group={self.read_group}": bool(self.read_group),
        }
        run_options = [option for option, is_given in given.items() if is_given]
        secrets = {"notify": self.notify_secret, "history": self.history_secret}
        return Settings(
            self.image, self.port, self.metrics_port, self.out_pvc, self.ptrace, run_options,
            ends_hangs=policy.kill_after is not None and policy.kill == "job",
            secret=_secret_key("--secret", self.secret, "key") if self.secret else None,
            secret_variables={
                f"HANGWATCH_{name.upper()}": _secret_key(f"--{name}-secret", text, "url")
                for name, text in secrets.items()
                if text
            },
        )  # fmt: skip

    def _check_texts(self) -> None:
        texts = [
            ("image", self.image),
            ("out-pvc", self.out_pvc),
            ("on-incident", self.on_incident),
        ]
        for option, value in (*texts, *(("own", name) for name in self.own)):
            if as_text(value) != value:
                problem = f"{value} is not UTF-8, as a manifest must be; retype it"
                raise UserError(f"--{option}: {problem}")
            if "\0" in value or len(value) > _LONGEST_WORD:
                raise UserError(f"--{option}: no command line can hold this; put it in a script")
        if self.out_pvc and not re.fullmatch(_OBJECT_NAME, self.out_pvc):
            raise UserError(f"--out-pvc: {self.out_pvc!r} is no claim's name; see kubectl get pvc")
        if self.read_group and not re.fullmatch("[0-9]{1,9}", self.read_group):
            raise UserError("--read-group: images differ in their groups' names; give its id")
        for name in self.own:
            options.own_from([name])
            if "/" in name and not name.startswith("/"):
                raise UserError(f"--own: give {name} by its absolute path in the training image")


def refuse_urls(notify: list[str] | None, history: str) -> None:
    if option := "notify" if notify else "history" if history else "":
        raise UserError(
            f"--{option}: a manifest is no place for a URL that is secret. Store it with `kubectl "
            f"create secret generic NAME --from-literal=url=URL`, and give --{option}-secret NAME"
        )


def inject(
    manifest: Annotated[str, typer.Argument(metavar="FILE", help="- is standard input.")],
    image: Image = _IMAGE,
    out_pvc: OutPvc = "",
    ptrace: Ptrace = False,
    port: Port = DEFAULT_PORT,
    metrics_port: MetricsPort = None,
    secret: Secret = "",
    notify_secret: NotifySecret = "",
    history_secret: HistorySecret = "",
    timeout: options.Timeout = "auto",
    kill_after: options.KillAfter = None,
    kill: options.Kill = "job",
    restart: options.Restart = "0",
    on_incident: options.OnIncident = "",
    nccl_trace: options.NcclTrace = False,
    own: options.Own = None,
    page_url: options.PageUrl = "",
    read_group: options.ReadGroup = "",
    notify: Notify = None,
    history: History = "",
) -> None:
    """Print a Kubernetes manifest with hangwatch added.

    It takes Pod, Job, JobSet, PyTorchJob, MPIJob, RayJob, Volcano's Job, LeaderWorkerSet,
    TrainingRuntime and ClusterTrainingRuntime.
    """
    from hangwatch.kubernetes.inject import inject as add_hangwatch
    from hangwatch.kubernetes.manifest import decode

    refuse_urls(notify, history)
    settings = Choices(
        image, out_pvc, ptrace, port, metrics_port, secret, notify_secret, history_secret, timeout,
        kill_after, kill, restart, on_incident, nccl_trace, own or [], page_url, read_group,
    ).settings()  # fmt: skip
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
