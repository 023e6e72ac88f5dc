"""Reads a flight log while its rank writes it, or after the rank has died.

Nothing in the file is trusted: a record may be half written, and a crashing rank may have written
anything anywhere.
"""

import mmap
import struct
from collections import Counter
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple, cast, get_args
from zlib import crc32

from hangwatch.agent.flightlog.ring import RECORD, RingCopy
from hangwatch.model.operation import Channel, Communicator, Operation, OperationKind, OperationMode
from hangwatch.model.rank import Service
from hangwatch.model.stack import CallPaths, Frame, with_trainer
from hangwatch.probe.flightlog import layout
from hangwatch.redact import redact_text

_LENGTH = struct.Struct("I")
_KINDS, _MODES = get_args(OperationKind), (*get_args(OperationMode), layout.UNCONFIRMED)
_RING_END = layout.RING + layout.RECORD_WORDS * layout.RECORD_COUNT
_SERVICES: dict[int, Service] = {
    layout.AWAITING: "awaiting",
    layout.WORKING: "working",
    layout.FREE: "free",
    layout.HOLDING: "holding",
}
_redacted = lru_cache(layout.PHASE_COUNT)(redact_text)  # a section may be named after a URL


class Ring(NamedTuple):
    """What the flight log's ring of operations holds at one moment."""

    operations: int
    moved_at: int  # the last time that one began, or ended well
    pending: list[Operation]
    recent: list[Operation]
    busy_threads: set[int]  # Python's idents of those inside a blocking call
    is_whole: bool = True  # `pending` lacks none of those asked for


class Call(NamedTuple):
    name: str
    kind: OperationKind
    mode: OperationMode
    must_match: bool
    unconfirmed: bool


class Site(NamedTuple):
    line: int  # the site of the user's line alone
    frame: Frame | None
    path: tuple[Frame, ...] = ()
    digest: int = 0


_NOWHERE = Site(layout.SITES, None)


def number(text: str) -> int:
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 19 else 0


def frames_of(fields: list[str]) -> tuple[Frame, ...]:
    """Returns the frames in a note or site, which holds each as file, line and function."""
    triples = zip(fields[::3], fields[1::3], fields[2::3], strict=False)
    return tuple(Frame(function, file, number(line)) for file, line, function in triples)


class FlightLog:
    def __init__(self, path: Path) -> None:
        """Maps the file. Raises OSError or ValueError unless it is a whole log, ready to read."""
        self.path = path
        with path.open("rb") as file:
            self._memory = mmap.mmap(file.fileno(), layout.FILE_BYTES, access=mmap.ACCESS_READ)
        self.words = memoryview(self._memory).cast("q")
        if self.words[layout.AT_MAGIC] != layout.MAGIC:
            raise ValueError(f"{path} is not a flight log yet")
        self._strings: dict[int, list[str]] = {0: [""]}
        self._sites: dict[int, Site] = {}
        self._calls: dict[int, Call] = {}
        self._copy = RingCopy(memoryview(self._memory)[8 * layout.RING : 8 * _RING_END])

    def has(self, flag: int) -> bool:
        return bool(self.words[layout.AT_FLAGS] & flag)

    def service(self) -> Service:
        found = _SERVICES.get(self.words[layout.AT_SERVICE], "")
        if found == "awaiting" and self.words[layout.AT_ANSWERING]:
            return "working"
        return found

    def _fields(self, start: int, room: int) -> list[str]:
        (length,) = _LENGTH.unpack_from(self._memory, start)
        if not length:
            return [""]
        data = self._memory[start + _LENGTH.size : start + min(_LENGTH.size + length, room)]
        return data.decode(errors="replace").split(layout.SEPARATOR)

    def note(self, which: int) -> list[str]:
        fields = self._fields(layout.NOTES_BYTES + which * layout.NOTE_SIZE, layout.NOTE_SIZE)
        return [] if fields == [""] else fields

    def string(self, offset: int) -> list[str]:
        found = self._strings.get(offset)
        if found is None:
            if not 0 < offset < layout.STRINGS_SIZE - _LENGTH.size:
                return [""]
            start = layout.STRINGS_BYTES + offset
            found = self._strings[offset] = self._fields(start, layout.STRINGS_SIZE - offset)
        return found

    def call(self, offset: int) -> Call | None:
        if offset not in self._calls:
            fields = self.string(offset)
            if len(fields) != 4 or fields[1] not in _KINDS or fields[2] not in _MODES:
                return None
            unconfirmed = fields[2] == layout.UNCONFIRMED
            kind = cast(OperationKind, fields[1])
            mode = "async" if unconfirmed else cast(OperationMode, fields[2])
            self._calls[offset] = Call(fields[0], kind, mode, fields[3] == "1", unconfirmed)
        return self._calls[offset]

    def site(self, at: int) -> Site:
        if at not in self._sites:
            if not layout.SITES < at < layout.COMMS:
                return _NOWHERE
            self._sites[at] = self._read_site(at)
        return self._sites[at]

    def _read_site(self, at: int) -> Site:
        fields = self.string(self.words[at])
        if fields[0] or len(fields) < 3:
            return Site(at, self._frame_at(at))
        path = tuple(f for each in fields[2:] for f in frames_of(self.string(number(each))))
        # Hosts may have the program in different folders, and a place has none.
        digest = crc32("\n".join(frame.place for frame in path).encode())
        line = number(fields[1])
        frame = self._frame_at(line)
        if frame in path:
            frame = with_trainer(path, path.index(frame))
        return Site(line, frame, path, digest or 1)

    def _frame_at(self, line: int) -> Frame | None:
        if not layout.SITES < line < layout.COMMS:
            return None
        return next(iter(frames_of(self.string(self.words[line]))), None)

    def last_paths(self, most: int) -> CallPaths:
        """Returns the paths of the latest calls in the ring. Any thread may call this."""
        records = filter(None, map(self._record, range(layout.RECORD_COUNT)))
        sites = (self.site(record[layout.SITE]) for record in sorted(records, reverse=True))
        paths = {site.digest: site.path for site in sites if site.path}
        return dict(islice(paths.items(), most))

    def phase(self, which: int) -> str | None:
        if not 0 < which < layout.PHASE_COUNT:
            return None
        name = self.string(self.words[layout.PHASES + which * layout.PHASE_WORDS])[0]
        return _redacted(name) or None

    def phase_seconds(self, now: int) -> dict[str, float]:
        seconds = {}
        for which in range(1, layout.PHASE_COUNT):
            name = self.phase(which)
            if name is None:
                break
            total = self.words[layout.PHASES + which * layout.PHASE_WORDS + 1]
            if which == self.words[layout.AT_PHASE]:
                total += now - self.words[layout.AT_PHASE_SINCE]
            seconds[name] = total / 1e9
        return seconds

    def _table(self, start: int, width: int, used: int, most: int) -> list[list[int]]:
        words = self.words[start : start + width * max(0, min(used, most))].tolist()
        return [words[at : at + width] for at in range(0, len(words), width)]

    def collectives_by_line(self) -> dict[int, int]:
        used = max(0, min(self.words[layout.AT_SITES_USED] + 1, layout.SITE_COUNT))
        counts: Counter[int] = Counter()
        for site in range(layout.SITES, layout.SITES + used * layout.SITE_WORDS, layout.SITE_WORDS):
            if (calls := self.words[site + 1]) > 0:
                counts[self.site(site).line] += calls
        return dict(counts)

    def threads(self) -> list[list[int]]:
        """Returns the ident, kernel id and role of each thread that the probe has noted."""
        rows = self._table(layout.THREADS, layout.THREAD_WORDS, *[layout.THREAD_COUNT] * 2)
        return [row for row in rows if row[1] > 0]

    def communicators(self) -> tuple[Communicator, ...]:
        channels: dict[int, list[Channel]] = {}
        used = self.words[layout.AT_CHANNELS_USED]
        for key, *counts, _next in self._table(
            layout.CHANNELS, layout.CHANNEL_WORDS, used, layout.CHANNEL_COUNT
        ):
            channels.setdefault(key, []).append(Channel(*counts))
        used = self.words[layout.AT_COMMS_USED]
        return tuple(
            Communicator(
                key=key,
                name=self.string(name)[0],
                members=self.string(members)[0],
                seq=seq,
                exact=not inexact and members != 0 and not self.has(layout.PARTIAL),
                channels=tuple(channels.get(key, ())),
                timeout=max(0, timeout_ms) / 1000,
            )
            for key, name, members, seq, inexact, timeout_ms, *_ in self._table(
                layout.COMMS, layout.COMM_WORDS, used, layout.COMM_COUNT
            )
        )

    def ring(self, now: int, most_recent: int, most_pending: int) -> Ring:
        copy = self._copy
        copy.update()
        indexes, ends, unfinished = copy.indexes, copy.ends, copy.unfinished()
        newest = copy.newest(most_recent + len(unfinished))
        wanted = {*unfinished[:most_pending], *newest[:1], *(s for s in newest if ends[s])}
        found = Ring(max(0, indexes[newest[0]]), copy.last_end(), [], [], set())
        moved_at, is_whole = found.moved_at, True
        for slot in sorted(wanted, key=indexes.__getitem__):
            record = self._record(slot)
            operation = record and self._operation(slot, record, now)
            if record and operation:
                moved_at = max(moved_at, record[layout.BEGIN])
                (found.recent if record[layout.END] else found.pending).append(operation)
                if not record[layout.END] and operation.mode == "blocking":
                    found.busy_threads.add(record[layout.THREAD])
            elif not ends[slot] and indexes[slot]:  # half written, or its name found no room
                is_whole = False
        recent = found.recent[-most_recent:]
        return found._replace(moved_at=moved_at, recent=recent, is_whole=is_whole)

    def records_since(self, time: int) -> list[tuple[int, ...]]:
        """Returns the records that, at the last `ring`, were unfinished or ended after `time`."""
        return self._copy.records_since(time)

    def _record(self, slot: int) -> tuple[int, ...] | None:
        start = 8 * (layout.RING + slot * layout.RECORD_WORDS)
        record = RECORD.unpack_from(self._memory, start)
        whole = 0 < record[layout.INDEX] == record[layout.CHECK]
        # The writer can overtake a reader in mid-record, so the two ends agreeing is not enough.
        return record if whole and record == RECORD.unpack_from(self._memory, start) else None

    def _operation(self, slot: int, record: tuple[int, ...], now: int) -> Operation | None:
        call = self.call(record[layout.CALL])
        if call is None:
            return None
        start = layout.LABELS_BYTES + slot * layout.LABEL_SIZE
        text = self._memory[
            start : start + min(max(0, record[layout.LABEL_BYTES]), layout.LABEL_SIZE)
        ]
        label, _, shape = text.decode(errors="replace").partition(layout.SEPARATOR)
        begin, end = record[layout.BEGIN], record[layout.END]
        site = self.site(record[layout.SITE])
        return Operation(
            index=record[layout.INDEX],
            name=call.name,
            kind=call.kind,
            mode=call.mode,
            must_match=call.must_match,
            unconfirmed=call.unconfirmed,
            comm=record[layout.COMM],
            seq=record[layout.SEQ],
            peer=record[layout.PEER],
            tag=record[layout.TAG],
            nbytes=record[layout.NBYTES],
            dtype=self.string(record[layout.DTYPE])[0],
            label=label,
            shape=shape,
            site=site.frame,
            path=site.digest,
            phase=self.phase(record[layout.PHASE]),
            age=max(0, now - begin) / 1e9,
            duration=max(0, abs(end) - begin) / 1e9 if end else None,
            failed=end < 0,
            awaited_by=record[layout.AWAITED_BY],
            in_main_thread=record[layout.THREAD] == self.words[layout.AT_MAIN_THREAD],
        )
