"""Notes in a rank's flight log that the job itself is about to end it.

The kernel does not say who sent the signal of which a process died, so from outside a launcher's
shutdown looks like any other kill. But the sender has the probe too.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys
from time import monotonic_ns

from ..flightlog import layout
from ..wrapping import around, replace
from .guard import is_the_jobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_ENDING = (_signal.SIGTERM, _signal.SIGKILL, _signal.SIGINT, _signal.SIGHUP)
_PF_EXITING = 4  # stays set in a zombie

_folder = ""


class Process:
    def __init__(self, pid: int) -> None:
        # Not `open`, which is gone when a finalizer ends its workers as the interpreter exits.
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            head, _, rest = os.read(descriptor, 4096).rpartition(b")")
        finally:
            os.close(descriptor)
        fields = rest.split()
        self.pid, self.name = pid, os.fsdecode(head.partition(b"(")[2])
        self.parent, self.group = int(fields[1]), int(fields[2])
        self.is_ending = bool(int(fields[6]) & _PF_EXITING)


def dismiss(is_meant: Callable[[list[Process]], bool]) -> None:
    """Marks the living ranks that are meant. It is given each, followed by its ancestors."""
    try:
        names = os.listdir(_folder)
    except OSError as error:
        if is_the_jobs(error):
            raise
        return
    for name in names:
        pid = name.partition("-")[0]
        if name.endswith(layout.LOG_SUFFIX) and pid.isdecimal():
            try:
                line = _lineage(int(pid))
                if not line[0].is_ending and is_meant(line):
                    _mark(f"{_folder}/{name}")
            except OSError as error:
                if is_the_jobs(error):
                    raise


def _lineage(pid: int) -> list[Process]:
    line = [Process(pid)]
    while line[-1].parent > 0 and line[-1].pid != os.getpid():
        line.append(Process(line[-1].parent))
    return line


def _mark(path: str) -> None:
    descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    try:
        now, at = monotonic_ns(), 8 * layout.AT_DISMISSED
        earlier = int.from_bytes(os.pread(descriptor, 8, at), sys.byteorder)
        # SIGKILL may follow a SIGTERM that has already ended the rank's program.
        if not earlier or now - earlier > layout.DISMISSAL_NS // 2:
            os.pwrite(descriptor, now.to_bytes(8, sys.byteorder), at)
    finally:
        os.close(descriptor)


def _before_signal(target: int, number: object) -> None:
    """Marks our descendants that it reaches, or that go down with a process that it reaches."""

    def is_hit(process: Process) -> bool:
        if target > 0:
            return process.pid == target
        return process.group == (-target or os.getpgrp())

    def is_meant(line: list[Process]) -> bool:
        return line[-1].pid == os.getpid() and any(map(is_hit, line[:-1]))

    if number in _ENDING:
        dismiss(is_meant)


def _watch(name: str, sign: int) -> None:
    def before(_caller: object, args: tuple[Any, ...], _kwargs: object) -> None:
        if len(args) == 2 and all(isinstance(each, int) for each in args):
            _before_signal(sign * args[0], args[1])

    replace(os, name, around(getattr(os, name), before, lambda *_: None))


def install(folder: str) -> None:
    global _folder
    _folder = folder
    _watch("kill", 1)
    _watch("killpg", -1)
