"""Connecting to a coordinator."""

from typing import Any

import grpc

from hangwatch import __version__
from hangwatch.rpc.watch_pb2_grpc import CoordinatorStub

SECRET_KEY = "hangwatch-secret"
VERSION_KEY = "hangwatch-version"
# A host's stacks: a few hundred threads on each of a few dozen ranks stay well below this.
# A host's ranks repeat each other, and gRPC keeps 64 kB for each stream whose messages are large.
COMPRESSION = grpc.Compression.Deflate
MAX_HEARTBEAT_BYTES = 16 << 20

CLIENT_OPTIONS = [
    ("grpc.enable_http_proxy", 0),  # clusters set http_proxy for downloads, not for this
    ("grpc.max_receive_message_length", 256 << 20),
    # A caller may start a moment before its coordinator listens.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
    # Without pings, a stream over a cut link would be given up only after many minutes.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]


def metadata(secret: str) -> tuple[tuple[str, str], ...]:
    """Returns what every call has to carry."""
    return (SECRET_KEY, secret), (VERSION_KEY, __version__)


class Connection:
    def __init__(
        self, address: str, secret: str, authority: bytes = b"", name: str = "", api: Any = grpc
    ) -> None:
        """Opens a channel; with an `authority`, over TLS and only to a server called `name`.

        `api` is `grpc` or `grpc.aio`.
        """
        if authority:
            options = [*CLIENT_OPTIONS, ("grpc.ssl_target_name_override", name)]
            credentials = grpc.ssl_channel_credentials(authority)
            self.channel = api.secure_channel(address, credentials, options)
        else:
            self.channel = api.insecure_channel(address, CLIENT_OPTIONS)
        self.stub: Any = CoordinatorStub(self.channel)  # type: ignore[no-untyped-call]
        self.metadata = metadata(secret)
