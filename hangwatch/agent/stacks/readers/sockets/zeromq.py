"""What libzmq's own threads hide: which connections are behind one of pyzmq's sockets."""

import struct
from typing import NamedTuple

from hangwatch.agent.stacks.readers.sockets.holdings import Holdings
from hangwatch.agent.stacks.variables import LiveThread
from hangwatch.agent.system.objects import Objects

THREAD_NAME = "ZMQbg/"
ANSWERING = ("REP", "ROUTER")  # types of socket that take requests
TWO_WAY = (*ANSWERING, "DEALER", "PAIR")

# In libzmq's socket_base_t, two std::map come just before the tag. The first has the endpoints.
_TAG = struct.pack("I", 0xBADDECAF)
_OBJECT_BYTES, _MAP_BYTES = 4096, 48
_ROOT = 16  # in a map
_LEFT, _RIGHT, _KEY = 16, 24, 32  # in its nodes
_HANDLE = (16, 24, 32)  # where versions of pyzmq have it
_MOST_ENDPOINTS, _LONGEST_ENDPOINT = 256, 320


class ZmqSocket(NamedTuple):
    handle: int  # which its shadows share
    kind: str  # such as "REQ"
    addresses: tuple[str, ...]  # that it is bound or connected to


def socket_at(objects: Objects, obj: int) -> ZmqSocket | None:
    kind = objects.text(objects.attribute(obj, "_type_name"))
    for offset in _HANDLE:
        handle = objects.word(obj + offset)
        tag = objects.read(handle, _OBJECT_BYTES).find(_TAG)
        # A Python object may lie just before the socket of another, but begins with no pointer.
        if tag > 0 and objects.read(objects.word(handle), 1):
            endpoints = _endpoints(objects, handle + tag - 2 * _MAP_BYTES)
            return ZmqSocket(handle, kind, tuple(dict.fromkeys(endpoints)))
    return None


def _endpoints(objects: Objects, table: int) -> list[str]:
    found, nodes = [], [objects.word(table + _ROOT)]
    for node in nodes:
        if node and len(nodes) < _MOST_ENDPOINTS:
            text = objects.read(objects.word(node + _KEY), _LONGEST_ENDPOINT).partition(b"\0")[0]
            scheme, _, address = text.decode(errors="replace").partition("://")
            if scheme in ("tcp", "ipc"):
                found.append(address.rpartition(";")[2])  # which may follow the caller's own
            nodes += objects.word(node + _LEFT), objects.word(node + _RIGHT)
    return found


def awaited(holdings: Holdings, thread: LiveThread) -> list[int]:
    """Returns the sockets of a thread that is blocked in libzmq, or of a task that may be."""
    objects = holdings.objects
    calls = [call for call in thread.calls[:1] if "/zmq/" in call.frame.file]
    found = [call.variables.get("self", 0) for call in calls] or holdings.on_line(thread)
    for poller in list(found):
        if objects.is_a(poller, "Poller"):
            pairs = objects.items(objects.attribute(poller, "sockets"))
            found += [item for pair in pairs for item in objects.items(pair)[:1]]
    return [obj for obj in found if holdings.sort_of(obj) == "zmq"]
