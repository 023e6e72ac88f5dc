"""The agents' one stream to the coordinator, which is dialled again whenever it breaks."""

import queue
import threading
import time
from collections.abc import Callable

import grpc

from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.channel import Connection

_REDIAL_S = 0.5
_REFUSALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)


class Link:
    def __init__(
        self, connection: Connection, hello: pb.Heartbeat, obey: Callable[[pb.Command], None]
    ) -> None:
        self._connection, self._hello, self._obey = connection, hello, obey
        self._outbox: queue.SimpleQueue[pb.Heartbeat | None] | None = None
        self.refusal = ""
        threading.Thread(target=self._keep_dialling, daemon=True).start()

    @property
    def is_up(self) -> bool:
        return self._outbox is not None

    def send(self, heartbeat: pb.Heartbeat) -> None:
        """Heartbeats are dropped while the link is down or slow: old ones are of no use."""
        outbox = self._outbox
        if outbox is not None and (outbox.qsize() < 2 or heartbeat.answers):
            outbox.put(heartbeat)

    def _keep_dialling(self) -> None:
        while True:
            outbox: queue.SimpleQueue[pb.Heartbeat | None] = queue.SimpleQueue()
            outbox.put(self._hello)
            try:
                for command in self._connection.stub.Watch(
                    iter(outbox.get, None), metadata=self._connection.metadata, wait_for_ready=True
                ):
                    self._outbox, self.refusal = outbox, ""
                    self._obey(command)
            except grpc.RpcError as error:
                self.refusal = (error.details() or "") if error.code() in _REFUSALS else ""
            self._outbox = None
            outbox.put(None)
            time.sleep(_REDIAL_S)
