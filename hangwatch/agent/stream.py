"""The agents' one stream to the coordinator, which is dialled again whenever it breaks."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import grpc

from hangwatch.model.rank import RankState
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.address import Address, first_to_answer
from hangwatch.rpc.changes import Encoder
from hangwatch.rpc.channel import COMPRESSION, Connection

_REDIAL_S = 0.1, 2.0  # at first, and at the longest
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)

# A thread that waits in gRPC wakes ten times a second, in case it is the one that handles signals.
# That would be a quarter of the agent's CPU, and there is no option for it.
grpc._common.MAXIMUM_WAIT_TIMEOUT = 60  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Target:
    addresses: Sequence[Address]  # all of the coordinator's, of which this host may reach only one
    secret: str
    authority: bytes = b""  # whom to trust for TLS; empty for no TLS


class Stream:
    def __init__(
        self, target: Target, hello: pb.Heartbeat, obey: Callable[[pb.Command], None]
    ) -> None:
        self._target, self._hello, self._obey = target, hello, obey
        self._link: tuple[queue.SimpleQueue[pb.Heartbeat | None], Encoder] | None = None
        self.refusal = ""
        threading.Thread(target=self._keep_dialling, daemon=True).start()

    @property
    def is_up(self) -> bool:
        return self._link is not None

    def send(self, heartbeat: pb.Heartbeat, states: Sequence[RankState] | None) -> bool:
        """Queues a heartbeat of these ranks, or a pulse for None, and tells whether it did.

        It is dropped if the link is down or slow: old ones are of no use.
        """
        if (link := self._link) is None:
            return False
        outbox, encoder = link
        if is_sent := bool(outbox.qsize() < 2 or heartbeat.answers):
            encoder.pack(heartbeat, states)
            outbox.put(heartbeat)
        return is_sent

    def _keep_dialling(self) -> None:
        addresses = list(self._target.addresses)
        if len(addresses) > 1:  # one such as docker0's is on every host, and here it means this one
            addresses = [each for each in addresses if not each.is_this_host()] or addresses
        strangers: set[Address] = set()
        pause = _REDIAL_S[0]
        while True:
            # Names are resolved each time: a launcher pod that is replaced has another address.
            found = first_to_answer(each for each in addresses if each not in strangers)
            if found is None:
                strangers.clear()
            elif self._stream(*found):
                pause = _REDIAL_S[0]
            elif len(strangers) + 1 < len(addresses):
                strangers.add(found[0])
            time.sleep(pause)
            pause = min(1.3 * pause, _REDIAL_S[1])

    def _stream(self, named: Address, number: Address) -> bool:
        """Runs one stream until it breaks, and tells whether the coordinator had accepted it."""
        connection = Connection(
            str(number), self._target.secret, self._target.authority, named.host
        )
        outbox: queue.SimpleQueue[pb.Heartbeat | None] = queue.SimpleQueue()
        outbox.put(self._hello)
        with connection.channel:
            try:
                for command in connection.stub.Watch(
                    iter(outbox.get, None), metadata=connection.metadata, compression=COMPRESSION
                ):
                    self._link, self.refusal = self._link or (outbox, Encoder()), ""
                    self._obey(command)
            except grpc.RpcError as error:
                self.refusal = (error.details() or "") if error.code() in _REFUSALS else ""
            accepted, self._link = self.is_up, None
            outbox.put(None)
        return accepted
