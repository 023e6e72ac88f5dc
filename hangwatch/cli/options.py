"""Options that several commands share."""

import os
import signal
from pathlib import Path
from typing import Annotated

import typer

from hangwatch.durations import parse_duration
from hangwatch.errors import UserError
from hangwatch.model.plan import Policy
from hangwatch.rpc.address import Address
from hangwatch.rpc.secret import read_file

Out = Annotated[
    Path,
    typer.Option(
        envvar="HANGWATCH_OUT", metavar="DIR", help="Where runs are kept, each in a folder."
    ),
]
Timeout = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_TIMEOUT",
        metavar="auto|DURATION",
        help="How long a rank may record nothing, busy or not. auto learns from the job.",
    ),
]
KillAfter = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_KILL_AFTER",
        metavar="never|DURATION",
        help="End the job this long after a hang is reported and its bundle is safe.",
    ),
]
OnIncident = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_ON_INCIDENT",
        metavar="COMMAND",
        help="Run when an incident opens and when it resolves, with its JSON on stdin.",
    ),
]
Baseline = Annotated[
    Path | None,
    typer.Option(
        envvar="HANGWATCH_BASELINE", metavar="PATH", help="An earlier run to compare speed with."
    ),
]
JobId = Annotated[
    str, typer.Option(envvar="HANGWATCH_JOB_ID", metavar="ID", help="The job's name in reports.")
]

Coordinator = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_COORDINATOR",
        metavar="HOST:PORT",
        help="Where the job's coordinator is. A `run` on that host starts it.",
    ),
]
Listen = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_LISTEN",
        metavar="[HOST]:PORT",
        help="Where the coordinator listens for other hosts. :0 is any port of every interface.",
    ),
]
SecretFile = Annotated[
    Path | None,
    typer.Option(
        envvar="HANGWATCH_SECRET_FILE", metavar="FILE", help="A secret that every host has."
    ),
]
TlsCert = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_TLS_CERT", metavar="FILE", help="The coordinator's certificate."
    ),
]
TlsKey = Annotated[
    str, typer.Option(envvar="HANGWATCH_TLS_KEY", metavar="FILE", help="The certificate's key.")
]
TlsCa = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_TLS_CA", metavar="FILE", help="Whom agents trust for that certificate."
    ),
]
Logs = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_LOGS",
        metavar="DIR",
        help="Where ranks keep flight logs for agents that run alone, such as sidecars.",
    ),
]
Metrics = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_METRICS", metavar="[HOST]:PORT", help="Serve Prometheus metrics here."
    ),
]
VerdictFile = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_VERDICT_FILE",
        metavar="FILE",
        help="Keep the latest verdict in this file.",
    ),
]


def address_from(text: str) -> Address | None:
    return Address.parse(text) if text else None


def path_from(text: str) -> str:
    """Agents and the coordinator work in another folder."""
    return text and os.path.abspath(text)


def tls_from(certificate: str, key: str) -> tuple[str, str] | None:
    if not certificate and not key:
        return None
    import ssl

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password=str)
    except OSError as error:
        raise UserError(
            "--tls-cert and --tls-key must name a PEM certificate and its unencrypted key "
            f"({error.strerror})"
        ) from None
    return path_from(certificate), path_from(key)


def authority_from(path: str) -> bytes:
    authority = read_file(path, "TLS authority") if path else b""
    if path and b"BEGIN CERTIFICATE" not in authority:
        raise UserError(f"--tls-ca: {path} holds no PEM certificate")
    return authority


def _duration(option: str, text: str, word_for_none: str) -> float | None:
    try:
        return None if text.strip().lower() == word_for_none else parse_duration(text)
    except ValueError as error:
        raise UserError(f"{option}: {error}") from None


def policy_from(timeout: str, kill_after: str, on_incident: str, baseline: Path | None) -> Policy:
    seconds = _duration("--timeout", timeout, "auto")
    if seconds is not None and seconds < 1:
        raise UserError("--timeout: less than 1s would call every step a hang; give more, or auto")
    earlier = ""
    if baseline is not None:
        from hangwatch.bundle.baseline import locate_baseline

        earlier = str(locate_baseline(baseline))
    return Policy(seconds, _duration("--kill-after", kill_after, "never"), on_incident, earlier)


def become_a_service(outlive_signals: bool) -> None:
    """Call this before importing gRPC. Slurm signals us too, just when there is work to finish."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    if outlive_signals:
        for number in (
            signal.SIGTERM,
            signal.SIGINT,
            signal.SIGHUP,
            signal.SIGUSR1,
            signal.SIGUSR2,
        ):
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
