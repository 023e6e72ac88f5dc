"""The wrapper of a blocking collective, which a loop may call a million times a second.

A call of a Python function costs a fifth of a bare Allreduce. So this one wrapper does not use
`around`, and repeats in line the usual cases of `comm_of`, `site_of`, `measure` and `log.begin`.
"""

from __future__ import annotations

from _thread import get_ident
from sys import _getframe
from time import monotonic_ns

from ...guard import failed, hide_frame
from ...layout import ANY, AT_PHASE, END
from ...log import log, pack_record
from ...sites import site_of, sites_by_code
from ...wrapping import argument, look_like
from .buffers import UNKNOWN, dtype_ids, measure
from .calls import BAD_ARGUMENTS, job_rank
from .registry import by_handle, comm_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...comms import Comm
    from .calls import Wrap


def details_of(
    comm: Comm,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    root_at: int | None,
    size_at: int | None,
) -> tuple[int, int, int, int]:
    """Root, tag, bytes and type. Between the two groups of an intercommunicator they may differ."""
    if comm.inter:
        return ANY, ANY, ANY, 0
    root = ANY if root_at is None else job_rank(comm, argument(args, kwargs, root_at, "root", 0))
    nbytes, dtype = UNKNOWN if size_at is None or size_at >= len(args) else measure(args[size_at])
    return root, ANY, nbytes, dtype


def blocking(name: str, kind: str, root_at: int | None, size_at: int | None) -> Wrap:
    call = log.call(name, kind, must_match=size_at is not None)

    def wrap(original: Any) -> Any:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            record = 0
            try:
                try:
                    comm = by_handle[args[0].py2f()]
                    frame = _getframe(1)
                    site = sites_by_code[id(frame.f_code)][frame.f_lasti]  # type: ignore[index]
                    if root_at is not None or comm.inter:
                        root, _, nbytes, dtype = details_of(
                            comm, args[1:], kwargs, root_at, size_at
                        )
                    elif size_at is None:
                        root, nbytes, dtype = ANY, ANY, 0
                    else:
                        buffer = args[size_at + 1]
                        root, nbytes, dtype = ANY, buffer.nbytes, dtype_ids[buffer.dtype]
                except (LookupError, TypeError, AttributeError, ValueError):
                    comm, site = comm_of(args[0]), site_of(_getframe().f_back)
                    root, _, nbytes, dtype = details_of(comm, args[1:], kwargs, root_at, size_at)
                if log.on:
                    words, free = log.words, log.free
                    words[site + 1] += 1
                    seq = words[comm.seq_at] = words[comm.seq_at] + 1
                    index = next(log.indexes)
                    record = free.popleft()
                    pack_record(
                        log.memory, 8 * record, index, call, site, comm.key, seq, root, ANY, nbytes,
                        dtype, get_ident(), words[AT_PHASE], monotonic_ns(), index,
                    )  # fmt: skip
            except BAD_ARGUMENTS:
                pass
            except Exception as error:
                failed(error)
            try:
                result = original(*args, **kwargs) if kwargs else original(*args)
            except BaseException as error:
                if record:
                    log.end(record, False)
                    comm.lose_count()  # it may have been refused before MPI saw it
                hide_frame(error)
                raise
            if record:
                words[record + END] = monotonic_ns()
                free.append(record)
            return result

        return look_like(original, wrapper)

    return wrap
