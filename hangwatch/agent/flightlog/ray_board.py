"""Reads the boards of Ray's drivers and workers. As in a flight log, nothing in one is trusted."""

import mmap
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from hangwatch.agent.system import proc
from hangwatch.probe.adapters.ray import board as layout

_POLL_S = 0.02
_LOG_BYTES = 1 << 20
_MEANT_TO_END = re.compile(rb"disconnect_type=1\b")  # INTENDED_SYSTEM_EXIT


class RayBoard:
    def __init__(self, path: Path) -> None:
        """Maps the file. Raises OSError or ValueError unless it is a whole board."""
        self._path = path
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            self._memory = mmap.mmap(file.fileno(), layout.FILE_BYTES, access=mmap.ACCESS_READ)
        self.words = memoryview(self._memory).cast("q")
        if self.words[layout.AT_MAGIC] != layout.MAGIC:
            raise ValueError(f"{path} is not a board yet")

    @property
    def is_worker(self) -> bool:
        return self.words[layout.AT_KIND] == layout.WORKER

    @property
    def is_waiting(self) -> bool:
        """Tells whether a thread or task waits for Ray, or keeps asking it for a result."""
        return bool(self.words[layout.AT_WAITERS])

    @property
    def moved_at(self) -> int:
        return max(self.words[layout.AT_MOVED], self.words[layout.AT_WORKED])

    @property
    def actor(self) -> bytes:
        """The id of the actor that lives in this process, if one does."""
        return layout.actor_of(layout.SLOT.unpack_from(self._memory, layout.SLOTS_BYTES)[0])

    def calls_in_hand(self) -> list[tuple[bytes, int]]:
        """Returns each task's id, and a thread's ident or an asyncio task's address."""
        if self.words[layout.AT_IN_HAND] <= 0:
            return []
        slots = layout.SLOT.iter_unpack(self._memory[layout.SLOTS_BYTES : layout.AWAITED_BYTES])
        return [(task, runner) for task, runner in slots if runner]

    def awaited_tasks(self) -> set[bytes]:
        ids, size = self._text(layout.AWAITED_BYTES, layout.AWAITED_SIZE), layout.TASK_ID_SIZE
        return {ids[at : at + size] for at in range(0, len(ids), size)}

    def was_dismissed(self) -> bool:
        """Tells whether its node has logged that Ray meant this worker to end."""
        worker, _, path = self._text(layout.ORIGIN_BYTES, layout.ORIGIN_SIZE).partition(b" ")
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                file.seek(max(0, os.fstat(file.fileno()).st_size - _LOG_BYTES))
                lines = file.read(_LOG_BYTES).splitlines()
        except (OSError, ValueError):
            return False
        return any(worker in line and _MEANT_TO_END.search(line) for line in lines)

    def ask(self, deadline: float) -> bytes | None:
        """Has the process explain its waits. Returns None if it does not do so in time."""
        asked = time.monotonic_ns()
        descriptor = os.open(self._path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            os.pwrite(descriptor, asked.to_bytes(8, "little"), 8 * layout.AT_ASKED)
        finally:
            os.close(descriptor)
        while self.words[layout.AT_ANSWERED] < asked:
            if time.monotonic() >= deadline:
                return None
            time.sleep(_POLL_S)
        return self._text(layout.ANSWER_BYTES, layout.ANSWER_SIZE)

    def _text(self, start: int, room: int) -> bytes:
        (length,) = layout.LENGTH.unpack_from(self._memory, start)
        return self._memory[
            start + layout.LENGTH.size : start + min(layout.LENGTH.size + length, room)
        ]


def open_board(path: Path) -> RayBoard | None:
    try:
        return RayBoard(path)
    except (OSError, ValueError):
        return None


def board_of(pid: int) -> RayBoard | None:
    """Finds a living process's board among the files that it maps."""
    status = proc.stat(pid)
    name = "/" + layout.file_name(pid, status.started if status else 0)
    for line in proc.read(f"/proc/{pid}/maps").splitlines():
        if line.endswith(name):
            return open_board(Path(f"/proc/{pid}/root", line.partition("/")[2]))
    return None


class RayBoards:
    """Those of the living processes of one run on this host."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.by_pid: dict[int, RayBoard] = {}
        self._names: dict[str, int] = {}

    def open_new(self, names: list[str]) -> None:
        for name in names:
            pid = name.partition("-")[0]
            is_new = name.endswith(layout.SUFFIX) and name not in self._names
            if is_new and pid.isdecimal() and (board := open_board(self._folder / name)):
                self._names[name], self.by_pid[int(pid)] = int(pid), board

    def remove_ended(self) -> None:
        """Ray starts and ends workers all the time, and their boards must not fill /dev/shm."""
        for name, pid in list(self._names.items()):
            status = proc.stat(pid)
            if status is None or name != layout.file_name(pid, status.started):
                del self._names[name]
                if pid not in self._names.values():
                    del self.by_pid[pid]
                with suppress(OSError):
                    (self._folder / name).unlink()
