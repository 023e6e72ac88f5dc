"""The coordinator's end of one stream."""

import asyncio

from hangwatch.rpc import changes
from hangwatch.rpc import watch_pb2 as pb


class Commands:
    """What waits to go down one stream, with the decoder of what comes up it.

    An asyncio.Queue would take 3 kB, on each of many thousands of streams.
    """

    __slots__ = ("_arrival", "decoder", "waiting")

    def __init__(self) -> None:
        self.decoder = changes.Decoder()
        self.waiting: list[pb.Command] = []
        self._arrival: asyncio.Future[None] | None = None

    def put(self, command: pb.Command) -> None:
        self.waiting.append(command)
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    async def take(self) -> pb.Command:
        """Waits for the next command. Only one task may call it."""
        if not self.waiting:
            self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival
        return self.waiting.pop(0)
