"""Small reads of /proc. A process can vanish at any moment, so each gives an empty answer then.

psutil has most of these, but not for single threads, and takes several times as long.
"""

import os
import time
from collections.abc import Iterable
from typing import NamedTuple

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
        return data.decode(errors="replace")
    except OSError:
        return ""
    finally:
        os.close(descriptor)


def read_short(path: str) -> str:
    """A file of a few lines, which the kernel gives in one piece."""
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
        return os.readlink(os.fsencode(path)).decode(errors="replace")
    except OSError:
        return ""


def numbered(path: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(path) if name.isdecimal()]
    except OSError:
        return []


def fields(path: str) -> dict[str, str]:
    """A file of `name: value` or `name value` lines."""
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
    )


def age(path: str) -> float:
    """Seconds since a process or thread began, given its folder."""
    words = read(f"{path}/stat").rpartition(")")[2].split()
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(words[19]) * TICK if words else 0.0


def cpu_seconds(pid: int) -> float:
    """Of all its threads, to the nanosecond: this is the clock that clock_getcpuclockid names."""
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
    """Read and written by a process or thread, given its folder; through mapped files too."""
    io = fields(f"{path}/io")
    return (
        max(int(io.get("rchar", 0)), int(io.get("read_bytes", 0))),
        max(int(io.get("wchar", 0)), int(io.get("write_bytes", 0))),
    )


def network_bytes(pid: int) -> int:
    """In and out of the process's network namespace, loopback aside."""
    rows = (
        line.replace(":", " ").split() for line in read(f"/proc/{pid}/net/dev").splitlines()[2:]
    )
    return sum(int(row[1]) + int(row[9]) for row in rows if row[0] != "lo")


def threads(pid: int) -> list[int]:
    return numbered(f"/proc/{pid}/task")


def descendants(pid: int) -> dict[int, int]:
    """Each with its parent, parents first."""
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
    """Of any of them. Those that they share are read once."""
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


def cgroup_folders(pid: int, controller: str) -> list[str]:
    """The process's cgroup under version 1 of that controller, then under version 2."""
    found = []
    for line in read(f"/proc/{pid}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            found += [f"/sys/fs/cgroup/{controller}{path}", f"/sys/fs/cgroup/{controller}"]
        elif not controllers:
            found += [f"/sys/fs/cgroup{path}", f"/sys/fs/cgroup/unified{path}"]
    return [folder for folder in found if os.path.exists(f"{folder}/cgroup.procs")]


def stopped_by(pid: int, state: str) -> str:
    """What keeps the process from running at all; empty if nothing does."""
    if state == "T":
        return "a signal"
    if state == "t":
        tracer = int(fields(f"/proc/{pid}/status").get("TracerPid", 0))
        found = stat(tracer)
        return f"a debugger ({found.name}, pid {tracer})" if found else "a debugger"
    for folder in cgroup_folders(pid, "freezer") if state != "R" else ():
        if read(f"{folder}/freezer.state").startswith("FROZEN") or (
            fields(f"{folder}/cgroup.events").get("frozen") == "1"
        ):
            return f"a frozen cgroup ({folder})"
    return ""
