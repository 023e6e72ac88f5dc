"""Who has the lock that a thread wants, or the other end of its pipe."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cachetools.func import ttl_cache
from msgspec.structs import replace

from hangwatch.agent.system import proc, sockets
from hangwatch.model.stack import Blocker, Process

_REMEMBER_S = 4  # finding a pipe's other end reads every descriptor on the host
_socket_pairs = ttl_cache(maxsize=1, ttl=1)(sockets.unix_pairs)


class _Lock(NamedTuple):
    number: str
    taker: int
    inode: str
    extent: tuple[str, ...]  # its kind, file and range


def held_by(blocker: Blocker, waiter: int, pids: Iterable[int]) -> Blocker:
    """Returns the blocker with the first living process as its holder, and the rest beside it."""
    living = [Process(pid, found.name) for pid in dict.fromkeys(pids) if (found := proc.stat(pid))]
    if not living:
        return blocker
    others = tuple(process.pid for process in living[1:] if process.pid != waiter)
    return replace(blocker, holder=living[0], co_holders=others)


def named_in(blocker: Blocker) -> list[int]:
    if blocker.holder is None:
        return []
    return [blocker.holder.pid, *blocker.co_holders]


def of_lock(pid: int, descriptor: int) -> list[int]:
    """Returns none for a lock that is held from another host, or from outside our PID namespace.

    /proc/locks names the process that took a lock. But the lock belongs to the open file, which a
    child inherits and the taker may have closed since. Only fdinfo says who has it now.
    """
    places = set(openers(proc.link(f"/proc/{pid}/fd/{descriptor}")))
    lock = _lock_in_the_way(pid, descriptor)
    taker = 0
    if lock:
        taker = lock.taker
        # The list of openers may be older than a fork, and another mount has another path.
        for other in (taker, *proc.descendants(taker)):
            files = proc.descriptors(other).items()
            places.update((other, number) for number, target in files if target.startswith("/"))
    found = set()
    for other, number in places:
        if any(lock is None or each.extent == lock.extent for each in _held(other, number)):
            found.add(other)
    if proc.stat(taker) and not any(proc.descriptors(taker).values()):  # it is another user's
        found.add(taker)
    return sorted(found, key=lambda other: (other != taker, other == pid, other))


def lockers(path: str) -> list[int]:
    """Returns the processes that have any lock on a file."""
    return sorted({pid for pid, descriptor in openers(path) if _held(pid, descriptor)})


def _held(pid: int, descriptor: int) -> list[_Lock]:
    lines = proc.read(f"/proc/{pid}/fdinfo/{descriptor}").splitlines()
    return [_lock(line.split()[1:]) for line in lines if line.startswith("lock:")]


def _lock(words: list[str]) -> _Lock:
    """Parses the words of "3: FLOCK ADVISORY WRITE 4411 08:01:1234 0 EOF"."""
    return _Lock(words[0], int(words[4]), words[5].rpartition(":")[2], (words[1], *words[5:]))


def _lock_in_the_way(pid: int, descriptor: int) -> _Lock | None:
    inode = proc.fields(f"/proc/{pid}/fdinfo/{descriptor}").get("ino")
    # A waiter is listed below the lock, with the same number, as "3: -> FLOCK ...".
    lines = [line.split() for line in proc.read("/proc/locks").splitlines()]
    wanted = {words[0] for words in lines if words[1] == "->" and words[5] == str(pid)}
    locks = [_lock(words) for words in lines if words[1] != "->"]
    awaited = [lock for lock in locks if lock.number in wanted]
    on_file = [lock for lock in awaited or locks if lock.inode == inode]
    return next(iter(on_file or awaited), None)


def of_pipe(pid: int, target: str, writing: bool) -> list[int]:
    """Returns those who have the other end of a pipe or of a pair of Unix sockets."""
    if target.startswith("socket:"):
        peer = _socket_pairs().get(int(target[8:-1]))
        ends = [other for other, _ in openers(f"socket:[{peer}]")]
    else:
        ends = list(of_pipe_end(target, writing))
    # Forked children hold both ends of many pipes, so the process itself is the last resort.
    return sorted(ends, key=lambda other: (other == pid, -other))


def of_pipe_end(target: str, writing: bool) -> Iterator[int]:
    """Yields the processes that have the other end of a pipe, from one who reads or writes it."""
    for other, descriptor in openers(target):
        flags = proc.fields(f"/proc/{other}/fdinfo/{descriptor}").get("flags")
        if flags and int(flags, 8) & os.O_ACCMODE != (os.O_WRONLY if writing else os.O_RDONLY):
            yield other


def openers(target: str) -> list[tuple[int, int]]:
    """Returns each process and descriptor that has a file open, as of a few seconds ago."""
    return _open_files().get(target, [])


@ttl_cache(maxsize=1, ttl=_REMEMBER_S)
def _open_files() -> dict[str, list[tuple[int, int]]]:
    found: dict[str, list[tuple[int, int]]] = {}
    for pid in proc.numbered("/proc"):
        for descriptor, target in proc.descriptors(pid).items():
            found.setdefault(target, []).append((pid, descriptor))
    return found
