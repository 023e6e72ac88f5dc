"""Tells when a step has ended on this node. Slurm then kills all that is left of it."""

import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

OVER = "over"  # the file by which the epilog says so
RUN_LINK = "run"  # in the leader's folder, to the run's
_RECOUNT_S = 2.0


def tasks_of(step_daemon: int) -> set[psutil.Process]:
    """Returns its living children: the step's tasks, and perhaps an epilog."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.ppid() == step_daemon and process.status() != psutil.STATUS_ZOMBIE:
                found.add(process)
    return found


class Step:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._daemon = int(os.readlink(next(folder.glob("step-*"))))
        self._tasks: set[psutil.Process] = set()
        self._seen = time.monotonic()

    def is_over(self) -> bool:
        """Does without the epilog too, which Slurm may run only when we have gone, or never."""
        if os.path.exists(self._folder / OVER):
            return True
        if not any(task.is_running() for task in self._tasks):
            self._tasks = tasks_of(self._daemon)
        if self._tasks:
            self._seen = time.monotonic()
        return time.monotonic() - self._seen > _RECOUNT_S
