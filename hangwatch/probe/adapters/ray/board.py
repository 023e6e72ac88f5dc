"""The file in which a driver or a worker of Ray shows the agent its calls.

It lies beside the flight logs, and a process that is no rank has one too. Ray keeps its calls in
C++, where nothing can be read from outside.
"""

from __future__ import annotations

import mmap
import os
from _struct import Struct

from ... import launchers
from ...flightlog.writer import never_free

SUFFIX = ".ray"
MAGIC = 0x68616E6772617901

# Positions in 64-bit words. Times are CLOCK_MONOTONIC nanoseconds.
AT_MAGIC = 0
AT_KIND = 1
AT_MOVED = 2  # when it last made a call or got a result; 0 if it never has
AT_WORKED = 3  # when it was last seen to have made progress of another kind
AT_WAITERS = 4  # who waits for a result, or keeps asking for one: these bits
MAIN_THREAD, ANOTHER = 1, 2
AT_UNANSWERED = 5  # how many of its calls' results it has not fetched
AT_IN_HAND = 6  # how many calls it is carrying out
AT_ASKED = 7  # the agent writes the time here, to have the waits explained
AT_ANSWERED = 8  # and finds it here once they are
AT_CONNECTED = 9
_HEADER_WORDS = 16

OWN_DRIVER, GUEST_DRIVER, WORKER = 1, 2, 3  # the first has started its cluster itself

TASK_ID_SIZE = 24
# A call in hand: its task's id, and the `id` of the asyncio task or the ident of the thread that
# runs it. The id stays when the call ends, since it says which actor this is.
SLOT = Struct(f"{TASK_ID_SIZE}sQ")
SLOTS_BYTES = 8 * _HEADER_WORDS
SLOT_COUNT = 2048

# Texts: each is a length, then bytes.
LENGTH = Struct("I")
AWAITED_BYTES = SLOTS_BYTES + SLOT.size * SLOT_COUNT  # the ids of the tasks that it waits for
AWAITED_SIZE = 8192
ANSWER_BYTES = AWAITED_BYTES + AWAITED_SIZE  # JSON
ANSWER_SIZE = 128 * 1024
ORIGIN_BYTES = ANSWER_BYTES + ANSWER_SIZE  # a worker's id, a space, and the path of its node's log
ORIGIN_SIZE = 8192
FILE_BYTES = ORIGIN_BYTES + ORIGIN_SIZE


def file_name(pid: int, started: int) -> str:
    return f"{pid}-{started}{SUFFIX}"


def task_key(task: bytes) -> str:
    return f"ray:task:{task.hex()}"


def actor_of(task: bytes) -> bytes:
    """Returns the id of the actor, which ends that of its task. A plain task has none."""
    actor = task[8:TASK_ID_SIZE]
    if actor.startswith(b"\xff" * 12) or not any(actor):
        return b""
    return actor


def creation_of(task: bytes) -> bytes:
    """Returns the id of the task that makes this one's actor."""
    return b"\xff" * 8 + task[8:]


def actor_key(actor: bytes) -> str:
    return f"ray:actor:{actor.hex()}"


class Board:
    """This process's board. Until `attach`, it is private memory that nobody reads."""

    def __init__(self) -> None:
        self.detach()

    def detach(self) -> None:
        self.path = ""
        self._use(mmap.mmap(-1, FILE_BYTES, flags=mmap.MAP_PRIVATE))

    def _use(self, memory: mmap.mmap) -> None:
        self.memory = memory
        self.words: memoryview[int] = memoryview(memory).cast("q")

    def attach(self, folder: str, kind: int) -> None:
        if not self.path:
            pid = os.getpid()
            path = os.path.join(folder, file_name(pid, launchers.start_of(pid)))
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                # A sparse file would turn a full disk into SIGBUS at some later write.
                os.posix_fallocate(descriptor, 0, FILE_BYTES)
                self._use(mmap.mmap(descriptor, FILE_BYTES))
            finally:
                os.close(descriptor)
            never_free(self.memory)
            self.path = path
        self.words[AT_KIND], self.words[AT_CONNECTED] = kind, 1
        self.words[AT_MAGIC] = MAGIC

    def write(self, start: int, data: bytes) -> None:
        self.memory[start : start + LENGTH.size + len(data)] = LENGTH.pack(len(data)) + data


own = Board()
