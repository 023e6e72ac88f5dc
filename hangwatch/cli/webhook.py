import signal
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hangwatch.cli import inject, options
from hangwatch.cli.inject import Choices
from hangwatch.errors import UserError
from hangwatch.rpc.address import DEFAULT_PORT, Address
from hangwatch.terminal import never_wait, say

if TYPE_CHECKING:
    from hangwatch.kubernetes.containers import Settings


def webhook(
    listen: Annotated[str, typer.Option(metavar="[HOST]:PORT", help="Where to serve HTTPS.")],
    tls_cert: Annotated[
        str, typer.Option(metavar="FILE", help="The certificate. It is read again if it changes.")
    ],
    tls_key: Annotated[str, typer.Option(metavar="FILE", help="The certificate's key.")],
    image: inject.Image,
    out_pvc: inject.OutPvc = "",
    ptrace: inject.Ptrace = False,
    port: inject.Port = DEFAULT_PORT,
    metrics_port: inject.MetricsPort = None,
    secret: inject.Secret = "",
    notify_secret: inject.NotifySecret = "",
    history_secret: inject.HistorySecret = "",
    timeout: options.Timeout = "auto",
    kill_after: options.KillAfter = None,
    kill: options.Kill = "job",
    restart: options.Restart = "0",
    on_incident: options.OnIncident = "",
    nccl_trace: options.NcclTrace = False,
    own: options.Own = None,
    page_url: options.PageUrl = "",
    read_group: options.ReadGroup = "",
    notify: inject.Notify = None,
    history: inject.History = "",
) -> None:
    """Add hangwatch to each Kubernetes workload, as an admission webhook at POST /mutate.

    The chart in deploy/chart installs it. A job's annotations override these options.
    """
    from hangwatch.kubernetes.webhook.admission import answer
    from hangwatch.kubernetes.webhook.server import Server

    inject.refuse_urls(notify, history)
    site = Choices(
        image, out_pvc, ptrace, port, metrics_port, secret, notify_secret, history_secret, timeout,
        kill_after, kill, restart, on_incident, nccl_trace, own or [], page_url, read_group,
    )  # fmt: skip
    site.settings()
    address, tls = Address.parse(listen), options.tls_from(tls_cert, tls_key)
    if not tls:
        raise UserError("the API server calls only HTTPS; name files with --tls-cert and --tls-key")
    try:
        server = Server(address, tls, partial(answer, settings_for=partial(settings_for, site)))
    except OSError as error:
        problem = f"cannot listen on {address} ({error.strerror}); choose another --listen"
        raise UserError(problem) from None
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # process 1 would ignore it
    never_wait()
    say(f"admitting workloads at https://{Address(address.host, server.server_address[1])}/mutate")
    with server:
        server.serve_forever()


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise UserError("give true or false")
    return text.lower() == "true"


def _port(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 6 and 0 < int(text) < 1 << 16):
        raise UserError("give a port from 1 to 65535")
    return int(text)


_TEXTS = (
    "timeout", "kill-after", "kill", "restart", "on-incident", "out-pvc", "secret", "notify-secret",
    "history-secret",
)  # fmt: skip
# The options that a job may set. Its image and its privileges are the site's to choose.
_READERS: dict[str, Any] = {
    **dict.fromkeys(_TEXTS, str),
    "own": lambda text: [name.strip() for name in text.split(",")],
    "nccl-trace": _switch,
    "port": _port,
    "metrics-port": _port,
}


def settings_for(site: Choices, annotations: Mapping[str, str]) -> "tuple[Settings, list[str]]":
    """Returns the site's settings with a job's own, and a warning for each that is wrong."""
    choices, warnings = site, []
    for name, text in annotations.items():
        try:
            if name not in _READERS:
                raise UserError(f"there is no such option; choose from {', '.join(_READERS)}")
            chosen = replace(choices, **{name.replace("-", "_"): _READERS[name](text.strip())})
            chosen.settings()
            choices = chosen
        except UserError as error:
            warnings.append(f"hangwatch/{name} is ignored, and the job only observed: {error}")
    if warnings:  # the annotation may have been meant to keep the job from being ended
        choices = replace(choices, kill_after=None, restart="0")
    settings, defaults = choices.settings(), {}
    for option in settings.run_options:
        name = option.removeprefix("--").partition("=")[0]
        if name in _READERS and name not in annotations:
            defaults[option] = f"HANGWATCH_{name.upper().replace('-', '_')}"
    return replace(settings, defaults=defaults), warnings
