"""Builds the probe's C with warnings as errors and with sanitizers, and runs ranks with it."""

import shutil
import subprocess
import sys
from typing import NamedTuple

import hatch_build
from hangwatch.probe.native.compiled import VARIABLE
from tests.harness import ROOT, program


class Sanitizer(NamedTuple):
    names: str
    runtime: str
    options: dict[str, str]

    @property
    def flags(self):
        return [
            *("-g", "-Wall", "-Wextra", "-Werror", f"-fsanitize={self.names}"),
            *("-fno-sanitize-recover=all", "-fno-omit-frame-pointer"),
        ]

    def variables(self):
        """Returns what a program needs to load such a library. Any finding ends it."""
        path = subprocess.check_output(
            [program("cc"), f"-print-file-name={self.runtime}"], text=True
        )
        return {"LD_PRELOAD": path.strip(), **self.options}


MEMORY = Sanitizer(
    "address,undefined",
    "libasan.so",
    {
        # Python and MPI leave memory for the system to free, and the probe preloads libraries too.
        "ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0",
        "PYTHONMALLOC": "malloc",  # or else freed objects stay in Python's own pools, unnoticed
    },
)
# It cannot see the atomics of Python and MPI, so it must not judge their accesses.
THREADS = Sanitizer(
    "thread",
    "libtsan.so",
    {"TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1:detect_deadlocks=0"},
)


def package(folder, sanitizer):
    """Copies hangwatch into the folder, with the compiled probe and the MPI shim sanitized."""
    shutil.copytree(ROOT / "hangwatch", folder / "hangwatch")
    for name in ("_compiled.abi3.so", "libhangwatch-mpi.so"):
        command = hatch_build.command(name, folder / hatch_build.NATIVE / name)
        subprocess.run([*command, *sanitizer.flags], cwd=ROOT, check=True)
    return folder


def run(jobs, package, command, sanitizer):
    """Watches a command that begins with `mpirun -n N`, using what `package` has returned."""
    # Only the ranks have the sanitizer's runtime, so only they may load the sanitized code.
    variables = sanitizer.variables() | {VARIABLE: "0"}
    ranks = "env", *(f"{name}={value}" for name, value in variables.items()), *command[3:]
    watch = sys.executable, "-m", "hangwatch", "run", "--out", "out", "--timeout", "1h", "--"
    return jobs.bare(*watch, *command[:3], *ranks, env={"PYTHONPATH": str(package), VARIABLE: "1"})
