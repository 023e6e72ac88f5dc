"""Trials, in shell code, of whether the probe would arrive where a launcher puts its ranks.

They are in shell since they matter most where hangwatch cannot start, as in a container.
"""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from hangwatch.doctor.check import Check
from hangwatch.launch.environment import SITE, own_command, with_probe_path

# Programs that stand between a launcher and its ranks.
RUNTIMES = (
    "apptainer", "bwrap", "ch-run", "docker", "enroot", "podman", "podman-hpc", "sarus", "shifter",
    "singularity", "unshare",
)  # fmt: skip
# It travels as the probe's variable does, and turns nothing on.
_VARIABLE = "HANGWATCH_DOCTOR"
_SYSTEM_PREFIXES = ("/", "/usr", "/usr/local")  # to mount one would hide the image's own

Trial = tuple[str, Check]  # a command, and what to say if it fails


def marked(env: Mapping[str, str]) -> dict[str, str]:
    return {**with_probe_path(env), _VARIABLE: "1", f"OMPI_{_VARIABLE}": "1"}


def _folders() -> list[str]:
    """Returns the fewest folders that hold hangwatch, its packages and its Python."""
    needed = {own_command()[0], sys.prefix, sys.base_prefix}.difference(_SYSTEM_PREFIXES)
    return sorted(path for path in needed if needed.isdisjoint(map(str, Path(path).parents)))


def path_trials() -> list[Trial]:
    folders = _folders()
    mounts = ",".join(f"{folder}:{folder}:ro" for folder in folders)
    remedy = (
        "install it at that path on every host or, for a container, mount it. "
        f"pyxis: {shlex.quote(f'--container-mounts={mounts}')}; "
        f"Apptainer: --bind {shlex.quote(mounts)}"
    )
    if sys.base_prefix in _SYSTEM_PREFIXES:
        remedy += f". The image must have {os.path.realpath(sys.executable)} itself"
    return [
        (
            f"test -e {shlex.quote(path)}",
            Check("FAIL", "installation", f"ranks cannot see {what}, {path}; {remedy}"),
        )
        for what, path in (("the probe", SITE), ("the agent's Python", sys.executable))
    ]


def variable_trials() -> list[Trial]:
    dropped = (
        "the launcher does not pass on hangwatch's variables; leave out srun's --export or "
        "Apptainer's --cleanenv, or give Docker -e HANGWATCH_PROBE -e PYTHONPATH"
    )
    replaced = (
        f"ranks get a PYTHONPATH without the probe; add {SITE} to it (pyxis: "
        "--container-env=PYTHONPATH), unless hangwatch is installed in the job's own Python"
    )
    has_site = f'case ":$PYTHONPATH:" in *:{shlex.quote(SITE)}[/:]*) ;; *) false ;; esac'
    return [
        (f'test -n "${_VARIABLE}$OMPI_{_VARIABLE}"', Check("FAIL", "variables", dropped)),
        (has_site, Check("FAIL", "variables", replaced)),
    ]
