"""What the wrappers of mpi4py's methods have in common."""

from __future__ import annotations

from operator import index

from ...layout import ANY
from ...wrapping import around
from . import registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, Tuple

    from ...comms import Comm
    from ...wrapping import After, Before

    Wrap = Callable[[Any], Any]
    Wrappers = Dict[Tuple[str, str], Wrap]  # by class and method name

# What the probe meets first when the program passes bad arguments. MPI then raises its own error.
BAD_ARGUMENTS = (LookupError, TypeError, AttributeError, OverflowError)


def hooks(before: Before, after: After) -> Wrap:
    def checked(*call: Any) -> Any:
        try:
            return before(*call)
        except BAD_ARGUMENTS:
            return None

    def wrap(original: Any) -> Any:
        if isinstance(original, classmethod):
            return classmethod(around(original.__func__, checked, after))
        if type(original).__name__ == "classmethod_descriptor":  # mpi4py 3
            return classmethod(around(original, checked, after))
        return around(original, checked, after)

    return wrap


def job_rank(comm: Comm, rank: Any) -> int:
    """ANY for a wildcard, and for a process outside the job."""
    rank = index(rank)
    return comm.peers[rank] if rank >= 0 else ANY


def is_nobody(rank: Any) -> bool:
    return bool(rank == registry.mpi.PROC_NULL)
