"""Who has the lock that a thread wants, or the other end of its pipe."""

import os
import time
from functools import lru_cache

from hangwatch.agent import proc
from hangwatch.model.stack import Process

_REMEMBER_S = 5  # finding a pipe's other end reads every descriptor on the host


def _process(pid: int) -> Process | None:
    found = proc.stat(pid)
    return Process(pid, found.name) if found else None


def of_lock(pid: int, descriptor: int) -> Process | None:
    """None for a lock that is held from another host, or from outside our PID namespace."""
    inode = proc.fields(f"/proc/{pid}/fdinfo/{descriptor}").get("ino")
    # "3: FLOCK ADVISORY WRITE 4411 08:01:1234 0 EOF", and below it "3: -> FLOCK ..." for a waiter.
    locks = [line.split() for line in proc.read("/proc/locks").splitlines()]
    wanted = {words[0] for words in locks if words[1] == "->" and words[5] == str(pid)}
    for words in locks:
        if words[1] != "->" and (words[0] in wanted if wanted else words[5].endswith(f":{inode}")):
            return _process(int(words[4]))
    return None


def of_pipe(pid: int, target: str, writing: bool) -> Process | None:
    return _of_pipe(pid, target, writing, int(time.monotonic() / _REMEMBER_S))


@lru_cache(maxsize=256)
def _of_pipe(pid: int, target: str, writing: bool, _period: int) -> Process | None:
    # Forked children hold both ends of many pipes, so the process itself is the last resort.
    for other in sorted(proc.numbered("/proc"), key=lambda other: (other == pid, -other)):
        for descriptor in proc.numbered(f"/proc/{other}/fd"):
            if proc.link(f"/proc/{other}/fd/{descriptor}") == target:
                flags = int(proc.fields(f"/proc/{other}/fdinfo/{descriptor}").get("flags", "0"), 8)
                if flags & os.O_ACCMODE != (os.O_WRONLY if writing else os.O_RDONLY):
                    return _process(other)
    return None
