"""What gRPC's own threads hide: whom a client has called, and who has called a handler."""

import re
import struct
from collections.abc import Sequence
from itertools import pairwise

from hangwatch.agent.stacks.variables import LiveThread
from hangwatch.agent.system.objects import Objects
from hangwatch.model.stack import Frame

SERVER = "/grpc/_server.py"

_CLIENT = re.compile(r"/grpc/(_channel|aio/_call)\.py$")
_WAITING = re.compile(r"/python3[^/]*/(threading\.py|asyncio/)|/grpc/")
_CALLS = (
    "_blocking", "_next", "_next_response", "result", "exception",
    "__await__", "_invoke", "_read", "_conduct_rpc", "_send_unary_request",
)  # fmt: skip
_SCHEME = re.compile(r"^(dns|ipv4|ipv6):(//[^/]*/)?|^unix:(//)?")
_PEER = re.compile(rb"ipv[46]:[\w.:%\[\]]+:\d+")
_CALL = (16, 24)  # where Cython has put the pointer to the `grpc_call`
_LONGEST_TARGET = 320
_CALL_BYTES, _PEER_BYTES = 512, 96


def client_frame(frames: Sequence[Frame]) -> int | None:
    """Returns which of the innermost frames waits for an answer."""
    for at, frame in enumerate(frames):
        if _CLIENT.search(frame.file) and frame.function in _CALLS:
            return at
        if not _WAITING.search(frame.file):
            break
    return None


def awaits_message(frames: Sequence[Frame]) -> bool:
    """Tells whether a handler waits for the next of a stream of requests."""
    return any(f.function == "_next" and f.file.endswith(SERVER) for f in frames)


def is_answering_once(frames: Sequence[Frame]) -> bool:
    """Tells whether a handler owes an answer. One that streams them may have nothing to say."""
    is_unary = any(f.function == "_unary_response_in_pool" for f in frames)
    return is_unary and not awaits_message(frames)


def target(objects: Objects, thread: LiveThread) -> str:
    """Returns the address that its channel was made with."""
    at = client_frame([call.frame for call in thread.calls])
    if at is None:
        return ""
    own = thread.calls[at].variables.get("self", 0)
    found = [objects.attribute(own, "_target"), objects.attribute(own, "_state", "target")]
    for channel in objects.referents(objects.attribute(own, "_cython_call")):
        if objects.is_a(channel, "AioChannel"):
            found += objects.referents(channel)
    for obj in found:
        if text := objects.text(obj) or objects.data(obj, _LONGEST_TARGET).decode(errors="replace"):
            return _SCHEME.sub("", text.replace("unix-abstract:", "@"))
    return ""


def callers(objects: Objects, call: int) -> set[str]:
    """Returns what may be the address of a call's peer. Only a connection from it bears that out.

    The call keeps it as text, within itself if it is short. Its place changes between versions.
    """
    found = set()
    for offset in _CALL:
        body = objects.read(objects.word(call + offset), _CALL_BYTES)
        words = struct.unpack_from(f"{len(body) // 8}Q", body)
        # A slice has its length just before its text, or before the pointer to it.
        texts = [body[at.start() :][: body[at.start() - 1]] for at in _PEER.finditer(body)]
        for length, pointer in pairwise(words):
            if 0 < length < _PEER_BYTES:
                texts.append(objects.read(pointer, length))
        found |= {text[5:].decode() for text in texts if _PEER.fullmatch(text)}
    return {text.replace("%5B", "[").replace("%5D", "]") for text in found}
