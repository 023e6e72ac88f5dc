"""Small reads of /proc. A process can vanish at any moment, so each gives an empty answer then.

psutil has most of these, but not for single threads, and takes several times as long.
"""

import os
import time
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from hangwatch.os_text import as_text

_PAGE = os.sysconf("SC_PAGE_SIZE")
TICK = 1 / os.sysconf("SC_CLK_TCK")


def read(path: str) -> str:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return ""
    try:
        data = b""
        while chunk := os.read(descriptor, 65536):
            data += chunk
        return as_text(data)
    except OSError:
        return ""
    finally:
        os.close(descriptor)


def read_short(path: str) -> str:
    """Returns the text of a file of a few lines in one read, or "" if it cannot be read."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return ""
    try:
        return os.read(descriptor, _PAGE).decode(errors="replace")
    except OSError:
        return ""
    finally:
        os.close(descriptor)


def link(path: str) -> str:
    try:
        return as_text(os.readlink(os.fsencode(path)))
    except OSError:
        return ""


def numbered(path: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(path) if name.isdecimal()]
    except OSError:
        return []


def fields(path: str) -> dict[str, str]:
    """Parses a file of `name: value` or `name value` lines."""
    pairs = (line.split(None, 1) for line in read(path).splitlines())
    return {pair[0].rstrip(":"): pair[1] for pair in pairs if len(pair) == 2}


class Stat(NamedTuple):
    name: str
    state: str
    parent: int
    reaped_cpu: float  # of the children that it has waited for
    threads: int
    started: int  # in ticks since boot
    memory: int
    exit_code: int  # of a zombie
    flags: int


def stat(pid: int) -> Stat | None:
    head, _, tail = read_short(f"/proc/{pid}/stat").rpartition(")")
    words = tail.split()
    if len(words) < 50:
        return None
    return Stat(
        name=head.partition("(")[2],
        state=words[0],
        parent=int(words[1]),
        reaped_cpu=(int(words[13]) + int(words[14])) * TICK,
        threads=int(words[17]),
        started=int(words[19]),
        memory=int(words[21]) * _PAGE,
        exit_code=int(words[49]),
        flags=int(words[6]),
    )


def age(path: str) -> float:
    """Returns the seconds since a process or thread began, given its folder."""
    words = read(f"{path}/stat").rpartition(")")[2].split()
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(words[19]) * TICK if words else 0.0


def cpu_seconds(pid: int) -> float:
    """Returns the CPU time of all the process's threads, from clock_getcpuclockid's clock."""
    try:
        return time.clock_gettime((~pid << 3) | 2)
    except OSError:
        return 0.0


class Schedule(NamedTuple):
    ran: float = 0.0
    waited: float = 0.0  # for a core
    slices: int = 0  # grows each time the thread wakes


def schedule(pid: int, tid: int) -> Schedule:
    words = read_short(f"/proc/{pid}/task/{tid}/schedstat").split()
    return (
        Schedule(int(words[0]) / 1e9, int(words[1]) / 1e9, int(words[2])) if words else Schedule()
    )


def bytes_moved(path: str) -> tuple[int, int]:
    """Returns the bytes read and written by a process or thread, through mapped files too.

    `path` is its folder in /proc.
    """
    io = fields(f"{path}/io")
    return (
        max(int(io.get("rchar", 0)), int(io.get("read_bytes", 0))),
        max(int(io.get("wchar", 0)), int(io.get("write_bytes", 0))),
    )


def descriptors(pid: int) -> dict[int, str]:
    """Returns what each of the process's descriptors leads to."""
    folder = f"/proc/{pid}/fd"
    return {number: link(f"{folder}/{number}") for number in numbered(folder)}


def handles(pid: int, signal: int) -> bool:
    """Tells whether the process has a handler for the signal."""
    caught = int(fields(f"/proc/{pid}/status").get("SigCgt", "0"), 16)
    return bool(caught >> (signal - 1) & 1)


def threads(pid: int) -> list[int]:
    return numbered(f"/proc/{pid}/task")


def descendants(pid: int) -> dict[int, int]:
    """Returns each descendant of the process with its parent, parents first."""
    found: dict[int, int] = {}
    queue = [pid]
    for parent in queue:
        for child in _children(parent):
            if child not in found:
                found[child] = parent
                queue.append(child)
    return found


def _children(pid: int) -> list[int]:
    if not os.path.exists("/proc/thread-self/children"):  # a kernel built without it
        return [other for other in numbered("/proc") if (s := stat(other)) and s.parent == pid]
    lists = (read(f"/proc/{pid}/task/{tid}/children") for tid in threads(pid))
    return [int(child) for text in lists for child in text.split()]


def ancestors(pid: int) -> list[int]:
    found: list[int] = []
    while (status := stat(pid)) and status.parent > 0:
        pid = status.parent
        found.append(pid)
    return found


def all_ancestors(pids: Iterable[int]) -> set[int]:
    """Returns the ancestors of any of these processes. Those that they share are read once."""
    found: set[int] = set()
    for pid in pids:
        while (status := stat(pid)) and status.parent > 0 and status.parent not in found:
            pid = status.parent
            found.add(pid)
    return found


def environment(pid: int) -> dict[str, str]:
    entries = (entry.partition("=") for entry in read(f"/proc/{pid}/environ").split("\0"))
    return {name: value for name, _, value in entries if name}


def command(pid: int) -> list[str]:
    return read(f"/proc/{pid}/cmdline").split("\0")[:-1]


def memory(pid: int, address: int, length: int) -> bytes:
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as file:
            return os.pread(file.fileno(), length, address)
    except (OSError, OverflowError):
        return b""


def stopped_by(pid: int, state: str) -> str:
    """Returns what has stopped a process in this state, or "" if it is not stopped."""
    if state == "T":
        return "a signal"
    if state == "t":
        tracer = int(fields(f"/proc/{pid}/status").get("TracerPid", 0))
        found = stat(tracer)
        return f"a debugger ({found.name}, pid {tracer})" if found else "a debugger"
    return ""


@cache
def boot_id() -> str:
    return read("/proc/sys/kernel/random/boot_id")
