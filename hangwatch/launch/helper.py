"""Runs the coordinator or the agent as a process of its own, on which the job does not depend."""

import os
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from hangwatch import signalling
from hangwatch.deadline import try_thread
from hangwatch.launch.environment import own_command, unwatched
from hangwatch.terminal import say

_MOST_QUICK_DEATHS = 5
_QUICK_S = 20.0


class Helper:
    def __init__(
        self,
        arguments: list[str],
        log: Path | None = None,
        hear: Callable[[str], None] | None = None,
        variables: dict[str, str] | None = None,
    ) -> None:
        """Prepares a process whose errors go to `log` or stderr, and its output to `hear`."""
        self.name = arguments[0]
        self._arguments, self._log, self._hear = arguments, log, hear
        self._env = unwatched(os.environ) | (variables or {})
        self._process: subprocess.Popen[bytes] | None = None
        self._started = 0.0
        self._quick_deaths = 0
        self._told: list[str] = []
        self._listener: threading.Thread | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> None:
        folder, *command = own_command(*self._arguments)
        pipe = subprocess.PIPE if self._hear else subprocess.DEVNULL
        errors = None
        if self._log:
            with suppress(OSError):  # on a full disk, stderr will do
                errors = os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            # In a session of its own, out of reach of the terminal's Ctrl-C and Ctrl-Z.
            self._process = subprocess.Popen(
                command, cwd=folder, env=self._env, stdin=pipe, stdout=pipe,
                stderr=errors, start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            self._process = None
            say(f"the {self.name} did not start ({error.strerror}); the job goes on unwatched")
            return
        finally:
            if errors is not None:
                os.close(errors)
        self._started = time.monotonic()
        if self._hear:
            self._listener = try_thread(partial(self._listen, self._process))
            if self._listener is None:
                self.stop()
                say(f"there is no thread left for the {self.name}; the job goes on unwatched")
            for line in self._told:  # what its predecessor knew
                self._write(line)

    def _listen(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout is not None and self._hear is not None
        for line in process.stdout:
            self._hear(line.decode(errors="replace").strip())

    def tell(self, line: str) -> None:
        self._told.append(line)
        self._write(line)

    def _write(self, line: str) -> None:
        if self._process and self._process.stdin:
            with suppress(OSError):
                os.write(self._process.stdin.fileno(), f"{line}\n".encode())

    def ended(self, status: int) -> None:
        """Starts it again after it has been reaped, unless it had finished its work."""
        assert self._process is not None
        self._process.returncode, self._process = status, None
        if self._listener:
            self._listener.join(1)  # for its last lines
        if status == 0:
            return
        quick = time.monotonic() - self._started < _QUICK_S
        self._quick_deaths = self._quick_deaths + 1 if quick else 0
        if self._quick_deaths < _MOST_QUICK_DEATHS:
            self.start()
        else:
            say(f"the {self.name} keeps failing; the job goes on unwatched")

    def stop(self) -> None:
        if self._process:
            signalling.kill_own(self._process)
            with suppress(subprocess.TimeoutExpired):  # it may be stuck in a hung file system
                self._process.wait(1)
            self._process = None
