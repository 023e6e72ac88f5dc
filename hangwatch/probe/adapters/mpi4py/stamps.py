"""Ties entries of the flight log to MPI's communicators, as native/stamps.h describes.

mpi4py's own attributes will not do: their callbacks take the GIL, which a thread of compiled code
that frees a communicator may never get. So without the compiled probe there is no callback, and
each call looks whether the attribute is still there.
"""

from __future__ import annotations

from ...flightlog.layout import SPARE
from ...libc import ctypes
from ...native import compiled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...flightlog.comms import Comm

_library: Any = None
_handle_of: Any = None
_keyval: int | None = None
_stamped: dict[int, int] = {}  # keys by position, without the compiled probe


def start(mpi: Any) -> None:
    global _library, _handle_of
    if ctypes and hasattr(mpi, "__file__"):
        library = ctypes.CDLL(mpi.__file__)  # which has the names of the MPI that it is linked with
        if hasattr(library, "PMPI_Comm_set_attr"):
            _library, _handle_of = library, mpi._handleof
    if _library and compiled.module:
        functions = _library.PMPI_Comm_create_keyval, _library.PMPI_Comm_set_attr
        compiled.module.stamp_with(*(ctypes.cast(f, ctypes.c_void_p).value for f in functions))


def _make_keyval() -> int:
    # Open MPI has functions for "no callback", where the others have NULL.
    names = (f"OMPI_C_MPI_COMM_NULL_{what}_FN" for what in ("COPY", "DELETE"))
    callbacks, keyval = [getattr(_library, name, None) for name in names], ctypes.c_int()
    _library.PMPI_Comm_create_keyval(*callbacks, ctypes.byref(keyval), None)
    return int(keyval.value)


def stamp(comm: Any, entry: Comm) -> None:
    global _keyval
    if entry.at == SPARE:
        return
    if not _library:
        entry.lose_count()
    elif compiled.module:
        compiled.module.stamp(entry.at, _handle_of(comm))
    else:
        if _keyval is None:
            _keyval = _make_keyval()
        handle = ctypes.c_void_p(_handle_of(comm))
        _library.PMPI_Comm_set_attr(handle, _keyval, ctypes.c_void_p(entry.key))
        _stamped[entry.at] = entry.key


def is_lost(comm: Any, entry: Comm) -> bool:
    """Says whether the entry's communicator was freed unseen, and `comm` now has its handle."""
    if _stamped.get(entry.at) != entry.key:
        return False
    handle, value, found = ctypes.c_void_p(_handle_of(comm)), ctypes.c_void_p(), ctypes.c_int()
    _library.PMPI_Comm_get_attr(handle, _keyval, ctypes.byref(value), ctypes.byref(found))
    return not found.value
