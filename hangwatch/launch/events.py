"""Brings all that wakes `hangwatch run` into one queue: signals, and the lines of its helpers."""

import queue
import signal
import threading
import time
from collections.abc import Collection
from signal import Signals

from hangwatch.model.signals import NOTICE_S
from hangwatch.terminal import never_wait

ENDING = {Signals.SIGTERM, Signals.SIGINT, Signals.SIGHUP}
# Java and others take SIGQUIT for a request to print their stacks, so it may not be the end.
_OTHERS = {Signals.SIGQUIT, Signals.SIGUSR1, Signals.SIGUSR2, Signals.SIGALRM, Signals.SIGXCPU}
_JOB_CONTROL = {Signals.SIGTSTP, Signals.SIGCONT}
# These would end us, and never reach a job that has a use for them.
_RARE = {Signals.SIGPWR, Signals.SIGVTALRM, Signals.SIGPROF, Signals.SIGIO, Signals.SIGABRT}
_REAL_TIME = set(range(Signals.SIGRTMIN, Signals.SIGRTMAX + 1))


class Events:
    """The queue outlasts each attempt, so that no signal falls between two."""

    def __init__(self) -> None:
        self.queue: queue.SimpleQueue[signal.struct_siginfo | str] = queue.SimpleQueue()
        self._wanted: set[int] = set()
        self._mask: Collection[int] = ()
        self._catcher = threading.Thread(target=self._catch, daemon=True)
        self._signal = ("", 0.0)  # its name, and until when it counts

    def block(self) -> Collection[int]:
        """Holds back signals for `catch`, and returns the mask that the job is to have."""
        if not self._wanted:
            # Signals that we were started with ignored, as under nohup, stay so for the job too.
            passed = ENDING | _OTHERS | _JOB_CONTROL | _RARE | _REAL_TIME
            self._wanted = {s for s in passed if signal.getsignal(s) != signal.SIG_IGN}
            self._wanted.add(Signals.SIGCHLD)
            signal.signal(Signals.SIGCHLD, signal.SIG_DFL)
            self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._wanted)
        return self._mask

    def catch(self) -> None:
        if not self._catcher.is_alive():
            never_wait()  # only now, so that its thread has the signals blocked too
            self._catcher.start()

    @property
    def signal(self) -> str:
        """Names the signal by which the user or the scheduler has asked the job to end, if any."""
        name, until = self._signal
        return name if time.monotonic() < until else ""

    def _catch(self) -> None:
        while True:
            info = signal.sigwaitinfo(self._wanted)
            if (number := info.si_signo) in ENDING | _OTHERS:
                until = float("inf") if number in ENDING else time.monotonic() + NOTICE_S
                if until > self._signal[1]:
                    self._signal = Signals(number).name, until
            self.queue.put(info)
