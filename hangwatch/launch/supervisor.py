"""Stands between the shell and the job: passes signals down, and the exit status up.

This is all that the job depends on, so it is kept small, and has no gRPC in it.
"""

import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from signal import Signals

from hangwatch.coordinator import control
from hangwatch.launch import processes
from hangwatch.launch.helper import Helper
from hangwatch.launch.witness import Witness

_ENDING = {Signals.SIGTERM, Signals.SIGINT, Signals.SIGHUP}
# Java and others take SIGQUIT for a request to print their stacks, so it may not be the end.
_OTHERS = {Signals.SIGQUIT, Signals.SIGUSR1, Signals.SIGUSR2, Signals.SIGALRM, Signals.SIGXCPU}
_JOB_CONTROL = {Signals.SIGTSTP, Signals.SIGCONT}
_TYPED = {Signals.SIGINT, Signals.SIGQUIT, Signals.SIGTSTP}
_SI_KERNEL = 0x80

_SAVE_S = 4.0  # for a bundle, before a signal is passed on; Slurm and Kubernetes allow 30 s
_HUNG_GRACE_S = 8.0  # a hung job may be in no state to act on a signal
_SWEEP_GRACE_S = 2.0
_FINISH_S = 75.0  # for the last bundle and summary, and an --on-incident command


class Supervisor:
    def __init__(self) -> None:
        self._events: queue.SimpleQueue[signal.struct_siginfo | str] = queue.SimpleQueue()
        self.hear: Callable[[str], None] = self._events.put
        self.once_started: Callable[[], None] = lambda: None
        self._helpers: list[Helper] = []
        self._job = 0
        self._status: int | None = None
        self._ending = self._hung = self._killed = False
        self._held: tuple[int, float] | None = None  # a signal, and when to pass it on regardless
        self._sweep_at: float | None = None
        self._finish_by = float("inf")

    def run(self, command: Sequence[str], env: Mapping[str, str], helpers: list[Helper]) -> int:
        # Signals that we were started with ignored, as under nohup, stay so for the job too.
        passed = {
            s for s in _ENDING | _OTHERS | _JOB_CONTROL if signal.getsignal(s) != signal.SIG_IGN
        }
        wanted = passed | {Signals.SIGCHLD}
        signal.signal(Signals.SIGCHLD, signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        processes.adopt_orphans()
        self._job = processes.start_job(command, env, mask)
        self._witness = Witness()
        threading.Thread(target=self._catch, args=(wanted,), daemon=True).start()
        self._helpers = helpers
        for helper in helpers:
            helper.start()
        self.once_started()

        while self._status is None:
            self._next_event()
        status = control.KILLED_STATUS if self._killed else self._status
        self._tell(f"{control.EXITED} {status}")
        # What a job leaves running after it has ended by itself, such as an upload, is its affair.
        if self._ending:
            self._sweep()
        self._finish_by = time.monotonic() + _FINISH_S
        while any(helper.pid for helper in helpers) and time.monotonic() < self._finish_by:
            self._next_event()
            if not helpers[0].pid:
                self._finish_by = min(self._finish_by, time.monotonic() + 2)
        for helper in helpers:
            helper.kill()
        self._witness.close()
        return status

    def _catch(self, wanted: set[Signals]) -> None:
        while True:
            self._events.put(signal.sigwaitinfo(wanted))

    def _tell(self, line: str) -> None:
        for helper in self._helpers:
            helper.tell(line)

    def _next_event(self) -> None:
        with suppress(queue.Empty):
            event = self._events.get(
                timeout=0.2 if self._ending or self._status is not None else None
            )
            self._on_line(event) if isinstance(event, str) else self._on_signal(event)
        now = time.monotonic()
        if self._held and now >= self._held[1]:
            self._release()
        if self._sweep_at is not None and now >= self._sweep_at:
            self._sweep()

    def _on_line(self, line: str) -> None:
        if line in (control.HUNG, control.MOVING):
            self._hung = line == control.HUNG
        elif line == control.SAVED:
            self._release()
        elif line == control.KILL and self._status is None:
            self._killed = self._ending = self._hung = True
            self._pass_on(Signals.SIGTERM)
        if self._ending and self._hung and not self._held and self._sweep_at is None:
            self._sweep_at = time.monotonic() + _HUNG_GRACE_S

    def _on_signal(self, info: signal.struct_siginfo) -> None:
        number = info.si_signo
        if number == Signals.SIGCHLD:
            self._reap()
            return
        reached_job = self._has_reached_job(info)
        if number in _ENDING and self._status is not None:
            self._finish_by = min(self._finish_by, time.monotonic() + _SAVE_S)
        elif number in _ENDING and not self._ending:
            self._ending = True
            self._tell(control.ENDING)
            if not reached_job:
                self._held = number, time.monotonic() + _SAVE_S
        elif not reached_job:
            self._release()
            self._pass_on(number)
        if number == Signals.SIGTSTP:
            os.kill(os.getpid(), Signals.SIGSTOP)

    def _has_reached_job(self, info: signal.struct_siginfo) -> bool:
        # The terminal's signals are known by their origin, even on a host that has no witness.
        typed = info.si_code == _SI_KERNEL and info.si_signo in _TYPED
        with suppress(OSError):
            to_group = self._witness.saw(info.si_signo) or typed
            return to_group and os.getpgid(self._job) == os.getpgrp()
        return False

    def _release(self) -> None:
        if self._held:
            number, self._held = self._held[0], None
            self._pass_on(number)

    def _pass_on(self, number: int) -> None:
        if self._status is None:
            with suppress(OSError):
                os.kill(self._job, number)
            if number in _ENDING:  # a stopped process does not act on it
                processes.signal_all(processes.job_processes(self._spared()), Signals.SIGCONT)

    def _spared(self) -> list[int]:
        return [pid for pid in (self._witness.pid, *(h.pid for h in self._helpers)) if pid]

    def _sweep(self) -> None:
        self._sweep_at = None
        processes.sweep(self._spared(), _SWEEP_GRACE_S)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                code = os.waitstatus_to_exitcode(reaped[1])
                if reaped[0] == self._job:
                    self._status = code if code >= 0 else 128 - code
                for helper in self._helpers:
                    if helper.pid == reaped[0]:
                        helper.ended(code)
