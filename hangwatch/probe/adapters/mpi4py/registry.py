"""Finds the probe's record of an mpi4py communicator, window or file."""

from __future__ import annotations

from ... import membership
from ...comms import Comm
from ...guard import is_the_jobs
from ...layout import ANY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

mpi: Any = None
by_handle: dict[int, Comm] = {}  # by Fortran handle: many Python objects can stand for one
owners: dict[tuple[str, int], Comm] = {}  # the same for windows and files
_numbered_alike = True  # COMM_WORLD's ranks are the ones that the flight log uses


def start(module: Any) -> None:
    global mpi
    mpi = module


def meet_world() -> None:
    global _numbered_alike
    if by_handle or not mpi.Is_initialized() or mpi.Is_finalized():
        return
    world = mpi.COMM_WORLD
    rank, size = world.Get_rank(), world.Get_size()
    _numbered_alike = membership.join(rank, size, "mpi")
    for comm, name, members in (
        (world, "COMM_WORLD", range(size)),
        (mpi.COMM_SELF, "COMM_SELF", [rank]),
    ):
        by_handle[comm.py2f()] = Comm(
            name, name, members if _numbered_alike else [ANY] * len(members)
        )


def _job_ranks(group: Any) -> Sequence[int]:
    world = mpi.COMM_WORLD.Get_group()
    try:
        size = group.Get_size()
        if _numbered_alike and mpi.Group.Compare(group, world) == mpi.IDENT:
            return range(size)
        ranks = mpi.Group.Translate_ranks(group, list(range(size)), world)
        return [rank if rank >= 0 and _numbered_alike else ANY for rank in ranks]
    finally:
        world.Free()
        group.Free()


def add(comm: Any, name: str, origin: object, exact: bool = True) -> Comm:
    try:
        members, remote = _job_ranks(comm.Get_group()), None
        if comm.Is_inter():
            remote = _job_ranks(comm.Get_remote_group())
    except Exception as error:  # made in a session, where there is no COMM_WORLD
        if is_the_jobs(error):
            raise
        members, remote = [ANY] * comm.Get_size(), None
    found = by_handle[comm.py2f()] = Comm(name, origin, members, remote, exact)
    return found


def comm_of(comm: Any) -> Comm:
    """Raises LookupError for one that MPI is about to refuse."""
    if not by_handle and (not mpi.Is_initialized() or mpi.Is_finalized()):
        raise LookupError
    found = by_handle.get(comm.py2f())
    if found is None:
        if not comm or mpi.Is_finalized():
            raise LookupError
        meet_world()  # another library may have called MPI_Init
        # Made in C. Members may first use it in any order, so they need not agree on its key.
        found = by_handle.get(comm.py2f()) or add(comm, "a communicator", "foreign", exact=False)
    return found
