"""Finds the probe's record of an mpi4py communicator, window or file."""

from __future__ import annotations

from _weakref import ref

from ... import membership
from ...flightlog import tables
from ...flightlog.comms import Comm, digest, ranges_of
from ...flightlog.layout import ANY, COMM_GROUP, COMM_KEY, COMM_UNSTAMPED, CONNECTED, SPARE
from ...flightlog.writer import log
from ...process.guard import is_the_jobs
from . import stamps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

mpi: Any = None
by_handle: dict[int, Comm] = {}  # by Fortran handle: many Python objects can stand for one
for_c: dict[int, tuple[object, ...]] = {}  # what native/python/mpi4py.c needs of those
# The same for windows and files, with the Python object that each was opened as.
_owners: dict[tuple[str, int], tuple[Comm, Callable[[], object]]] = {}
_reaching_out = 0  # how many have had peers in another world, and are not disconnected
_numbered_alike = True  # COMM_WORLD's ranks are the ones that the flight log uses


def start(module: Any) -> None:
    global mpi
    mpi = module
    stamps.start(module)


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
        known = members if _numbered_alike else [ANY] * len(members)
        _keep(comm.py2f(), Comm(name, name, known, handle=comm.py2f(), number=1))
    if parent := mpi.Comm.Get_parent():
        _meet(parent, "the parent")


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


def _groups_of(comm: Any) -> tuple[Sequence[int], Sequence[int] | None]:
    try:
        members = _job_ranks(comm.Get_group())
        return members, _job_ranks(comm.Get_remote_group()) if comm.Is_inter() else None
    except Exception as error:  # made in a session, where there is no COMM_WORLD
        if is_the_jobs(error):
            raise
        return [ANY] * comm.Get_size(), None


def retire(handle: int) -> None:
    """Frees whatever entry a handle has."""
    by_handle.pop(handle, None)
    for_c.pop(handle, None)
    if at := tables.find_comm(handle):
        tables.free_comm(at, log.words[at + COMM_KEY])


def is_predefined(comm: Any) -> bool:
    return comm in (mpi.COMM_WORLD, mpi.COMM_SELF)


def add(comm: Any, name: str, origin: int | str, number: int, exact: bool) -> None:
    """Records a communicator that has just been made. See `Comm` for its key."""
    handle = comm.py2f()
    retire(handle)  # that of an earlier one which had no stamp
    entry = Comm(name, origin, *_groups_of(comm), exact, handle, number)
    stamps.stamp(comm, entry)
    _reach_out(_keep(handle, entry))


def add_later(comm: Any, parent: Comm, seq: int) -> None:
    """Records a copy that may not be touched until its request is over. Its first use stamps it."""
    retire(comm.py2f())
    entry = parent.copy(child_name(parent, "Idup"), seq, comm.py2f())
    log.words[entry.at + COMM_UNSTAMPED] = True


def child_name(parent: Comm, how: str) -> str:
    return f"{parent.name}.{how}"[-80:]


def _meet(comm: Any, name: str) -> Comm:
    """Returns the record of a communicator that Python has not used yet."""
    handle, groups = comm.py2f(), _groups_of(comm)
    if at := tables.find_comm(handle):
        entry = Comm.adopt(at, *groups)
        if not log.swap(at + COMM_UNSTAMPED, True, False):
            return _reach_out(_keep(handle, entry))
        if log.words[at + COMM_GROUP] == digest(ranges_of(*groups)):
            stamps.stamp(comm, entry)
            return _reach_out(_keep(handle, entry))
        retire(handle)
    # Nobody saw it being made. Members may first use it in any order, and so disagree on its key.
    return _reach_out(_keep(handle, Comm(name, "a communicator", *groups, False, handle)))


def _keep(handle: int, comm: Comm) -> Comm:
    by_handle[handle] = comm
    for_c.pop(handle, None)
    if not comm.inter and comm.at != SPARE:
        size = len(comm.peers)
        peers = None if comm.peers == range(size) else comm.peers
        for_c[handle] = comm.at, comm.key, size, peers, mpi.Comm
    return comm


def _reach_out(comm: Comm) -> Comm:
    global _reaching_out
    if min(comm.peers) < 0:
        _reaching_out += 1
        log.flag(CONNECTED)
    return comm


def disconnect(comm: Comm) -> None:
    """Only Disconnect parts a process from another world; Free does not."""
    global _reaching_out
    if min(comm.peers) < 0:
        _reaching_out -= 1
        log.flag(CONNECTED, is_set=_reaching_out > 0)


def comm_of(comm: Any) -> Comm:
    """Returns a communicator's record. Raises LookupError for one that MPI is about to refuse."""
    if not by_handle and (not mpi.Is_initialized() or mpi.Is_finalized()):
        raise LookupError
    handle = comm.py2f()
    found = by_handle.get(handle)
    if found is not None and found.at == SPARE and tables.find_comm(handle):
        found = None  # it had no entry that could be freed, and C has seen its successor
    if found is not None and found.is_live():
        if not stamps.is_lost(comm, found):
            return found
        retire(handle)
    if not comm or mpi.Is_finalized():
        raise LookupError
    if not by_handle:  # another library has called MPI_Init
        meet_world()
        return comm_of(comm)
    return _meet(comm, "a communicator")


def own(cls: str, opened: Any, comm: Comm) -> None:
    """Records the window or file that has just been opened."""
    disown(cls, opened)
    try:
        _owners[cls, opened.py2f()] = comm, ref(opened)
    except TypeError:  # mpi4py 3
        _owners[cls, opened.py2f()] = comm, lambda: None


def disown(cls: str, opened: Any) -> None:
    if known := _owners.pop((cls, opened.py2f()), None):
        known[0].free()


def owner_of(cls: str, opened: Any) -> Comm:
    """Returns the record of a window or file. Raises LookupError if nobody saw it being opened."""
    comm, first = _owners[cls, opened.py2f()]
    if first() is not opened:  # compiled code may have closed that one, and opened this one
        comm.lose_count()
    return comm
