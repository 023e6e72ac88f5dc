"""Options that several commands share."""

import grp
import os
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import msgspec
import typer

from hangwatch.coordinator.outputs.destinations import (
    HISTORY_VARIABLE,
    NOTIFY_VARIABLE,
    Destinations,
)
from hangwatch.durations import parse_duration
from hangwatch.errors import UserError
from hangwatch.model.plan import Kill as KillTarget
from hangwatch.model.plan import Policy
from hangwatch.model.timeouts import Timeouts
from hangwatch.os_text import as_text
from hangwatch.rpc.address import Address
from hangwatch.rpc.secret import read_file
from hangwatch.terminal import say

if TYPE_CHECKING:
    from hangwatch.model.run import Findings

TIMEOUTS_VARIABLE = "HANGWATCH_TEST_LIMITS"
_KILL_AFTER_WITH_RESTART = "30s"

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
    str | None,
    typer.Option(
        envvar="HANGWATCH_KILL_AFTER",
        metavar="never|DURATION",
        help="End the job this long after a hang is reported and its bundle is safe. "
        f"By default never, or {_KILL_AFTER_WITH_RESTART} with --restart.",
    ),
]
Kill = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_KILL",
        metavar="job|ranks",
        help="What --kill-after ends. With ranks, a launcher that restarts them carries on.",
    ),
]
Restart = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_RESTART",
        metavar="N",
        help="Start the command again, at most N times, after it fails or a hang is ended.",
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
Notify = Annotated[
    list[str] | None,
    typer.Option(
        envvar=NOTIFY_VARIABLE,
        metavar="URL",
        help="Tell this webhook or chat when an incident opens and resolves. May be repeated.",
    ),
]
PageUrl = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_PAGE_URL",
        metavar="URL",
        help="Where `hangwatch serve` shows this run. Messages then link to it.",
    ),
]
ReadGroup = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_READ_GROUP",
        metavar="GROUP",
        help="Let this group read the run's reports. By default only you can.",
    ),
]
History = Annotated[
    str,
    typer.Option(
        envvar=HISTORY_VARIABLE,
        metavar="URL",
        help="Also record the run in sqlite:///FILE or postgresql://... (extra: history)",
    ),
]
ReportFormat = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_FORMAT", metavar="F", help="text, json, markdown, html or folded."
    ),
]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Instead of stdout.")
]
Baseline = Annotated[
    Path | None,
    typer.Option(
        envvar="HANGWATCH_BASELINE", metavar="PATH", help="An earlier run to compare speed with."
    ),
]
Own = Annotated[
    list[str] | None,
    typer.Option(
        envvar="HANGWATCH_OWN",
        metavar="NAME",
        help="Count this installed package, or this folder, as your code. May be repeated.",
    ),
]
NcclTrace = Annotated[
    bool,
    typer.Option(
        "--nccl-trace",
        envvar="HANGWATCH_NCCL_TRACE",
        help="Load a plugin into NCCL, to tell a stuck GPU from a broken link.",
    ),
]
JobId = Annotated[
    str,
    typer.Option(
        envvar="HANGWATCH_JOB_ID", metavar="ID", help="The job's name in reports.", parser=as_text
    ),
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
        envvar="HANGWATCH_METRICS",
        metavar="[HOST]:PORT",
        help="Serve Prometheus metrics and /healthz here.",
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
    """Makes a path absolute, since agents and the coordinator work in another folder."""
    return text and os.path.abspath(text)


def own_from(given: list[str] | None) -> tuple[str, ...]:
    """Returns packages by the names of their imports, and folders by their absolute paths."""
    found: list[str] = []
    for word in given or ():
        for name in [word] if os.path.isdir(word) else map(str.strip, word.split(",")):
            path, package = os.path.expanduser(name), name.replace("-", "_")
            is_package = all(part.isidentifier() for part in package.split("."))
            found += [package] * is_package
            if os.path.isdir(path) or os.path.isabs(path):  # which only the ranks may have
                found += os.path.abspath(path), os.path.realpath(path)
            elif name and not is_package:
                raise UserError(
                    f"--own: {name} is no folder here, and no package's name; give the name that "
                    "you import, or a folder's absolute path"
                )
    return tuple(dict.fromkeys(found))


def destinations_from(notify: list[str] | None, history: str) -> Destinations:
    """Checks the URLs, and takes them out of the environment that the job and hooks will get."""
    for name in (NOTIFY_VARIABLE, HISTORY_VARIABLE):
        os.environ.pop(name, None)
    return _checked_destinations(notify, history)


def _checked_destinations(notify: list[str] | None, history: str) -> Destinations:
    if history.strip():
        from hangwatch.history.database.url import checked

        history = checked(history, "--history")
    urls = dict.fromkeys(filter(None, map(str.strip, notify or ())))
    found = Destinations(tuple(urls), history.strip())
    for url, name in found.named():
        from hangwatch.coordinator.outputs.notify.senders import sender_for

        sender_for(url, name)
    return found


def report_format(name: str) -> "Callable[[Findings], str]":
    from hangwatch.report.formats import FORMATS

    if name not in FORMATS:
        raise UserError(f"--format: there is no {name!r}; choose from {', '.join(FORMATS)}")
    return FORMATS[name]


def write_report(
    findings: "Findings", render: "Callable[[Findings], str]", output: Path | None, no_stacks: str
) -> None:
    """Says what was left out, and `no_stacks` if the report is empty, as only a folded one is."""
    for problem in findings.problems:
        say(f"left out: {problem}")
    text = render(findings)
    if not text:
        say(no_stacks)
    write_output(text, output)


def write_output(text: str, output: Path | None) -> None:
    data = text.encode(errors="replace")
    if output is None:
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
        return
    if output.suffix == ".zip":
        raise UserError(f"-o {output} would overwrite or pass for a bundle; choose another name")
    try:
        output.touch(mode=0o600)
        output.write_bytes(data)
    except OSError as error:
        raise UserError(
            f"cannot write {output} ({error.strerror}); choose another with -o"
        ) from None


def tls_from(certificate: str, key: str) -> tuple[str, str] | None:
    if not certificate and not key:
        return None
    import ssl

    for path in (certificate, key):
        if os.path.exists(path):  # OpenSSL would read an endless one for ever
            read_file(path, "certificate or key")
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


def _restarts(text: str) -> int:
    if not re.fullmatch(r"\s*\+?[0-9]{1,6}\s*", text):
        raise UserError(f"--restart: {text!r} is no count; give a whole number from 0 to 999999")
    return int(text)


def _kill_target(text: str) -> KillTarget:
    targets: tuple[KillTarget, ...] = get_args(KillTarget)
    for target in targets:
        if text.strip().lower() == target:
            return target
    raise UserError(f"--kill takes job or ranks, not {text!r}; for the delay, see --kill-after")


def _page_url(text: str) -> str:
    """Leaves out the query, since the link that `serve` prints has its secret there."""
    url = re.split("[?#]", text.strip())[0].rstrip("/")
    if url and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w.~%/-]*)?", url, re.ASCII | re.I):
        raise UserError("--page-url: give the address of `hangwatch serve`, as http://HOST:PORT")
    return url


def _group(text: str) -> int | None:
    name = text.strip()
    if not name:
        return None
    if name.isdecimal():
        return int(name)
    try:
        return grp.getgrnam(name).gr_gid
    except KeyError:
        raise UserError(f"--read-group: there is no group {name!r}; give its name or id") from None


def policy_from(
    timeout: str,
    kill_after: str | None,
    on_incident: str,
    baseline: Path | None,
    *,
    kill: str = "job",
    restart: str = "0",
    page_url: str = "",
    read_group: str = "",
) -> Policy:
    restarts = _restarts(restart)
    if kill_after is None:
        kill_after = _KILL_AFTER_WITH_RESTART if restarts else "never"
    seconds = _duration("--timeout", timeout, "auto")
    if seconds is not None and seconds < 1:
        raise UserError("--timeout: less than 1s would call every step a hang; give more, or auto")
    earlier = ""
    if baseline is not None:
        from hangwatch.bundle.baseline import locate_baseline

        earlier = str(locate_baseline(baseline))
    delay = _duration("--kill-after", kill_after, "never")
    return Policy(
        timeout=seconds,
        kill_after=delay,
        on_incident=on_incident,
        baseline=earlier,
        kill=_kill_target(kill),
        restart=restarts,
        timeouts=timeouts_from_environment(),
        page_url=_page_url(page_url),
        read_group=_group(read_group),
    )


def usable_defaults() -> dict[str, Any]:
    """Returns those of a site or an outer run, less any that would keep the job from starting."""
    from hangwatch.launch import defaults

    checks: dict[str, Callable[[Any], object]] = {
        "out": _writable,
        "notify": lambda urls: _checked_destinations(urls, ""),
        "history": lambda url: _checked_destinations(None, url),
        "read_group": _group,
    }
    found = defaults.inherited()
    for name in sorted(found.keys() & checks.keys()):
        try:
            checks[name](found[name])
        except UserError as error:
            say(f"going on without a default of the site or the outer run: {error}")
            del found[name]
    return found


def _writable(out: str) -> None:
    nearest = next(path for path in (Path(out), *Path(out).parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UserError(f"cannot write to {out}")


def timeouts_from_environment() -> Timeouts:
    """Reads the table by which tests of real jobs shorten their waits. Users have `--timeout`."""
    try:
        return msgspec.json.decode(os.environ.get(TIMEOUTS_VARIABLE) or "{}", type=Timeouts)
    except msgspec.DecodeError as error:
        raise UserError(
            f"{TIMEOUTS_VARIABLE} is for hangwatch's tests; unset it ({error})"
        ) from None


def become_a_service(outlive_signals: bool) -> None:
    """Silences gRPC, unblocks signals and, if asked, outlives those that would end the process.

    Call this before importing gRPC. Slurm signals us too, just when there is work to finish.
    """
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


def use_every_core() -> None:
    """A rank or a task may have started us, and we would share the one core that it is bound to."""
    with suppress(OSError):
        os.sched_setaffinity(0, range(os.cpu_count() or 1))
