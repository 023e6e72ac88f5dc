"""Asks the kernel's sock_diag interface what /proc does not say of sockets. See sock_diag(7)."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from typing import Literal

from hangwatch.model.sample import Traffic

_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_HEADER, _ATTRIBUTE = struct.Struct("IHHII"), struct.Struct("HH")
_CONNECTED = 1 << 1 | 1 << 8  # ESTABLISHED and CLOSE_WAIT
_LISTENING = 1 << 10
_INET_INFO = _UNIX_PEER = 2  # attributes
_UNIX_SHOW_NAME, _UNIX_NAME = 1, 0
_UNIX_SHOW_PEER = 4
# Of tcp_info: bytes_acked, bytes_received, data_segs_in and data_segs_out.
_COUNTS = struct.Struct("120xQQ16xII")
_SILENCES = struct.Struct("44xI4xI")  # last_data_sent and last_data_recv


def tcp_traffic() -> dict[int, Traffic]:
    """Returns the counts of every connection in our network namespace, by inode."""
    found = {}
    for inode, _, info in _tcp(_CONNECTED):
        if len(info) >= _COUNTS.size:
            sent, received, *segments = _COUNTS.unpack_from(info)
            found[inode] = Traffic(received, sent, sum(segments))
    return found


def served_ports() -> tuple[dict[int, int], dict[int, float]]:
    """Returns the port of each socket that listens or was accepted, by inode; 0 for a Unix one.

    With them come the ports on which some client has had the last word, and the longest that one
    has waited since.
    """
    by_inode = {inode: port for inode, port, _ in _tcp(_LISTENING)}
    listening, unanswered = set(by_inode.values()), dict[int, float]()
    for inode, port, info in _tcp(_CONNECTED):
        if port in listening and len(info) >= _COUNTS.size:
            by_inode[inode] = port
            if last_speaker(info) == "peer":
                unanswered[port] = max(unanswered.get(port, 0.0), heard_ago(info))
    for message in dump(struct.pack("BxxxIII8x", socket.AF_UNIX, _LISTENING, 0, 0)):
        by_inode[struct.unpack_from("I", message, 4)[0]] = 0
    return by_inode, unanswered


def last_speaker(info: bytes) -> Literal["we", "peer", "nobody", "unknown"]:
    """Reads a tcp_info. Its clock is too coarse to order a request and a quick answer."""
    if len(info) < _COUNTS.size:
        return "unknown"
    since_sent, since_received = _SILENCES.unpack_from(info)
    _, _, segments_in, segments_out = _COUNTS.unpack_from(info)
    if not segments_in:
        return "we" if segments_out else "nobody"
    if since_received < since_sent or not segments_out:
        return "peer"
    if since_received == since_sent:
        return "unknown"
    return "we"


def heard_ago(info: bytes) -> float:
    """Reads from a tcp_info the seconds since the peer last sent data, which may be never."""
    if len(info) < _COUNTS.size or not _COUNTS.unpack_from(info)[2]:
        return inf
    return float(_SILENCES.unpack_from(info)[1]) / 1000


def _tcp(states: int) -> Iterator[tuple[int, int, bytes]]:
    """Yields the inode, local port and tcp_info of each socket in those states."""
    for message in tcp_messages(states):
        (inode,) = struct.unpack_from("I", message, 68)
        (port,) = struct.unpack_from("!H", message, 4)
        yield inode, port, attribute(message, 72, _INET_INFO)


def tcp_messages(states: int) -> Iterator[bytes]:
    for family in (socket.AF_INET, socket.AF_INET6):
        yield from dump(
            struct.pack("BBBxI48x", family, socket.IPPROTO_TCP, 1 << _INET_INFO - 1, states)
        )


def unix_peers() -> dict[int, int]:
    """Returns the inode at the other end of each connected Unix socket."""
    request = struct.pack("BxxxIII8x", socket.AF_UNIX, _CONNECTED, 0, _UNIX_SHOW_PEER)
    return {
        struct.unpack_from("I", message, 4)[0]: struct.unpack("I", peer)[0]
        for message in dump(request)
        if (peer := attribute(message, 16, _UNIX_PEER))
    }


def unix_pairs() -> dict[int, int]:
    """Returns the same for sockets that were made as a pair, which have no name at either end."""
    shown = _UNIX_SHOW_NAME | _UNIX_SHOW_PEER
    nameless = {
        struct.unpack_from("I", message, 4)[0]: struct.unpack("I", peer)[0]
        for message in dump(struct.pack("BxxxIII8x", socket.AF_UNIX, _CONNECTED, 0, shown))
        if (peer := attribute(message, 16, _UNIX_PEER)) and not attribute(message, 16, _UNIX_NAME)
    }
    return {inode: peer for inode, peer in nameless.items() if peer in nameless}


def dump(request: bytes) -> Iterator[bytes]:
    """Yields the answers; none where the kernel or a sandbox does not have the interface."""
    with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as link:
        link.settimeout(1)
        link.send(
            _HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP_REQUEST, 0, 0) + request
        )
        while data := link.recv(1 << 16):
            at = 0
            while at < len(data):
                length, kind, *_ = _HEADER.unpack_from(data, at)
                if kind != _BY_FAMILY:  # the end, or an error
                    return
                yield data[at + _HEADER.size : at + length]
                at += length + -length % 4


def attribute(message: bytes, at: int, wanted: int) -> bytes:
    while at + _ATTRIBUTE.size <= len(message):
        length, kind = _ATTRIBUTE.unpack_from(message, at)
        if kind == wanted:
            return message[at + _ATTRIBUTE.size : at + length]
        at += max(length + -length % 4, _ATTRIBUTE.size)
    return b""
