"""The environment that brings the probe into a job."""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

import hangwatch
from hangwatch.probe.settings import FORWARDED_VARIABLE, SECRET_VARIABLE, VARIABLE, Settings

_PACKAGE = Path(hangwatch.__file__).resolve().parent
SITE = str(_PACKAGE / "probe" / "site")


def own_command(*arguments: str) -> list[str]:
    """A folder, then a command that runs this very hangwatch when it is started from there.

    `-E`, since on other hosts it inherits the job's PYTHONPATH and PYTHONHOME.
    """
    return [str(_PACKAGE.parent), sys.executable, "-E", "-m", "hangwatch", *arguments]


def starter_script() -> str:
    """Shell code that starts the host's agent. It does nothing where hangwatch is missing."""
    command = shlex.join([sys.executable, "-E", "-S", "-m", "hangwatch.probe"])
    return f"(cd {shlex.quote(str(_PACKAGE.parent))} && {command}) </dev/null >/dev/null 2>&1"


def unwatched(env: Mapping[str, str]) -> dict[str, str]:
    ours = (VARIABLE, FORWARDED_VARIABLE, SECRET_VARIABLE)
    return {name: value for name, value in env.items() if name not in ours}


def watched(env: Mapping[str, str], settings: Settings) -> dict[str, str]:
    path = os.pathsep.join(filter(None, (SITE, env.get("PYTHONPATH"))))
    value = settings.encode()
    return {**env, "PYTHONPATH": path, VARIABLE: value, FORWARDED_VARIABLE: value}
