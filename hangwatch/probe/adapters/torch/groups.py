"""Process groups, and one numbering for the collectives that Python and C++ begin on each."""

from __future__ import annotations

from _collections import deque  # type: ignore[import-not-found]
from _weakref import ref

from ...comms import Comm
from ...layout import AT_UNRECORDED
from ...log import log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_REMEMBERED_CALLS = 256  # more than a device is behind its program, in practice

by_id: dict[int, Group] = {}


class Group:
    """PyTorch counts what is enqueued on a group, DDP's all-reduces included. But gloo counts sends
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
        by_id[key] = self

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
        """Count what C++ has enqueued. Any thread may call this."""
        process_group = self.process_group()
        if process_group is not None:
            enqueued = self._enqueued(process_group)  # this lets other threads run
            # No call from here on, so no other thread can come between the read and the write.
            gained = enqueued + self._offset - log.words[self.comm.seq_at]
            if gained > 0 and not self._calls_under_way:
                log.words[self.comm.seq_at] += gained
                log.words[AT_UNRECORDED] += gained

    def enter(self, process_group: Any, is_collective: bool) -> int:
        """Before a call from Python. Pass what this returns to `leave`."""
        self._calls_under_way += 1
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
