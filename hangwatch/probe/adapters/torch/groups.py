"""Process groups, and one numbering for the collectives that Python and C++ begin on each."""

from __future__ import annotations

import sys
from _collections import deque  # type: ignore[import-not-found]
from _weakref import ref

from ...flightlog.comms import Comm
from ...flightlog.layout import AT_UNRECORDED, COMM_INEXACT, COMM_TIMEOUT
from ...flightlog.writer import log
from ..engines import in_main_thread
from . import recorder, timeouts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .entries import Operation
    from .transfers import Transfer

_REMEMBERED_CALLS = 256  # more than a device is behind its program, in practice

by_id: dict[int, Group] = {}


class Group:
    """One process group, with a count of its collectives that its members agree on.

    PyTorch counts what is enqueued on a group, DDP's all-reduces included. But gloo counts sends
    and receives too, so that members disagree, and some calls are not counted at all.
    """

    def __init__(self, process_group: Any, name: str, comm: Comm, counted: bool) -> None:
        key = id(process_group)
        # A strong reference would keep a destroyed group's threads and sockets.
        self.process_group = ref(process_group, lambda _: by_id.pop(key, self).comm.free())
        self.name, self.comm = name, comm
        # Python's latest collectives: the number of each, and how to log it again as queued.
        self.calls: deque[tuple[int, tuple[int, ...]]] = deque(maxlen=_REMEMBERED_CALLS)
        self._counted = counted
        self._calls_under_way = 0
        self._offset = -self._enqueued(process_group)
        self.is_aside = False  # its last call came from a thread beside the main one
        self.rank: int = process_group.rank()
        nccl = self._nccl()
        self.is_nccl = nccl is not None
        self.nccl_id: int = getattr(nccl, "uid", -1)  # its key in the recorder's status
        # NCCL's latest transfers, by the number that the recorder has for each.
        self._transfers: dict[int, Transfer] = {}
        self.transfer_count = 0
        self.is_batching = self.has_batched = False
        self.batch: Transfer | None = None  # None until it has a message
        self.note_timeout()
        by_id[key] = self

    def _nccl(self) -> Any:
        """Returns its NCCL back end, or None. That is not kept, for the group's sake."""
        torch, process_group = sys.modules["torch"], self.process_group()
        cls = getattr(torch._C._distributed_c10d, "ProcessGroupNCCL", None)
        if cls is None or process_group is None:
            return None
        try:
            backend = process_group._get_backend(torch.device("cuda"))
        except RuntimeError:  # it has none for that device
            return None
        backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
        return backend if isinstance(backend, cls) else None

    def note_timeout(self) -> None:
        """Logs for how long NCCL's watchdog lets an operation last. A program can change that."""
        nccl = self._nccl()
        timeouts.note_backend(nccl)
        timeout = getattr(getattr(nccl, "options", None), "_timeout", None)
        if timeout is not None:
            log.words[self.comm.at + COMM_TIMEOUT] = int(1000 * timeout.total_seconds())

    def nccl_count(self) -> int:
        """Returns how many collectives have been begun on its NCCL back end."""
        nccl = self._nccl()
        return 0 if nccl is None else int(nccl._get_sequence_number_for_group())

    def is_connecting(self, status: recorder.Status) -> bool:
        """Says whether a call from C++ has been counted, and waits for the members to connect."""
        is_sure = recorder.is_on and self._counted and not recorder.has_graphs
        if not is_sure or self._calls_under_way or log.words[self.comm.at + COMM_INEXACT]:
            return False
        if self.nccl_id not in status:
            return self.nccl_count() > 0
        enqueued, completed = status[self.nccl_id]
        is_idle = recorder.has_watchdog and not self.transfer_count and enqueued == completed
        return is_idle and self.nccl_count() > max(enqueued, 0)

    def add_transfer(self, transfer: Transfer) -> None:
        self._transfers[self.transfer_count + 1] = transfer
        self.transfer_count += 1
        self._transfers.pop(self.transfer_count - _REMEMBERED_CALLS, None)

    def transfer_of(self, operation: Operation) -> Transfer | None:
        """Returns None for a collective, and for messages that Python was not seen to send."""
        transfer = self._transfers.get(operation.transfer)
        is_it = transfer and [message.entry for message in transfer.messages] == operation.messages
        return transfer if is_it else None

    def _enqueued(self, process_group: Any) -> int:
        if self._counted:
            try:
                return int(process_group._get_sequence_number_for_group())
            except (AttributeError, RuntimeError):  # the MPI back end, among others
                self._counted = False
        return 0

    @property
    def seq(self) -> int:
        return log.words[self.comm.seq_at]

    def catch_up(self) -> None:
        """Counts what C++ has enqueued. Any thread may call this."""
        process_group = self.process_group()
        if process_group is not None:
            enqueued = self._enqueued(process_group)  # this lets other threads run
            # No call from here on, so no other thread can come between the read and the write.
            gained = enqueued + self._offset - log.words[self.comm.seq_at]
            if gained > 0 and not self._calls_under_way:
                log.words[self.comm.seq_at] += gained
                log.words[AT_UNRECORDED] += gained

    def enter(self, process_group: Any, is_collective: bool) -> int:
        """Brings the count up to date before a call from Python. Pass the result to `leave`."""
        self._calls_under_way += 1
        self.is_aside = not in_main_thread()
        enqueued = self._enqueued(process_group)
        if self._calls_under_way == 1:
            log.words[AT_UNRECORDED] += enqueued + self._offset - self.seq
            log.words[self.comm.seq_at] = enqueued + self._offset + is_collective
        else:  # there is no telling which thread's call PyTorch has counted
            log.words[self.comm.seq_at] += is_collective
            self.comm.lose_count()
        return enqueued

    def leave(self, process_group: Any, before: int, is_collective: bool) -> None:
        enqueued = self._enqueued(process_group)
        if is_collective and self._calls_under_way == 1:
            # gloo makes one reduce_scatter of many all-reduces, on every member alike.
            log.words[self.comm.seq_at] += max(0, enqueued - before - 1)
        self._offset = self.seq - enqueued
        self._calls_under_way -= 1
