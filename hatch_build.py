"""Compiles the probe's C into the wheel. What cannot be compiled, the wheel goes without."""

import os
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NATIVE = "hangwatch/probe/native"
FLAGS = "-std=gnu11 -O2 -shared -fPIC -pthread -fvisibility=hidden"
# Each library's sources in NATIVE, its own flags, and what is lost without it.
TARGETS = {
    "_compiled.abi3.so": (
        "flightlog.c tables.c stamps.c python/module.c python/shortcut.c python/sites.c "
        "python/mpi4py.c python/horovod.c",
        "-fno-plt",
        "the probe will be pure Python",
    ),
    "libhangwatch-mpi.so": (
        "flightlog.c tables.c stamps.c mpi/functions.c mpi/library.c mpi/rank.c mpi/comms.c "
        "mpi/calls.c mpi/requests.c mpi/start.c mpi/imports.c mpi/objects.c mpi/unwinding.c",
        "-fexceptions -Wl,-z,nodelete,-z,now,--as-needed",
        "MPI calls from C and Fortran will not be seen",
    ),
    # NCCL unloads a plugin with its last communicator; nodelete keeps the trace open for the next.
    "libhangwatch-nccl.so": ("nccl_plugin.c", "-Wl,-z,nodelete -ldl", "--nccl-trace will not work"),
}


def command(library: str, target: Path) -> list[str]:
    """Returns the command that compiles one of TARGETS, from the project's root."""
    sources, flags, _ = TARGETS[library]
    return [
        *shlex.split(os.environ.get("CC") or "cc"),
        *FLAGS.split(),
        f"-isystem{sysconfig.get_path('include')}",
        *(f"{NATIVE}/{source}" for source in sources.split()),
        *flags.split(),
        *("-o", str(target)),
    ]


class Compile(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        in_place = version == "editable"
        for library, (_, _, loss) in TARGETS.items():
            target = Path(self.root, NATIVE) if in_place else Path(self._scratch.name)
            target /= library
            target.unlink(missing_ok=True)  # an older one may not fit today's Python code
            try:
                subprocess.run(command(library, target), cwd=self.root, check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                self.app.display_warning(f"{loss} in this build: {error}")
                continue
            if not in_place:
                build_data["force_include"][str(target)] = f"{NATIVE}/{library}"
                build_data["pure_python"] = False
                # Only the job's processes load these, so the wheel fits any Python here.
                platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
                build_data["tag"] = f"py3-none-{platform}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
