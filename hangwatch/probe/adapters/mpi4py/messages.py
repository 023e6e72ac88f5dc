"""Point-to-point calls."""

from __future__ import annotations

from operator import index

from ...flightlog.layout import ANY, CHANNEL_COMM, CHANNEL_RECEIVED, CHANNEL_SENT, SPARE
from ...flightlog.sites import site_of
from ...flightlog.writer import log
from ...wrapping import argument
from . import matched, registry, requests
from .buffers import UNKNOWN, dtype_ids, measure
from .calls import hooks, is_nobody, job_rank

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from .calls import Wrap, Wrappers
    from .requests import Part

_LARGEST_TAG = 2**31


class _Side:
    """The sending or the receiving half of a call: where its arguments are, counting `self`."""

    def __init__(
        self,
        kind: str,
        peer_at: int,
        buffer_at: int | None = None,
        tag_name: str = "tag",
        takes: bool = True,
        comm_at: int = 0,
    ) -> None:
        self.kind, self._tag_name = kind, tag_name
        self._comm_at, self._peer_at, self._buffer_at = comm_at, peer_at, buffer_at
        self.takes = takes  # a probe leaves the message where it is

    def read(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Returns what `post` needs of a call's arguments, or None if the peer is PROC_NULL."""
        mpi, comm = registry.mpi, registry.comm_of(args[self._comm_at])
        sends = self.kind == "send"
        peer = argument(args, kwargs, self._peer_at, "dest" if sends else "source", mpi.ANY_SOURCE)
        if is_nobody(peer):
            return None
        peer = job_rank(comm, peer)
        tag = index(argument(args, kwargs, self._peer_at + 1, self._tag_name, 0 if sends else ANY))
        tag = tag if 0 <= tag < _LARGEST_TAG else ANY
        at = self._buffer_at if name[0].isupper() else None  # lower case: any object, pickled
        size = measure(args[at]) if at and at < len(args) else UNKNOWN
        return comm.channel(peer, tag), (comm.key, 0, peer, tag, *size)

    def post(self, begin: Any, call: int, site: int, message: Any) -> Part:
        channel, details = message
        # A persistent request may outlast its communicator, whose channels then go to others.
        if log.words[channel + CHANNEL_COMM] != details[0]:
            channel = SPARE
        if self.kind == "send":
            log.count(channel + CHANNEL_SENT)
        receives = self.kind == "receive" and self.takes
        return begin(call, site, *details), channel + CHANNEL_RECEIVED if receives else 0


def _usual_case(name: str, side: _Side, mode: str) -> tuple[object, ...]:
    """Returns the shortcut for a call that sends or receives one message, if it can have one."""
    mpi, is_async = registry.mpi, mode == "async"
    if not side.takes or (is_async and not mpi.Request.__weakrefoffset__):
        return ()
    call, has_buffer = log.call(name, side.kind, mode), name[0].isupper()
    numbers = call, side.kind == "send", is_async, has_buffer, mpi.ANY_SOURCE, mpi.PROC_NULL
    return "mpi_message", numbers, (registry.for_c, dtype_ids, measure, *requests.FOR_C)


def _blocking(name: str, side: _Side) -> Wrap:
    call = log.call(name, side.kind)

    def before(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Part | None:
        message = side.read(name, args, kwargs)
        return side.post(log.begin, call, site_of(caller), message) if message else None

    def after(part: Part, _result: object, succeeded: bool) -> None:
        requests.finish([part], succeeded)

    return hooks(before, after, *_usual_case(name, side, "blocking"))


def _matching(name: str, side: _Side) -> Wrap:
    call = log.call(name, side.kind)

    def before(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        message = side.read(name, args, kwargs)
        return (side.post(log.begin, call, site_of(caller), message), message) if message else None

    def after(token: tuple[Part, Any], found: Any, succeeded: bool) -> None:
        requests.finish(token[:1], succeeded)
        if succeeded:
            matched.hold(found, *token[1])

    return hooks(before, after)


def _poster(name: str, sides: tuple[_Side, ...]) -> Any:
    """Returns a `before` hook whose token is a function that begins the call's halves."""
    calls = [log.call(name, side.kind, "async") for side in sides]

    def before(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        messages = [side.read(name, args, kwargs) for side in sides]
        site = site_of(caller)
        return lambda: [
            side.post(log.begin_async, call, site, message)
            for side, call, message in zip(sides, calls, messages)
            if message
        ]

    return before


def _nonblocking(name: str, *sides: _Side) -> Wrap:
    def after(post: Any, request: Any, succeeded: bool) -> None:
        if succeeded:
            requests.track(request, post())

    usual_case = _usual_case(name, sides[0], "async") if len(sides) == 1 else ()
    return hooks(_poster(name, sides), after, *usual_case)


def _persistent(name: str, side: _Side) -> Wrap:
    def after(post: Any, request: Any, succeeded: bool) -> None:
        if succeeded:
            requests.track(request, [], post)

    return hooks(_poster(name, (side,)), after)


def _exchange(name: str, *sides: _Side) -> Wrap:
    call, poster = log.call(name, "wait-all"), _poster(name, sides)

    def before(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Part]:
        parts = poster(caller, args, kwargs)()
        wait = log.begin(call, site_of(caller))
        for record, _ in parts:
            log.awaits(wait, record)
        return [*parts, (wait, 0)]

    return hooks(before, lambda parts, _result, succeeded: requests.finish(parts, succeeded))


def _polling(name: str, side: _Side) -> Wrap:
    def after(message: Any, found: Any, _succeeded: bool) -> None:
        if not found:
            log.polled()
            return
        log.moved()
        if side.takes:
            log.count(message[0] + CHANNEL_RECEIVED)
            matched.hold(found, *message)

    return hooks(lambda _caller, args, kwargs: side.read(name, args, kwargs), after)


def wrappers() -> Wrappers:
    send, receive = _Side("send", 2, 1), _Side("receive", 2, 1)
    found: Wrappers = {}
    for name in ("Send", "Bsend", "Ssend", "Rsend", "Recv"):
        side = receive if name == "Recv" else send
        lower = name.lower()
        for form in (name, lower):
            found["Comm", form] = _blocking(form, side)
        for form in (f"I{lower}", f"i{lower}"):
            found["Comm", form] = _nonblocking(form, side)
        found["Comm", f"{name}_init"] = _persistent(f"{name}_init", side)
    outward = _Side("send", 2, 1, "sendtag")
    for name, source_at in (("Sendrecv", 5), ("sendrecv", 5), ("Sendrecv_replace", 4)):
        inward = _Side("receive", source_at, tag_name="recvtag")
        found["Comm", name] = _exchange(name, outward, inward)
        if name[0].isupper():
            found["Comm", f"I{name.lower()}"] = _nonblocking(f"I{name.lower()}", outward, inward)
    for name in ("Probe", "probe"):
        found["Comm", name] = _blocking(name, _Side("receive", 1, takes=False))
    for name in ("Mprobe", "mprobe"):
        found["Comm", name] = _matching(name, _Side("receive", 1))
    for name in ("Iprobe", "iprobe", "Improbe", "improbe"):
        found["Comm", name] = _polling(name, _Side("receive", 1, takes=name[1] == "m"))
    for name in ("Iprobe", "iprobe"):  # Message's take the communicator as their first argument
        found["Message", name] = _polling(name, _Side("receive", 2, comm_at=1))
    for name in ("Probe", "probe"):
        found["Message", name] = _matching(name, _Side("receive", 2, comm_at=1))
    return found
