"""Writes the two scripts that slurm.conf names, and the site's defaults."""

import os
import shlex
import sys
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from hangwatch.errors import UserError
from hangwatch.launch import defaults
from hangwatch.launch.environment import SITE, own_command
from hangwatch.probe.settings import Settings


def install(folder: Path, options: Mapping[str, list[str]]) -> list[str]:
    """Returns the lines for slurm.conf."""
    folder = folder.absolute()
    if any(character.isspace() for character in f"{folder}{SITE}{sys.executable}"):
        raise UserError(f"Slurm cannot take a path with a space; move {folder} or {sys.prefix}")
    agent = Settings("", "", own_command("slurm-agent")).encode().removeprefix("||")
    values = {
        "python": sys.executable,
        "root": own_command()[0],
        "site": SITE,
        "agent": agent,
        "defaults": defaults.pointing_at(folder / "defaults"),
    }
    head = "#!/bin/sh\n# Written by `hangwatch slurm`.\n"
    head += "".join(f"hangwatch_{name}={shlex.quote(value)}\n" for name, value in values.items())
    umask = os.umask(0o022)  # every job's user has to read them
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _replace(folder / "defaults", defaults.encode(options), 0o644)
        for name in ("prolog", "epilog"):
            parts = (files(__package__).joinpath(f"{part}.sh") for part in ("session", name))
            _replace(folder / name, "\n".join([head, *(part.read_text() for part in parts)]), 0o755)
    except OSError as error:
        raise UserError(f"cannot write to {folder} ({error.strerror}); name another") from None
    finally:
        os.umask(umask)
    return [f"TaskProlog={folder / 'prolog'}", f"TaskEpilog={folder / 'epilog'}"]


def _replace(path: Path, text: str, mode: int) -> None:
    """A task may start at any moment, and fails if its prolog is not whole and executable."""
    draft = path.with_name(f".{path.name}.part")
    draft.write_bytes(os.fsencode(text))
    draft.chmod(mode)
    draft.replace(path)
