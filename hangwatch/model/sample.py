"""What the agent reads of a quiet rank, about once a second. It never leaves the host."""

from typing import Literal

from hangwatch.model.base import Record
from hangwatch.model.stack import Blocker, Dump

Role = Literal[
    "user",  # the main thread, or one that Python started and that may communicate
    "calling",  # such a thread inside an operation, where it may spin though it only waits
    "service",  # keeps a library ticking, even on a stuck rank
    "other",  # native, or of another process
]

_BULK_SEGMENT_BYTES = 512  # more than the pings of a store or a controller


class ThreadSample(Record):
    role: Role
    wakes: int = 0  # this and the next four only grow
    ran: float = 0.0
    waited: float = 0.0  # for a core
    read: int = 0  # these two only for threads whose work is set apart from their process's
    written: int = 0
    blocker: Blocker | None = None  # None if it was not looked at
    wakers: tuple[int, ...] | None = None  # the other processes that could end its wait, if known
    is_runtimes: bool = False  # a runtime started it, and has been given nothing to call back
    in_runtime: bool = False  # it waits inside one


class Traffic(Record):
    """What one TCP socket has carried."""

    received: int = 0
    sent: int = 0
    segments: int = 0  # that held data


def bulk_traffic(before: dict[int, Traffic], now: dict[int, Traffic]) -> tuple[int, int]:
    """Returns the bytes received and sent in between, but for sockets that were only polling."""
    received = sent = 0
    for inode, traffic in now.items():
        then = before.get(inode) or Traffic()
        inward, outward = traffic.received - then.received, traffic.sent - then.sent
        if inward + outward >= _BULK_SEGMENT_BYTES * (traffic.segments - then.segments):
            received, sent = received + inward, sent + outward
    return received, sent


class ProcessSample(Record):
    cpu: float = 0.0
    read: int = 0
    written: int = 0
    memory: int = 0
    threads: dict[int, ThreadSample] = {}
    is_whole: bool = False  # every thread was looked at
    awaits_signal: bool = False  # the user's handler of one could end any wait
    awaits_end: bool = False  # the same, for the signals that ask a job to end
    works_for_rank: bool = True  # False: it could end a wait, but its work is its own


class Sample(Record):
    at: float
    pid: int
    processes: dict[int, ProcessSample]
    sockets: dict[int, Traffic] | None = None  # by inode; None if they were not read
    network: int = 0  # bytes, of the whole host
    probed: bool = True
    disturbed: bool = False  # hangwatch woke the rank itself since the last one, for its stacks
    compiles: bool = False
    awaits_request: bool = False  # it is a server, or works for one, and no client waits
    held_for: float | None = None  # how long a client has waited at most, if its socket shows that
    is_helper: bool = False  # nobody waits for it, and the rest of the command goes on
    talked_at: float = 0.0  # when a thread beside the main one last communicated
    nbytes: int = 0  # that the rank's operations have carried
    dump: Dump | None = None  # stacks, if there are new ones
    trail: tuple[int, ...] = ()  # their main thread, then each that the one before waits for
    hosted_in: int = 0  # the main thread; by default the process's first

    @property
    def main_tid(self) -> int:
        return self.hosted_in or self.pid

    @property
    def main(self) -> ThreadSample:
        return self.processes[self.pid].threads[self.main_tid]
