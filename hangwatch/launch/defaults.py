"""Hands a site's or an outer run's options to a `hangwatch run` inside it, as its defaults.

The innermost run does the watching, since it has its owner's options. With these defaults it also
does what the others were asked to. The variable holds a query string. Options that may hold a
secret are in a file that it names.
"""

import os
import stat
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import parse_qs, urlencode

from hangwatch.bundle.folder import PLAN
from hangwatch.coordinator import control
from hangwatch.coordinator.outputs.destinations import Destinations
from hangwatch.model.plan import Policy

VARIABLE = "HANGWATCH_DEFAULTS"
_FILE, _OUTER = "file", "outer"
_HEADING = "hangwatch=defaults&"
_MOST_BYTES = 1 << 20


def encode(options: Mapping[str, list[str]]) -> str:
    return _HEADING + _query(options)


def pointing_at(file: Path) -> str:
    return _query({_FILE: [str(file)]})


def _query(options: Mapping[str, list[str]]) -> str:
    given = {name: list(filter(None, values)) for name, values in options.items()}
    return urlencode(given, doseq=True, safe="/", errors="surrogateescape")


def _parsed(query: str) -> dict[str, list[str]]:
    return parse_qs(query, errors="surrogateescape")


def offer(
    folder: Path, policy: Policy, destinations: Destinations, held: ExitStack
) -> dict[str, str]:
    """Returns the variable for the job of the run in `folder`."""
    options: dict[str, list[str]] = {
        _OUTER: [str(folder)],
        "out": [str(folder.parent)],
        "timeout": [f"{policy.timeout:f}s" if policy.timeout else ""],
        "kill_after": ["" if policy.kill_after is None else f"{policy.kill_after:f}s"],
        "kill": [policy.kill],
        "page_url": [policy.page_url],
        "read_group": ["" if policy.read_group is None else str(policy.read_group)],
    }
    if policy.on_incident or destinations.urls:
        private = {
            "on_incident": [policy.on_incident],
            "notify": list(destinations.notify),
            "history": [destinations.history],
        }
        with suppress(OSError):
            memory = os.memfd_create("hangwatch-defaults")
            held.callback(os.close, memory)
            os.write(memory, encode(private).encode())
            options[_FILE] = [f"/proc/{os.getpid()}/fd/{memory}"]
    return {VARIABLE: _query(options)}


def inherited() -> dict[str, str | list[str]]:
    """Returns the defaults by the names of `run`'s parameters."""
    found = _parsed(os.environ.get(VARIABLE, ""))
    if not all(_is_live(Path(outer)) for outer in found.pop(_OUTER, ())):
        return {}  # as in a job that a watched one has submitted
    for path in found.pop(_FILE, ()):
        found |= _parsed(_read(path))
    return {name: values if name == "notify" else values[0] for name, values in found.items()}


def tell_outer_run() -> None:
    for folder in _parsed(os.environ.get(VARIABLE, "")).get(_OUTER, ()):
        with suppress(OSError):
            Path(folder, control.INNER_RUN_FILE).touch()


def _is_live(folder: Path) -> bool:
    """A folder that this host does not share says nothing against that."""
    return os.path.exists(folder / PLAN) or not os.path.exists(folder)


def _read(path: str) -> str:
    """Returns nothing on another host, where that path may be any process's descriptor."""
    with suppress(OSError):
        found = os.stat(path)
        if stat.S_ISREG(found.st_mode) and found.st_uid in (0, os.geteuid()):
            with open(path, errors="replace") as file:
                heading, text = file.read(len(_HEADING)), file.read(_MOST_BYTES)
            return text.strip() if heading == _HEADING else ""
    return ""
