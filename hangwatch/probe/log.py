"""Writes the flight log: a memory-mapped file that outlives the rank. See layout.py.

Nothing here takes a lock. Each step that threads could race on is one call into C, which the GIL
makes atomic, and a lock could be held by the very thread that is stuck.
"""

from __future__ import annotations

import mmap
import os
from _collections import deque  # type: ignore[import-not-found]
from _struct import Struct
from _thread import get_ident
from itertools import count
from time import monotonic_ns

from . import layout
from .layout import AT_PHASE, AT_UNTRACKED, END, RECORD_WORDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WORD: Any = "l" if Struct("l").size == 8 else "q"  # the same bytes, but a long converts faster
# The words from END to just before CHECK are left as zeros.
pack_record = Struct(f"{END}{_WORD}{8 * (layout.CHECK - END)}x{_WORD}").pack_into
_LENGTH = Struct("I")

# Blocking calls must always find a free record, however many requests are outstanding.
_RESERVED_RECORDS = 128
_MOST_LABELS = 4096  # kept encoded: more than a large model has gradients
NO_RECORD = -1  # stands in for a record when there is no room


def _encode(fields: tuple[object, ...]) -> bytes:
    text = layout.SEPARATOR.join(str(field).replace(layout.SEPARATOR, " ") for field in fields)
    return text.encode("utf-8", "replace")


class FlightLog:
    """Until `attach` is called it writes to private memory, which nobody reads."""

    def __init__(self) -> None:
        self.on = True
        self.path = ""
        self._ids: dict[tuple[object, ...], int] = {}
        self._labels: dict[object, bytes] = {}
        self._blocking_calls: set[int] = set()
        self._strings_end = _LENGTH.size
        self._use(mmap.mmap(-1, layout.FILE_BYTES, flags=mmap.MAP_PRIVATE))
        self._reset()

    def _use(self, memory: mmap.mmap) -> None:
        self.memory = memory
        self.words: memoryview[int] = memoryview(memory).cast(_WORD)

    def _reset(self) -> None:
        self.indexes = count(1)
        self.free = deque(range(layout.RING, layout.LABELS_BYTES // 8, RECORD_WORDS))

    def attach(self, path: str) -> None:
        """Go on in a new file. Strings, sites and phases keep their ids; the rest starts empty."""
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # A sparse file would turn a full disk into SIGBUS at some later write.
            os.posix_fallocate(descriptor, 0, layout.FILE_BYTES)
            memory = mmap.mmap(descriptor, layout.FILE_BYTES)
        except OSError:
            os.unlink(path)
            raise
        finally:
            os.close(descriptor)
        old = self.words
        sites_end = layout.SITES + layout.SITE_WORDS * (old[layout.AT_SITES_USED] + 1)
        for start, end in (
            (8 * layout.PHASES, 8 * sites_end),
            (layout.STRINGS_BYTES, layout.STRINGS_BYTES + self._strings_end),
        ):
            memory[start:end] = self.memory[start:end]
        self._use(memory)
        self._reset()
        self.path = path
        for at in (layout.AT_SITES_USED, AT_PHASE):
            self.words[at] = old[at]
        self.words[layout.AT_PID] = os.getpid()
        self.words[layout.AT_MAIN_THREAD] = get_ident()
        self.words[layout.AT_MOVED] = self.words[layout.AT_PHASE_SINCE] = monotonic_ns()

    def detach(self) -> None:
        """In a forked child: stop writing to the parent's file."""
        if not self.path:
            return
        private = mmap.mmap(-1, layout.FILE_BYTES, flags=mmap.MAP_PRIVATE)
        for start, end in (
            (0, 8 * layout.COMMS),
            (layout.STRINGS_BYTES, layout.STRINGS_BYTES + self._strings_end),
        ):
            private[start:end] = self.memory[start:end]
        self._use(private)
        self.path = ""

    def flag(self, flag: int) -> None:
        self.words[layout.AT_FLAGS] |= flag

    def intern(self, *fields: object) -> int:
        """The id of a string made of these fields; 0 once the table is full."""
        found = self._ids.get(fields)
        if found is None:
            data = _encode(fields)
            entry = _LENGTH.pack(len(data)) + data
            length = len(entry)
            # No call between the read and the write, so no other thread can come between them.
            found = self._strings_end
            end = found + length
            if end > layout.STRINGS_SIZE:
                return 0
            self._strings_end = end
            self.memory[layout.STRINGS_BYTES + found : layout.STRINGS_BYTES + end] = entry
            self._ids[fields] = found
        return found

    def note(self, number: int, *fields: object) -> None:
        data = _encode(fields)[: layout.NOTE_SIZE - _LENGTH.size]
        start = layout.NOTES_BYTES + number * layout.NOTE_SIZE
        self.memory[start : start + _LENGTH.size + len(data)] = _LENGTH.pack(len(data)) + data
        self.words[layout.AT_NOTES_CHANGED] += 1

    def has_note(self, number: int) -> bool:
        return any(_LENGTH.unpack_from(self.memory, layout.NOTES_BYTES + number * layout.NOTE_SIZE))

    def call(self, name: str, kind: str, mode: str = "blocking", must_match: bool = False) -> int:
        """The id by which records refer to one function. Kinds and modes: model/operation.py."""
        call = self.intern(name, kind, mode, int(must_match))
        if mode == "blocking":
            self._blocking_calls.add(call)
        return call

    def begin(
        self,
        call: int,
        site: int,
        comm: int = 0,
        seq: int = 0,
        peer: int = layout.ANY,
        tag: int = layout.ANY,
        nbytes: int = layout.ANY,
        dtype: int = 0,
    ) -> int:
        """Record the start of an operation. Pass what this returns to `end`, exactly once."""
        if not self.free:
            self.words[AT_UNTRACKED] += 1
            return NO_RECORD
        record: int = self.free.popleft()
        index = next(self.indexes)
        pack_record(
            self.memory, 8 * record, index, call, site, comm, seq, peer, tag, nbytes, dtype,
            get_ident(), self.words[AT_PHASE], monotonic_ns(), index,
        )  # fmt: skip
        return record

    def begin_async(
        self,
        call: int,
        site: int,
        comm: int = 0,
        seq: int = 0,
        peer: int = layout.ANY,
        tag: int = layout.ANY,
        nbytes: int = layout.ANY,
        dtype: int = 0,
    ) -> int:
        """`begin`, for operations of which any number can be unfinished at once."""
        if len(self.free) < _RESERVED_RECORDS:
            self.words[AT_UNTRACKED] += 1
            return NO_RECORD
        return self.begin(call, site, comm, seq, peer, tag, nbytes, dtype)

    def end(self, record: int, succeeded: bool = True) -> None:
        if record == NO_RECORD:
            self.words[AT_UNTRACKED] -= 1
        else:
            self.words[record + END] = monotonic_ns() if succeeded else -monotonic_ns()
            self.free.append(record)

    def abandon(self) -> None:
        """An exception has struck inside the probe, so this thread's calls may never be ended."""
        words = self.words
        for record in range(layout.RING, layout.LABELS_BYTES // 8, RECORD_WORDS):
            ours = not words[record + END] and words[record + layout.THREAD] == get_ident()
            if ours and words[record + layout.CALL] in self._blocking_calls:
                words[record + END] = -monotonic_ns()

    def label(self, record: int, label: str, shape: tuple[int, ...] | None = None) -> None:
        if record != NO_RECORD:
            data = self._labels.get((label, shape))
            if data is None:
                if len(self._labels) >= _MOST_LABELS:
                    self._labels.clear()
                # Long tensor names differ at their ends.
                fields = label[-(layout.LABEL_SIZE - 48) :], "" if shape is None else tuple(shape)
                data = self._labels[label, shape] = _encode(fields)[: layout.LABEL_SIZE]
            start = layout.LABELS_BYTES + (record - layout.RING) // RECORD_WORDS * layout.LABEL_SIZE
            self.memory[start : start + len(data)] = data
            self.words[record + layout.LABEL_BYTES] = len(data)

    def awaits(self, wait: int, record: int) -> None:
        """Say that the operation `wait` waits for the operation `record`."""
        if NO_RECORD not in (wait, record):
            self.words[record + layout.AWAITED_BY] = self.words[wait + layout.INDEX]

    def moved(self) -> None:
        self.words[layout.AT_MOVED] = monotonic_ns()

    def polled(self) -> None:
        self.words[layout.AT_POLLED] = monotonic_ns()


log = FlightLog()
