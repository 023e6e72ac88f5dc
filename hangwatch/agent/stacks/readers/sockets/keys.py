"""The keys by which the two sides of a connection find each other."""

from hashlib import blake2b

from hangwatch.agent.system import connections, proc
from hangwatch.agent.system.connections import End


class Keys:
    """Those of one process. They are digests, since a Unix socket's path may hold anything."""

    def __init__(self, pid: int) -> None:
        self._here = proc.boot_id() + connections.namespace_of(pid)

    def of_end(self, end: End) -> str:
        return self._key(end, end.client, end.side == "client")

    def of_far_end(self, end: End) -> str:
        return self._key(end, end.client, end.side != "client")

    def of_address(self, end: End) -> str:
        """Returns the key of the address that was called, which may be one of a listener's many."""
        return self._key(end)

    def _key(self, end: End, *more: object) -> str:
        # Every host has a loopback, and many have the same address on a bridge such as docker0.
        server = end.server
        is_local = not server.port or server.is_loopback or server.host == end.client.host
        text = repr((server, *more, self._here * is_local))
        return "socket:" + blake2b(text.encode(), digest_size=8).hexdigest()
