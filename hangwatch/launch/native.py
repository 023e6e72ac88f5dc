"""Brings the MPI shim into a program that has no Python to load it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from hangwatch.launch.environment import own_command
from hangwatch.probe.native import compiled
from hangwatch.probe.native.mpi_shim import LIBRARY

_HEAD_BYTES = 8 << 20  # the names of what a program needs lie near its beginning
_LDD_S = 5.0
_MPI = re.compile(rb"\0(?:libmpi|MPI_Init|mpi_init)")
# Python has the probe, and a sanitizer ends a program in which another library comes before it.
_LEFT_ALONE = re.compile(rb"\0(?:libpython|Py_Initialize|Py_BytesMain|lib[at]san|libclang_rt)")
# These become the program that follows. Any other might start children, which would inherit the
# preload before the shim has taken it out of the environment.
_PREFIXES = frozenset({
    "chrt", "env", "hwloc-bind", "ionice", "nice", "nohup", "numactl", "prlimit", "setarch",
    "stdbuf", "taskset",
})  # fmt: skip


def mpi_program(words: Sequence[str]) -> str | None:
    """Returns the word of a rank's command that is a compiled MPI program, if it runs one."""
    if not (compiled.module and os.path.exists(LIBRARY)):
        return None
    for word in words:
        path = shutil.which(word)
        if path and os.path.basename(word) not in _PREFIXES:
            return word if _calls_mpi(path) else None
    return None


def _calls_mpi(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    # A static program would not load the shim, and so would hand LD_PRELOAD on.
    if not head.startswith(b"\x7fELF") or b"\0libc.so.6\0" not in head:
        return False
    # A program on PETSc or HDF5 may leave all of MPI to that library.
    names = head + _libraries_of(path)
    return bool(_MPI.search(names)) and not _LEFT_ALONE.search(names)


def _libraries_of(path: str) -> bytes:
    """Returns all that a program loads, each after a NUL, as in the program's own table."""
    with suppress(OSError, subprocess.TimeoutExpired):
        listed = subprocess.run(["ldd", path], capture_output=True, timeout=_LDD_S, check=False)
        return listed.stdout.replace(b"\t", b"\0")
    return b""


def preload_script(program: str) -> str:
    """Returns shell code that preloads the shim, on a host where it is there and loads silently.

    It comes last, since a sanitizer that the job preloads insists on being first.
    """
    folder, library = shlex.quote(own_command()[0]), shlex.quote(LIBRARY)
    prepare = shlex.join([sys.executable, "-E", "-S", "-m", "hangwatch.probe.native"])
    return (
        f'if [ -z "$(LD_PRELOAD={library} exec /bin/sh -c : 2>&1)" ] && hangwatch_found=$('
        f"unset LD_PRELOAD; cd {folder} 2>/dev/null && exec {prepare} $$ </dev/null 2>/dev/null"
        '); then eval "$hangwatch_found"; '
        f"hangwatch_export HANGWATCH_NATIVE_PROGRAM={shlex.quote(program)}; "
        f'hangwatch_export LD_PRELOAD="${{LD_PRELOAD+$LD_PRELOAD:}}"{library}; fi'
    )
