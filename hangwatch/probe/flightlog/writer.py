"""Writes the flight log: a memory-mapped file that outlives the rank. See layout.py.

Nothing here takes a lock. Each step that threads could race on is one call into C, which the GIL
makes atomic, and a lock could be held by the very thread that is stuck.

The MPI shim writes to the same log without the GIL. It runs only beside the compiled probe, whose
`swap` and `count` are atomic for it too, so every word that both change goes through those.
"""

from __future__ import annotations

import mmap
import os
from _struct import Struct
from _thread import get_ident
from itertools import count
from time import monotonic_ns

from ..native import compiled
from . import layout
from .layout import (
    AT_CURSOR,
    AT_INDEX,
    AT_PHASE,
    AT_STRINGS_USED,
    AT_UNTRACKED,
    END,
    RECORD_COUNT,
    RECORD_WORDS,
    RESERVED_EVERY,
    RING,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WORD: Any = "l" if Struct("l").size == 8 else "q"  # the same bytes, but a long converts faster
# The words from END to just before CHECK are left as zeros.
_pack_record = Struct(f"{END}{_WORD}{8 * (layout.CHECK - END)}x{_WORD}").pack_into
_LENGTH = Struct("I")

_MOST_LABELS = 4096  # kept encoded: more than a large model has gradients
NO_RECORD = -1  # stands in for a record when there is no room


def _encode(fields: tuple[object, ...]) -> bytes:
    text = layout.SEPARATOR.join(str(field).replace(layout.SEPARATOR, " ") for field in fields)
    return text.encode("utf-8", "backslashreplace")


def never_free(memory: mmap.mmap) -> None:
    """Keeps a map from closing its copy of the descriptor, whose number may be the job's by then.

    The collector does not look into code objects, so not even finalization breaks this cycle.
    """
    cycle: list[object] = [memory]
    cycle.append(_encode.__code__.replace(co_consts=(cycle,)))


class FlightLog:
    """This rank's flight log. Until `attach`, it is private memory that nobody reads."""

    def __init__(self) -> None:
        self.on = True
        self.path = ""
        self._ids: dict[tuple[object, ...], int] = {}
        self.labels: dict[object, bytes] = {}
        self._blocking_calls: set[int] = set()
        self._use(mmap.mmap(-1, layout.FILE_BYTES, flags=mmap.MAP_PRIVATE))
        self._reset()

    def _use(self, memory: mmap.mmap) -> None:
        self.memory = memory
        self.words: memoryview[int] = memoryview(memory).cast(_WORD)

    def _reset(self) -> None:
        self._indexes = count(1)
        # A thread takes a record out of this while it looks at it and fills it.
        self._unclaimed = dict.fromkeys(range(RING, layout.LABELS_BYTES // 8, RECORD_WORDS), True)

    def _strings(self) -> tuple[int, int]:
        return layout.STRINGS_BYTES, layout.STRINGS_BYTES + _LENGTH.size + self.words[
            AT_STRINGS_USED
        ]

    def attach(self, path: str) -> None:
        """Goes on in a new file, with the same strings, sites, phases and callbacks."""
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # A sparse file would turn a full disk into SIGBUS at some later write.
            os.posix_fallocate(descriptor, 0, layout.FILE_BYTES)
            memory = mmap.mmap(descriptor, layout.FILE_BYTES)
        except OSError as error:
            os.unlink(path)
            error.filename = path
            raise
        finally:
            os.close(descriptor)
        never_free(memory)
        old = self.words
        sites_end = layout.SITES + layout.SITE_WORDS * (old[layout.AT_SITES_USED] + 1)
        for start, end in ((8 * layout.PHASES, 8 * sites_end), self._strings()):
            memory[start:end] = self.memory[start:end]
        self._use(memory)
        self._reset()
        self.path = path
        for at in (layout.AT_SITES_USED, AT_STRINGS_USED, AT_PHASE):
            self.words[at] = old[at]
        self.words[layout.AT_FLAGS] = old[layout.AT_FLAGS] & layout.CALLED_BACK
        self.words[layout.AT_PID] = os.getpid()
        self.words[layout.AT_MAIN_THREAD] = get_ident()
        self.words[layout.AT_MOVED] = self.words[layout.AT_PHASE_SINCE] = monotonic_ns()

    def detach(self) -> None:
        """Stops a forked child from writing to its parent's file."""
        if not self.path:
            return
        private = mmap.mmap(-1, layout.FILE_BYTES, flags=mmap.MAP_PRIVATE)
        for start, end in ((0, 8 * layout.COMMS), self._strings()):
            private[start:end] = self.memory[start:end]
        self._use(private)
        self.path = ""

    def turn_off(self) -> None:
        self.on = False
        self.flag(layout.BLIND)

    def swap(self, at: int, old: int, new: int) -> bool:
        """Replaces a word if it still is `old`, and says whether it did."""
        words = self.words
        if words[at] != old:
            return False
        words[at] = new
        return True

    def count(self, at: int) -> None:
        self.words[at] += 1

    def take(self, at: int, wanted: int, most: int) -> int | None:
        """Adds to a count of what is used and returns what it was, unless that passes `most`."""
        while (before := self.words[at]) + wanted <= most:
            if self.swap(at, before, before + wanted):
                return before
        return None

    def flag(self, flag: int, is_set: bool = True) -> None:
        while True:
            flags = self.words[layout.AT_FLAGS]
            if self.swap(layout.AT_FLAGS, flags, flags | flag if is_set else flags & ~flag):
                return

    def intern(self, *fields: object, room: int = layout.ROOM_FOR_TEXT) -> int:
        """Returns the id of a string made of these fields; 0 once the table is filled to `room`."""
        found = self._ids.get(fields)
        if found is None:
            data = _encode(fields)
            entry = _LENGTH.pack(len(data)) + data
            used = self.take(AT_STRINGS_USED, len(entry), room - _LENGTH.size)
            if used is None:
                return 0
            found = _LENGTH.size + used
            start = layout.STRINGS_BYTES + found
            self.memory[start : start + len(entry)] = entry
            self._ids[fields] = found
        return found

    def text(self, string: int) -> str:
        start = layout.STRINGS_BYTES + string + _LENGTH.size
        (length,) = _LENGTH.unpack_from(self.memory, start - _LENGTH.size)
        return self.memory[start : start + length].decode(errors="replace")

    def note(self, number: int, *fields: object) -> None:
        data = _encode(fields)[: layout.NOTE_SIZE - _LENGTH.size]
        start = layout.NOTES_BYTES + number * layout.NOTE_SIZE
        self.memory[start : start + _LENGTH.size + len(data)] = _LENGTH.pack(len(data)) + data
        self.words[layout.AT_NOTES_CHANGED] += 1

    def has_note(self, number: int) -> bool:
        return any(_LENGTH.unpack_from(self.memory, layout.NOTES_BYTES + number * layout.NOTE_SIZE))

    def call(self, name: str, kind: str, mode: str = "blocking", must_match: bool = False) -> int:
        """Returns the id of one function. Kinds and modes are those of model/operation.py."""
        call = self.intern(name, kind, mode, int(must_match), room=layout.STRINGS_SIZE)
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
        *,
        is_async: bool = False,
    ) -> int:
        """Records the start of an operation. Pass what this returns to `end`, exactly once."""
        words = self.words
        slot = words[AT_CURSOR]
        # A full ring is not searched again for each of thousands of further requests.
        tries = 2 * RESERVED_EVERY if is_async and words[AT_UNTRACKED] > 0 else RECORD_COUNT
        while tries:
            tries -= 1
            record = RING + slot % RECORD_COUNT * RECORD_WORDS
            is_reserved = is_async and not slot % RESERVED_EVERY
            slot += 1
            if is_reserved or not self._unclaimed.pop(record, False):
                continue
            try:
                if words[record + END] or not words[record]:
                    index = next(self._indexes)
                    words[AT_INDEX], words[AT_CURSOR] = index, slot % RECORD_COUNT
                    _pack_record(
                        self.memory, 8 * record, index, call, site, comm, seq, peer, tag, nbytes,
                        dtype, get_ident(), words[AT_PHASE], monotonic_ns(), index,
                    )  # fmt: skip
                    return record
            finally:
                self._unclaimed[record] = True
        words[AT_CURSOR] = slot % RECORD_COUNT
        words[AT_UNTRACKED] += 1
        return NO_RECORD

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
        """Does as `begin`, for operations of which any number can be unfinished at once."""
        return self.begin(call, site, comm, seq, peer, tag, nbytes, dtype, is_async=True)

    def end(self, record: int, succeeded: bool = True) -> None:
        if record == NO_RECORD:
            self.words[AT_UNTRACKED] -= 1
        else:
            self.words[record + END] = monotonic_ns() if succeeded else -monotonic_ns()

    def abandon(self) -> None:
        """Ends this thread's calls, which an exception inside the probe has left unfinished."""
        words = self.words
        for record in range(layout.RING, layout.LABELS_BYTES // 8, RECORD_WORDS):
            ours = not words[record + END] and words[record + layout.THREAD] == get_ident()
            if ours and words[record + layout.CALL] in self._blocking_calls:
                words[record + END] = -monotonic_ns()

    def label(self, record: int, label: str, shape: tuple[int, ...] | None = None) -> None:
        if record != NO_RECORD:
            data = self.labels.get((label, shape))
            if data is None:
                if len(self.labels) >= _MOST_LABELS:
                    self.labels.clear()
                # Long tensor names differ at their ends.
                fields = label[-(layout.LABEL_SIZE - 48) :], "" if shape is None else tuple(shape)
                data = self.labels[label, shape] = _encode(fields)[: layout.LABEL_SIZE]
            start = layout.LABELS_BYTES + (record - layout.RING) // RECORD_WORDS * layout.LABEL_SIZE
            self.memory[start : start + len(data)] = data
            self.words[record + layout.LABEL_BYTES] = len(data)

    def awaits(self, wait: int, record: int) -> None:
        """Records that the operation `wait` waits for the operation `record`."""
        if NO_RECORD not in (wait, record):
            self.words[record + layout.AWAITED_BY] = self.words[wait + layout.INDEX]

    def moved(self) -> None:
        self.words[layout.AT_MOVED] = monotonic_ns()

    def polled(self) -> None:
        self.words[layout.AT_POLLED] = monotonic_ns()


class _CompiledLog(FlightLog):
    """The flight log whose operations C writes. A process can have only one."""

    def _use(self, memory: mmap.mmap) -> None:
        import ctypes

        super()._use(memory)
        first = ctypes.c_char.from_buffer(memory)
        compiled.module.use(first, ctypes.addressof(first))

    def turn_off(self) -> None:
        super().turn_off()
        compiled.module.turn_off()

    if compiled.module:
        begin, begin_async = compiled.module.begin, compiled.module.begin_async
        end, swap, count = compiled.module.end, compiled.module.swap, compiled.module.count


log = _CompiledLog() if compiled.module else FlightLog()
