"""Builds the environment that brings the probe into a job."""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

import psutil

import hangwatch
from hangwatch.probe.launchers import BELOW_LAUNCHER
from hangwatch.probe.settings import (
    FORWARDED_VARIABLE,
    SECRET_VARIABLE,
    SITE_VARIABLE,
    VARIABLE,
    Settings,
)

_PACKAGE = Path(hangwatch.__file__).resolve().parent
SITE = str(_PACKAGE / "probe" / "site")
EXACT_EXEC = _PACKAGE / "launch" / "exact_exec.sh"


def own_command(*arguments: str) -> list[str]:
    """Returns a folder, then a command that runs this very hangwatch when started from there.

    `-E`, since on other hosts it inherits the job's PYTHONPATH and PYTHONHOME.
    """
    return [str(_PACKAGE.parent), sys.executable, "-E", "-m", "hangwatch", *arguments]


def starter_script() -> str:
    """Returns shell code that starts the host's agent, or does nothing without hangwatch."""
    command = shlex.join([sys.executable, "-E", "-S", "-m", "hangwatch.probe"])
    return f"(cd {shlex.quote(str(_PACKAGE.parent))} && {command}) </dev/null >/dev/null 2>&1"


def unwatched(env: Mapping[str, str]) -> dict[str, str]:
    ours = (VARIABLE, FORWARDED_VARIABLE, SITE_VARIABLE, SECRET_VARIABLE)
    return {name: value for name, value in env.items() if name not in ours}


def as_given(env: Mapping[str, str]) -> dict[str, str]:
    """Takes back what Python sets for itself in the C locale, and an outer run's probe in us."""
    given, added = psutil.Process().environ(), {"LC_CTYPE", BELOW_LAUNCHER}
    restored = {name: value for name, value in env.items() if name not in added}
    return restored | {name: given[name] for name in given.keys() & added}


def with_probe_path(env: Mapping[str, str]) -> dict[str, str]:
    if not env.get("PYTHONPATH"):
        return {**env, "PYTHONPATH": SITE + os.sep}  # the slash tells probe/imports.py so
    return {**env, "PYTHONPATH": SITE + os.pathsep + env["PYTHONPATH"]}


def watched(env: Mapping[str, str], settings: Settings) -> dict[str, str]:
    value = settings.encode()
    return {**with_probe_path(as_given(env)), VARIABLE: value, FORWARDED_VARIABLE: value}
