"""The agents' one stream to the coordinator, which is dialled again whenever it breaks.

It runs on an event loop in a thread of its own. A thread that waits in gRPC's blocking API wakes
ten times a second, which would be a quarter of an idle agent's CPU.
"""

import asyncio
import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import grpc

from hangwatch import __version__, versions
from hangwatch.model.rank import RankState
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.address import Address, first_to_answer
from hangwatch.rpc.changes import Encoder
from hangwatch.rpc.channel import COMPRESSION, VERSION_KEY, Connection

_REDIAL_S = 0.1, 2.0  # at first, and at the longest
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)
# gRPC has one code for these, and for the pings that time out over a cut link.
_CLOSED = re.compile("socket closed|connection reset|broken pipe", re.IGNORECASE)

_Outbox = asyncio.Queue[pb.Heartbeat]


@dataclass(frozen=True)
class Target:
    addresses: Sequence[Address]  # all of the coordinator's, of which this host may reach only one
    secret: str
    authority: bytes = b""  # whom to trust for TLS; empty for no TLS
    ask: Callable[[], Sequence[Address]] | None = None  # before each call, in place of those


class Stream:
    def __init__(
        self,
        target: Target,
        hello: pb.Heartbeat,
        obey: Callable[[pb.Command], None],
        on_close: Callable[[float], None] = lambda _: None,
    ) -> None:
        """`on_close` gets the time at which the coordinator's host closed a stream that was up."""
        self._on_close = on_close
        self._target, self._hello, self._obey = target, hello, obey
        self._link: tuple[_Outbox, Encoder] | None = None
        self.refusal = ""
        self.mismatch = ""  # what to say of a coordinator of another version
        self._loop = asyncio.new_event_loop()
        run = self._loop.run_until_complete
        threading.Thread(target=run, args=(self._keep_dialling(),), daemon=True).start()

    @property
    def is_up(self) -> bool:
        return self._link is not None

    def has_news(self, states: Sequence[RankState]) -> bool:
        link = self._link
        return link is None or link[1].has_news(states)

    def send(self, heartbeat: pb.Heartbeat, states: Sequence[RankState] | None) -> bool:
        """Queues a heartbeat of these ranks, or a pulse for None, and tells whether it did.

        It is dropped if the link is down or slow: old ones are of no use.
        """
        if (link := self._link) is None:
            return False
        outbox, encoder = link
        if is_sent := bool(outbox.qsize() < 2 or heartbeat.answers):
            encoder.pack(heartbeat, states)
            self._loop.call_soon_threadsafe(outbox.put_nowait, heartbeat)
        return is_sent

    async def _keep_dialling(self) -> None:
        addresses = list(self._target.addresses)
        if len(addresses) > 1:  # one such as docker0's is on every host, and here it means this one
            addresses = [each for each in addresses if not each.is_this_host()] or addresses
        strangers: set[Address] = set()
        pause = _REDIAL_S[0]
        while True:
            # Names are resolved each time: a launcher pod that is replaced has another address.
            # That blocks the loop, which has nothing else to do between two streams.
            if self._target.ask:
                addresses = list(self._target.ask())
            found = first_to_answer(each for each in addresses if each not in strangers)
            if found is None:
                strangers.clear()
            elif await self._stream(*found):
                pause = _REDIAL_S[0]
            elif len(strangers) + 1 < len(addresses):
                strangers.add(found[0])
            await asyncio.sleep(pause)
            pause = min(1.3 * pause, _REDIAL_S[1])

    async def _stream(self, named: Address, number: Address) -> bool:
        """Runs one stream until it breaks, and tells whether the coordinator had accepted it."""
        target = self._target
        connection = Connection(str(number), target.secret, target.authority, named.host, grpc.aio)
        outbox = _Outbox()
        outbox.put_nowait(self._hello)
        async with connection.channel:
            call = connection.stub.Watch(metadata=connection.metadata, compression=COMPRESSION)
            writing = asyncio.create_task(_write(outbox, call))
            try:
                await self._read(call, outbox)
            except grpc.aio.AioRpcError as error:
                self.refusal = (error.details() or "") if error.code() in _REFUSALS else ""
                if version := dict(tuple(error.trailing_metadata() or ())).get(VERSION_KEY):
                    self._note_mismatch(str(version))
                if self.is_up and _CLOSED.search(error.details() or ""):
                    self._on_close(time.monotonic())
            accepted, self._link = self.is_up, None
            writing.cancel()
        return accepted

    async def _read(self, call: Any, outbox: _Outbox) -> None:
        async for command in call:
            if self._link is None:
                if command.welcome.version != __version__:
                    self._note_mismatch(command.welcome.version or versions.UNSTATED)
                    return
                self._link, self.refusal, self.mismatch = (outbox, Encoder()), "", ""
            self._obey(command)

    def _note_mismatch(self, version: str) -> None:
        reason = versions.mismatch("the coordinator", version, f"the agent on {self._hello.host}")
        self.mismatch = versions.unwatched(reason)


async def _write(outbox: _Outbox, call: Any) -> None:
    with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):  # the reader is told why
        while True:
            await call.write(await outbox.get())
