"""Builds the probe's C with warnings as errors and with sanitizers, and runs ranks with it."""

import re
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
        """Returns what a program needs to load such a library."""
        path = subprocess.check_output(
            [program("cc"), f"-print-file-name={self.runtime}"], text=True
        )
        return {"LD_PRELOAD": path.strip(), **self.options}


# Any finding ends the program.
MEMORY = Sanitizer(
    "address,undefined",
    "libasan.so",
    {
        # Python and MPI leave memory for the system to free, and the probe preloads libraries too.
        "ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0",
        "PYTHONMALLOC": "malloc",  # or else freed objects stay in Python's own pools, unnoticed
    },
)
# Only `races_in` judges its findings.
THREADS = Sanitizer("thread", "libtsan.so", {"TSAN_OPTIONS": "exitcode=0:detect_deadlocks=0"})
_ACCESS = re.compile(r"(?:read|write) of size .*\n(?:.*libtsan.*\n)*(.*)", re.IGNORECASE)


def races_in(output):
    """Returns ThreadSanitizer's reports in which the probe's C makes both accesses.

    The others are false, since it cannot see the atomics of Python and MPI. Its own option for
    leaving out such libraries also leaves out the probe's calls of `free` and `memcpy`.
    """
    return [
        report
        for report in output.split("WARNING: ThreadSanitizer")[1:]
        if {hatch_build.NATIVE in frame for frame in _ACCESS.findall(report)} == {True}
    ]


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
