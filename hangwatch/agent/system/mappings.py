"""A process's memory map, who shares its memory, and the libraries that a blocked thread is in."""

import re
import struct
from bisect import bisect_right
from functools import lru_cache
from typing import NamedTuple

from cachetools.func import ttl_cache

from hangwatch.agent.system import proc, syscalls

_STACK_BYTES = 2048  # the frames of the C library's wait, and the first of its caller
_WAIT_BYTES = 512  # less than Python's own frames take, from a function down to a lock's wait
_WHOLE_STACK_BYTES = 1 << 18
_SHARED = re.compile(r" rw.s \w+ (\S+) (\d+) ")  # device and inode
_C_LIBRARY = ("libc.", "libc-", "libpthread", "ld-")


class Mapping(NamedTuple):
    start: int
    end: int
    is_shared: bool
    is_code: bool
    file: tuple[str, str]  # device and inode
    folder: str  # as the process sees it
    name: str


@ttl_cache(maxsize=16, ttl=3)
def of(pid: int) -> list[Mapping]:
    found = []
    for line in proc.read(f"/proc/{pid}/maps").split("\n")[:-1]:
        addresses, mode, _, device, inode, *path = line.split(None, 5)
        start, end = (int(address, 16) for address in addresses.split("-"))
        folder, _, name = "".join(path).rpartition("/")
        found.append(Mapping(start, end, "s" in mode, "x" in mode, (device, inode), folder, name))
    return found


def at(pid: int, address: int) -> Mapping | None:
    table = of(pid)
    index = bisect_right(table, address, key=lambda mapping: mapping.start) - 1
    return table[index] if index >= 0 and address < table[index].end else None


def sharers(mapping: Mapping) -> list[int]:
    """Returns the processes that have the same memory, as of a few seconds ago."""
    return [pid for pid, files in _shared_files().items() if mapping.file in files]


@ttl_cache(maxsize=1, ttl=3)
def _shared_files() -> dict[int, frozenset[tuple[str, str]]]:
    sizes = {pid: proc.read_short(f"/proc/{pid}/statm") for pid in proc.numbered("/proc")}
    return {pid: _shared_by(pid, size.partition(" ")[0]) for pid, size in sizes.items()}


@lru_cache(maxsize=4096)
def _shared_by(pid: int, _size: str) -> frozenset[tuple[str, str]]:
    """Reads a map again only once its size has changed, since a framework's takes milliseconds."""
    return frozenset(_SHARED.findall(proc.read(f"/proc/{pid}/maps")))


def libraries_of(pid: int, tid: int) -> set[str]:
    """Returns the names of the files that the top of its stack returns into, without pausing it."""
    return set(_libraries(pid, syscalls.current(pid, tid)))


def nearest_libraries_of(pid: int, tid: int) -> set[str]:
    """Returns the caller of the C library's wait, with few others. Some may be left over."""
    return set(_libraries(pid, syscalls.current(pid, tid), _WAIT_BYTES))


def caller_of(pid: int, call: syscalls.Syscall) -> str:
    """Returns the name of the innermost file, but for the C library, behind a system call."""
    own = at(pid, call.instruction)
    names = (*([own.name] if own else []), *_libraries(pid, call))
    return next((name for name in names if not name.startswith(_C_LIBRARY)), "")


def direct_caller_of(pid: int, tid: int) -> str:
    """Returns the name of the file that has called the C library's `syscall`, if one has.

    That has no frame, so on x86-64 the top of the stack is its return address, and is not aligned
    as it is in a frame. Any word below may be left over from an earlier call, or an earlier thread.
    """
    call = syscalls.current(pid, tid)
    if call.stack % 16 != 8:
        return ""
    return next(iter(_libraries(pid, call, 8)), "")


def starter_of(pid: int, tid: int) -> str:
    """Returns the name of the outermost file on a blocked thread's stack, but for the runtime's."""
    call = syscalls.current(pid, tid)
    stack = at(pid, call.stack)
    if stack is None or stack.end - call.stack > _WHOLE_STACK_BYTES:
        return ""
    names = reversed(_libraries(pid, call, stack.end - call.stack))
    return next((name for name in names if not name.startswith((*_C_LIBRARY, "libstdc++"))), "")


def may_be_inside(pid: int, tid: int, folder: str) -> bool:
    """Tells whether a library in a folder of that name may be anywhere on a thread's stack."""
    code = [each for each in of(pid) if each.is_code and each.folder.endswith(f"/{folder}")]
    if not code:
        return False
    call = syscalls.current(pid, tid)
    stack = at(pid, call.stack)
    if stack is None:  # it is running
        return True
    data = proc.memory(pid, call.stack, min(stack.end - call.stack, _WHOLE_STACK_BYTES))
    words = set(struct.unpack_from(f"{len(data) // 8}Q", data))
    return any(each.start <= word < each.end for each in code for word in words)


def _libraries(pid: int, call: syscalls.Syscall, nbytes: int = _STACK_BYTES) -> list[str]:
    data = proc.memory(pid, call.stack, nbytes)
    words = [word for (word,) in struct.iter_unpack("Q", data[: len(data) // 8 * 8])]
    names = {word: found.name for word in set(words) if (found := at(pid, word)) and found.is_code}
    return [names[word] for word in words if word in names]
