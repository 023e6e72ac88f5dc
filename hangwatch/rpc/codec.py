"""Model types as the bytes that messages carry."""

import msgspec
from google.protobuf.message import DecodeError

from hangwatch.model.evidence import Evidence
from hangwatch.model.rank import RankState
from hangwatch.model.run import Host, Summary
from hangwatch.model.stack import Dump

MALFORMED = (msgspec.DecodeError, DecodeError, RecursionError)

encode = msgspec.msgpack.encode
decode_state = msgspec.msgpack.Decoder(RankState).decode
decode_dump = msgspec.msgpack.Decoder(Dump).decode
decode_host = msgspec.msgpack.Decoder(Host).decode
decode_summary = msgspec.msgpack.Decoder(Summary).decode
decode_worlds = msgspec.msgpack.Decoder(list[Evidence]).decode
