"""Model types as the bytes that messages carry."""

from functools import lru_cache
from typing import Any

import msgspec
from google.protobuf.message import DecodeError

from hangwatch.model.evidence import Evidence
from hangwatch.model.rank import RankState
from hangwatch.model.run import Host, Summary
from hangwatch.model.stack import Dump, PackedDumps

MALFORMED = (msgspec.DecodeError, DecodeError, LookupError, RecursionError)

encode = msgspec.msgpack.encode
_decode_state = msgspec.msgpack.Decoder(RankState).decode
_decode_dumps = msgspec.msgpack.Decoder(PackedDumps).decode
decode_host = msgspec.msgpack.Decoder(Host).decode
decode_summary = msgspec.msgpack.Decoder(Summary).decode
decode_worlds = msgspec.msgpack.Decoder(list[Evidence]).decode


@lru_cache(4096)
def _shared(value: Any) -> Any:
    """The first of equal values. Ranks repeat each other, so this halves a large job's memory."""
    return value


def decode_state(data: bytes) -> RankState:
    state = _decode_state(data)
    for call in state.recent + state.pending:
        call.name, call.dtype, call.phase, call.site, call.comm, call.nbytes = _shared(
            (call.name, call.dtype, call.phase, call.site, call.comm, call.nbytes)
        )
    return state


def encode_dumps(dumps: dict[int, Dump]) -> bytes:
    return encode(PackedDumps.pack(dumps))


def decode_dumps(data: bytes) -> dict[int, Dump]:
    packed = _decode_dumps(data)
    packed.stacks = list(map(_shared, packed.stacks))
    return packed.unpack()
