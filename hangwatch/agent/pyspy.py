"""Runs py-spy on one process."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import time
from functools import cache
from typing import Any

from hangwatch.agent import proc
from hangwatch.model.stack import Frame, Thread

_TRIES = 4  # a running interpreter changes under a non-blocking read about one time in three


class NoStack(Exception):
    """The message says why, and what to do about it."""

    def __init__(self, reason: str, refused: bool = False) -> None:
        super().__init__(reason)
        self.refused = refused


@cache
def executable() -> str | None:
    """The one installed with hangwatch, which need not be on PATH."""
    folders = [
        os.path.dirname(sys.executable),
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", "posix_user"),
    ]
    return shutil.which("py-spy", path=os.pathsep.join(folders)) or shutil.which("py-spy")


def dump(pid: int, deadline: float, native: bool = False) -> list[Thread]:
    """The main thread comes first. Only `native` pauses the process."""
    program = executable()
    if program is None:
        raise NoStack("py-spy is not installed; run `pip install py-spy`", refused=True)
    command = [program, "dump", "--json", "--native" if native else "--nonblocking", "-p", str(pid)]
    complaint = ""
    for _ in range(1 if native else _TRIES):
        output, complaint = _run(command, deadline)
        if "Permission" in complaint or "not permitted" in complaint:
            raise NoStack("ptrace was refused; `hangwatch doctor` says why", refused=True)
        try:
            threads = [_thread(pid, entry, native) for entry in json.loads(output)]
        except (ValueError, KeyError, TypeError):
            if proc.stat(pid) is None:
                raise NoStack("the process has ended") from None
            continue
        return sorted(threads, key=lambda thread: (not thread.is_main, thread.name != "MainThread"))
    raise NoStack(f"py-spy could not read it: {complaint.strip().partition(chr(10))[0][:200]}")


def _run(command: list[str], deadline: float) -> tuple[str, str]:
    try:
        # If py-spy is killed at the deadline, the kernel lets go of the process that it traced.
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=max(0.05, deadline - time.monotonic()),
            encoding="utf-8",
            errors="replace",
        )
    except subprocess.TimeoutExpired:
        raise NoStack("py-spy did not answer in time; `hangwatch dump` tries again") from None
    except OSError as error:
        raise NoStack(f"py-spy did not start: {error.strerror}", refused=True) from None
    return done.stdout, done.stderr


def _thread(pid: int, entry: dict[str, Any], native: bool) -> Thread:
    tid = entry.get("os_thread_id") or 0
    name = entry.get("thread_name") or ("MainThread" if tid == pid else f"thread {tid}")
    if name == "MainThread" and not tid:
        tid = pid
    frames = tuple(_frame(frame, native) for frame in entry["frames"])
    return Thread(pid, name, frames, tid)


def _frame(entry: dict[str, Any], may_be_native: bool) -> Frame:
    name, file = entry["name"], entry["filename"]
    if may_be_native and entry.get("module"):
        return Frame(name, file, entry["line"], native=True)
    function = name.rpartition(".")[2]
    return Frame(function, file, entry["line"], qualname=name if name != function else "")
