"""Sends a host's ranks as what has changed since the heartbeat before on the same stream.

A rank is compared with the one in its place in that heartbeat or, if there was none, with the rank
before it in this one. So the coordinator keeps once what ranks and heartbeats have in common.
Nothing outlives a stream: the next begins with a new Encoder and a new Decoder.
"""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any, TypedDict

import msgspec
from msgspec.structs import astuple, replace

from hangwatch.model.operation import Operation
from hangwatch.model.rank import RankState
from hangwatch.rpc.codec import decode_communicator, encode, shared
from hangwatch.rpc.watch_pb2 import Heartbeat

MOST_CALLS = 1024  # that a stream remembers; then it begins anew

# An operation is a row: the number of its call, then the fields in which repeats of a call differ.
_Row = tuple[Annotated[int, msgspec.Meta(ge=0)], int, int, int, int, int, int, float, float | None]
_IN_ROW = ("index", "comm", "seq", "peer", "tag", "awaited_by", "age", "duration")
_row_of = attrgetter(*_IN_ROW)
_call_of = attrgetter(*(name for name in Operation.__struct_fields__ if name not in _IN_ROW))
_position_of = attrgetter("pid", "marker", "life")
_BLANK = dict.fromkeys(_IN_ROW, 0)

_NAMES = RankState.__struct_fields__
_TYPES = {field.name: field.type for field in msgspec.structs.fields(RankState)}
_TYPES |= {"pending": list[_Row], "recent": list[_Row], "communicators": list[bytes]}
_Changed = TypedDict("_Changed", _TYPES, total=False)  # type: ignore[misc]


class _Changes(msgspec.Struct, gc=False):
    number: int  # of this message on its stream, from 1
    ranks: list[_Changed]
    calls: list[bytes]  # each an Operation, numbered on from those that came before
    anew: bool  # nothing that came before counts


_decode_changes = msgspec.msgpack.Decoder(_Changes).decode
_decode_call = lru_cache(4096)(msgspec.msgpack.Decoder(Operation).decode)


class Encoder:
    def __init__(self) -> None:
        self._calls: dict[tuple[object, ...], int] = {}
        self._sent: list[list[bytes]] = []  # as bytes, so that it cannot change behind our back
        self._positions: list[object] | None = None
        self._number = 0

    def has_news(self, states: Sequence[RankState]) -> bool:
        """Tells whether a rank has come, moved, been stopped or ended since the last were sent."""
        return list(map(_position_of, states)) != self._positions

    def pack(self, heartbeat: Heartbeat, states: Sequence[RankState] | None) -> None:
        """Adds the ranks to a heartbeat, or with None makes it a pulse."""
        if states is None:
            heartbeat.is_pulse = True
        else:
            heartbeat.changes = self.encode(states)

    def encode(self, states: Sequence[RankState]) -> bytes:
        """Returns the changes, which have to reach the decoder, and in this order."""
        if anew := len(self._calls) > MOST_CALLS:
            self._calls, self._sent = {}, []
        calls: list[bytes] = []
        before, self._sent = self._sent, [self._fields(state, calls) for state in states]
        ranks = []
        for at, fields in enumerate(self._sent):
            base = before[at] if at < len(before) else self._sent[at - 1] if at else _NOTHING
            pairs = zip(_NAMES, fields, base, strict=True)
            ranks.append({name: msgspec.Raw(new) for name, new, old in pairs if new != old})
        self._positions = list(map(_position_of, states))
        self._number += 1
        return encode({"number": self._number, "ranks": ranks, "calls": calls, "anew": anew})

    def _fields(self, state: RankState, calls: list[bytes]) -> list[bytes]:
        brief = replace(
            state,
            pending=[self._row(operation, calls) for operation in state.pending],
            recent=[self._row(operation, calls) for operation in state.recent],
            communicators=list(map(encode, state.communicators)),
        )
        return list(map(encode, astuple(brief)))

    def _row(self, operation: Operation, calls: list[bytes]) -> tuple[object, ...]:
        number = self._calls.get(call := _call_of(operation))
        if number is None:
            number = self._calls[call] = len(self._calls)
            calls.append(encode(replace(operation, **_BLANK)))
        return number, *_row_of(operation)


_NOTHING = [b""] * len(_NAMES)


class Decoder:
    def __init__(self) -> None:
        self._calls: list[Operation] = []
        self._states: list[RankState] = []
        self._number = 0

    def decode(self, data: bytes) -> list[RankState]:
        """Returns the host's ranks. After ValueError or codec.MALFORMED, it is as it was."""
        changes = _decode_changes(data)
        if changes.number != self._number + 1:
            raise ValueError(f"message {changes.number} is out of order after {self._number}")
        calls, before = ([], []) if changes.anew else (self._calls, self._states)
        if len(calls) > MOST_CALLS:
            raise ValueError(f"a stream may remember {MOST_CALLS:,} calls at most")
        if changes.calls:
            calls = [*calls, *map(_decode_call, changes.calls)]
        states: list[RankState] = []
        numbers: dict[int, int] = {}
        changed: Any
        for at, changed in enumerate(changes.ranks):
            if "pending" in changed:
                changed["pending"] = _operations(changed["pending"], calls, numbers)
            if "recent" in changed:
                changed["recent"] = _operations(changed["recent"], calls, numbers)
            if "communicators" in changed:
                changed["communicators"] = tuple(map(decode_communicator, changed["communicators"]))
            _share_words(changed)
            base = before[at] if at < len(before) else states[-1] if at else _NO_RANK
            states.append(replace(base, **changed))
        self._number, self._calls, self._states = changes.number, calls, states
        return states


def _share_words(changed: dict[str, Any]) -> None:
    """Keeps once what most ranks of a job say."""
    if phase := changed.get("phase"):
        changed["phase"] = shared(phase)
    if role := changed.get("role"):
        changed["role"] = shared(role)
    if activity := changed.get("activity"):
        activity.blocker = shared(activity.blocker)
    if signature := changed.get("signature"):
        changed["signature"] = shared(signature)
    for device in changed.get("gpus", ()):
        if gpu := device.reading:
            gpu.name, gpu.clock, gpu.top_clock = shared((gpu.name, gpu.clock, gpu.top_clock))


def _operations(
    rows: list[_Row], calls: list[Operation], numbers: dict[int, int]
) -> tuple[Operation, ...]:
    """`numbers` has one object for each that the host's ranks repeat, since one takes 32 bytes."""
    one = numbers.setdefault
    operations = [
        replace(
            calls[call], index=one(index, index), comm=one(comm, comm), seq=one(seq, seq),
            peer=peer, tag=tag, awaited_by=awaited_by, age=age, duration=duration,
        )
        for call, index, comm, seq, peer, tag, awaited_by, age, duration in rows
    ]  # fmt: skip
    return tuple(operations)


_NO_RANK = RankState("", -1, 0, "", 0)
