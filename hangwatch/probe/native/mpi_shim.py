"""Puts the library in mpi/ between MPI and the C, C++ and Fortran that call it.

In a Python rank it is loaded before any MPI is, and globally, so that each later library tells it
of its arrival. That needs no LD_PRELOAD, which would reach every process of the job and could keep
one from starting.
"""

from __future__ import annotations

import os

from ..frameworks import known
from ..libc import ctypes
from . import compiled

LIBRARY = os.path.join(os.path.dirname(os.path.abspath(__file__)), "libhangwatch-mpi.so")
LAUNCHERS = ("openmpi", "hydra", "slurm")


def follow(log_path: str) -> bool:
    """Says whether calls will be recorded. They are not if MPI was loaded first."""
    if not compiled.module:
        return False
    try:
        shim = ctypes.CDLL(LIBRARY, os.RTLD_GLOBAL)
    except OSError:
        return False
    shim.hangwatch_follow.restype = ctypes.c_bool
    return bool(shim.hangwatch_follow(os.fsencode(log_path), " ".join(known("calls_mpi")).encode()))
