"""The TCP and Unix stream sockets of a network namespace, with both ends of each."""

import os
import socket
import struct
import sys
from collections.abc import Iterator
from math import inf
from typing import Literal, NamedTuple

from cachetools.func import ttl_cache

from hangwatch.agent.system import proc, sockets

_ESTABLISHED, _CONNECTING, _HALF_CLOSED, _LISTENING = 1, 2, 8, 10
_STATES = 1 << _ESTABLISHED | 1 << _CONNECTING | 1 << _HALF_CLOSED | 1 << _LISTENING
_TCP = struct.Struct("!BB2xHH16s16s")  # family, state, both ports and both addresses
_UNIX = struct.Struct("xBBxI")  # type, state and inode
_TCP_INFO = 2
_NAME, _FILE, _PEER, _QUEUED = range(4)  # attributes of a Unix socket
_MAPPED = bytes(10) + b"\xff\xff"  # begins an IPv4 address in an IPv6 socket


class Address(NamedTuple):
    host: str  # of a Unix socket, its path
    port: int = 0  # 0 for a Unix socket
    file: str = ""  # its device and inode, since one path may be many files

    def __str__(self) -> str:
        if not self.port:
            return self.host
        if ":" in self.host:
            return f"[{self.host}]:{self.port}"
        return f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return self.host.startswith("127.") or self.host == "::1"

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", "::")

    def takes(self, called: "Address") -> bool:
        """Tells whether a socket that listens here gets the calls to that address."""
        return self == called or (self.is_wildcard and self.port == called.port)


class End(NamedTuple):
    """A socket that listens, or one end of a connection."""

    inode: int  # 0 while it waits to be accepted
    side: Literal["listener", "server", "client"]
    server: Address
    client: Address = Address("")  # of a Unix socket, the inode
    spoke_last: Literal["we", "peer", "nobody", "unknown"] = "unknown"
    has_unread: bool = False
    is_open: bool = True  # the peer may still send
    heard_ago: float = inf  # seconds since it last did


def namespace_of(pid: int) -> str:
    return proc.link(f"/proc/{pid}/ns/net")


def ends_around(pid: int) -> list[End]:
    """Returns those of the process's namespace, as of a moment ago."""
    if namespace_of(pid) in ("", namespace_of(os.getpid())) and (found := _own_namespace()):
        return found
    return _with_sides(list(_listed_tcp(pid)))


@ttl_cache(maxsize=1, ttl=0.4)  # one read serves all of a host's processes
def _own_namespace() -> list[End]:
    return [*_with_sides(list(_tcp())), *_unix()]


def _with_sides(ends: list[End]) -> list[End]:
    """Turns round the connections that came to a listener, which were all taken for clients."""
    listeners: dict[int, list[Address]] = {}
    for end in ends:
        if end.side == "listener":
            listeners.setdefault(end.server.port, []).append(end.server)
    found = []
    for end in ends:
        if any(each.takes(end.client) for each in listeners.get(end.client.port, ())):
            end = end._replace(side="server", server=end.client, client=end.server)
        found.append(end)
    return found


def _host(raw: bytes) -> str:
    raw = raw.removeprefix(_MAPPED)
    if len(raw) == 4:
        return socket.inet_ntoa(raw)
    return socket.inet_ntop(socket.AF_INET6, raw)


def _tcp_end(inode: int, state: int, near: Address, far: Address, unread: int) -> End:
    if state == _LISTENING:
        return End(inode, "listener", near)
    is_open = state != _HALF_CLOSED
    # The end of the stream counts as one byte.
    return End(inode, "client", far, near, has_unread=unread > (not is_open), is_open=is_open)


def _tcp() -> Iterator[End]:
    for message in sockets.tcp_messages(_STATES):
        family, state, near_port, far_port, near, far = _TCP.unpack_from(message)
        if family == socket.AF_INET:
            near, far = near[:4], far[:4]
        unread, inode = struct.unpack_from("I8xI", message, 56)
        near, far = Address(_host(near), near_port), Address(_host(far), far_port)
        info = sockets.attribute(message, 72, _TCP_INFO)
        end = _tcp_end(inode, state, near, far, unread)
        yield end._replace(spoke_last=sockets.last_speaker(info), heard_ago=sockets.heard_ago(info))


def _listed_tcp(pid: int) -> Iterator[End]:
    """Reads /proc, which says less, but says it of any namespace and in any sandbox."""
    for table in ("tcp", "tcp6"):
        for line in proc.read(f"/proc/{pid}/net/{table}").splitlines()[1:]:
            words = line.split()
            state, unread = int(words[3], 16), int(words[4].partition(":")[2], 16)
            if _STATES >> state & 1:
                near, far = map(listed_address, words[1:3])
                yield _tcp_end(int(words[9]), state, near, far, unread)


def listed_address(text: str) -> Address:
    """Parses one such as "0100007F:1F40"."""
    host, port = text.split(":")
    words = (int(host[at : at + 8], 16) for at in range(0, len(host), 8))
    return Address(_host(b"".join(w.to_bytes(4, sys.byteorder) for w in words)), int(port, 16))


def _unix() -> Iterator[End]:
    """Leaves out those that were made as a pair. An accepted one has its listener's name."""
    shown = 1 << _NAME | 1 << _FILE | 1 << _PEER | 1 << _QUEUED
    for message in sockets.dump(struct.pack("BxxxIII8x", socket.AF_UNIX, _STATES, 0, shown)):
        kind, state, inode = _UNIX.unpack_from(message)
        name, file, peer, queued = (sockets.attribute(message, 16, at) for at in range(4))
        if kind == socket.SOCK_DGRAM or not name:
            continue
        path = name.rstrip(b"\0").replace(b"\0", b"@").decode(errors="replace")
        server = Address(path, file=file.hex())
        if state == _LISTENING:
            yield End(inode, "listener", server)
        accepted = bool(peer) * inode
        for (client,) in struct.iter_unpack("I", peer or queued):
            yield End(accepted, "server", server, Address(str(client)), is_open=bool(client))
            if client:
                yield End(client, "client", server, Address(str(client)))
