"""One process's sockets, and which of them its threads are blocked on."""

import os
import re
from functools import cached_property

from hangwatch.agent.system import connections, proc, syscalls
from hangwatch.agent.system.blockers import awaited_descriptors, watched_descriptors
from hangwatch.agent.system.connections import Address, End

_MOST_THREADS = 512  # that are looked at
_NUMERIC_HOST = re.compile(r"[\d.]+|[\da-f:]*:[\da-f:]*")


class OwnSockets:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._links = proc.descriptors(pid)
        inodes = {
            number: int(link[8:-1])
            for number, link in self._links.items()
            if link.startswith("socket:")
        }
        around = connections.ends_around(pid) if inodes else []
        by_inode = {end.inode: end for end in around}
        self.ends = {number: by_inode[each] for number, each in inodes.items() if each in by_inode}
        self._numbers = {end: number for number, end in self.ends.items()}
        self.listeners = self.of_side("listener")
        # Connections that the kernel has made for a listener, and that nobody has accepted.
        self.queued = [end for end in around if not end.inode and self.listener_of(end)]

    def of_side(self, side: str) -> list[End]:
        return [end for end in self._numbers if end.side == side]

    def listener_of(self, end: End) -> End | None:
        if end.side == "client":
            return None
        return next((each for each in self.listeners if each.server.takes(end.server)), None)

    def may_be_pythons(self, end: End) -> bool:
        """Python's close on exec, unlike those of Gloo and NCCL."""
        flags = proc.fields(f"/proc/{self.pid}/fdinfo/{self._numbers[end]}").get("flags", "0")
        return bool(int(flags, 8) & os.O_CLOEXEC)

    def awaited_by(self, tid: int) -> list[tuple[End, bool]]:
        """Returns each with whether it is to be written."""
        call = syscalls.current(self.pid, tid)
        if not call.args:
            return []
        if call.name == "epoll":
            waits = [(number, False) for number in watched_descriptors(self.pid, call.args[0])]
        else:
            waits = awaited_descriptors(self.pid, call) or []
        return [(self.ends[number], writing) for number, writing in waits if number in self.ends]

    def watched(self) -> set[End]:
        """Returns those that an event loop has, whether or not it is looking."""
        epolls = [number for number, link in self._links.items() if link.endswith("[eventpoll]")]
        numbers = [number for epoll in epolls for number in watched_descriptors(self.pid, epoll)]
        return {self.ends[number] for number in numbers if number in self.ends}

    @cached_property
    def thread_names(self) -> dict[int, str]:
        tids = proc.threads(self.pid)[:_MOST_THREADS]
        return {tid: proc.read_short(f"/proc/{self.pid}/task/{tid}/comm") for tid in tids}

    def at(self, address: str) -> list[End]:
        """Returns the connections to or from an address such as "host:80" or a path."""
        wanted = parsed_address(address)
        ends = [end for end in self._numbers if end.side != "listener"]
        ends = [end for end in ends if end.server.port == wanted.port]
        if wanted.is_wildcard:
            # A call to it arrives at a loopback address.
            accepted = [end for end in ends if end.side == "server"]
            return accepted or [end for end in ends if end.server.is_loopback]
        if not wanted.port or _NUMERIC_HOST.fullmatch(wanted.host):
            ends = [end for end in ends if end.server.host == wanted.host]
        # A name is never looked up. A process that calls itself is taken for the client.
        return [end for end in ends if end.side == "client"] or ends


def parsed_address(text: str) -> Address:
    host, _, port = text.rpartition(":")
    if host and port.isdecimal() and not text.startswith(("/", "@")):
        return Address(host.strip("[]").removeprefix("::ffff:"), int(port))
    return Address(text)
