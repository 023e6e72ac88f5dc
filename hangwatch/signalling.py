"""Sends every signal that hangwatch sends. docs/architecture.md gives the rule that this follows.

Processes are psutil's, which knows each by its start time too, and so never signals the heir of a
pid. A bare pid is taken only for a child that has not been reaped, or a rank just seen alive.
"""

import os
import signal
import subprocess
from collections.abc import Callable, Collection
from contextlib import suppress
from math import inf
from typing import Any, Protocol

import psutil

GRACE_S = 5.0  # without work, before the next signal


def pass_on(pid: int, number: int) -> None:
    """Gives the job's command a signal that came to hangwatch in its place."""
    with suppress(OSError):
        os.kill(pid, number)


def ask_to_end(pid: int) -> None:
    """Lets the command of a job that hangs end its own ranks, as launchers do."""
    with suppress(psutil.Error):
        _terminate(psutil.Process(pid))


def _terminate(process: psutil.Process) -> None:
    process.terminate()
    process.resume()  # a stopped process does not act on a signal


class Work(Protocol):
    worked_at: float

    def look(self, pids: Collection[int], now: float) -> None: ...


class Ending:
    """Ends some processes with SIGTERM and then SIGKILL, each only while none of them works."""

    def __init__(
        self,
        find: Callable[[], set[psutil.Process]],
        work: Work,
        asked: set[int],
        patience: float,
        now: float,
    ) -> None:
        """`patience` is how long they have to be without work before the first signal.

        `asked` has the pids that have had their SIGTERM, and is shared by all who send one.
        """
        self._find, self._work, self._asked, self._patience = find, work, asked, patience
        self._began, self._asked_at = now, inf
        self.killed_at = inf
        self.signalled: dict[psutil.Process, str] = {}  # with their names

    @property
    def worked_at(self) -> float:
        return max(self._began, self._work.worked_at)

    def advance(self, now: float) -> bool:
        """Sends what is due, and tells whether all have gone."""
        if not (left := self._find()):
            return True
        self._work.look([process.pid for process in left], now)
        if now - max(self.worked_at, self._asked_at) >= GRACE_S:
            self.killed_at = min(self.killed_at, now)
            self._send(left, psutil.Process.kill)
        elif self._asked_at == inf and now - self.worked_at >= self._patience:
            self._asked_at = now  # what starts later is spared this, since it may be their answer
            self.ask(left)
        return False

    def ask(self, processes: set[psutil.Process]) -> None:
        """Sends SIGTERM to each only once, since a second would begin its handler's save again."""
        self._send({process for process in processes if process.pid not in self._asked}, _terminate)
        self._asked.update(process.pid for process in processes)

    def _send(self, to: set[psutil.Process], send: Callable[[psutil.Process], None]) -> None:
        # Oldest first, or a script would answer the end of one command by starting its next.
        for process in sorted(to, key=lambda process: (process.create_time(), process.pid)):
            with suppress(psutil.Error):
                name = process.name()
                send(process)
                self.signalled[process] = name


def ask_for_stacks(pid: int, number: int) -> None:
    """Has faulthandler write a rank's stacks. It interrupts a system call, so it needs a hang."""
    os.kill(pid, number)


def resume(pid: int) -> None:
    """Lets a rank go on that one of our own tracers has left stopped."""
    os.kill(pid, signal.SIGCONT)


def stop_self() -> None:
    os.kill(os.getpid(), signal.SIGSTOP)


def kill_own(helper: "subprocess.Popen[Any]") -> None:
    """Ends a process that is part of hangwatch."""
    helper.kill()


def kill_hook(hook: "subprocess.Popen[Any]") -> None:
    """Ends a command of the user's that has outrun its time, with the group that it leads."""
    with suppress(ProcessLookupError):
        os.killpg(hook.pid, signal.SIGKILL)
