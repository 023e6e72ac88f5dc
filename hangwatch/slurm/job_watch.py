"""Tells a coordinator what `hangwatch run` would know as the job's parent."""

import os
import queue
import time
from collections.abc import Callable
from contextlib import suppress

from hangwatch.agent.system import proc
from hangwatch.agent.system.death import DeathWatch
from hangwatch.bundle.folder import RunFolder
from hangwatch.coordinator import control
from hangwatch.coordinator.outputs.destinations import Destinations
from hangwatch.launch.helper import Helper
from hangwatch.model import signals
from hangwatch.slurm import commands
from hangwatch.slurm.knock import LeadingStep
from hangwatch.slurm.step import Step

DEATHS_HEARD_S = 2.0  # longer than usual, so that Slurm's answer comes before a crash is reported
_LOOK_S = 0.1
_FINISH_S = 15.0


class JobWatch:
    def __init__(self, leading: LeadingStep, task: int, step: Step) -> None:
        self._leading, self._step = leading, step
        found = proc.stat(task)
        self._task = DeathWatch(task, found.started if found else 0)
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self.is_cancelled = self._is_saved = False
        self._failed_at = 0.0

    def see_through(self, folder: RunFolder, destinations: Destinations) -> int | None:
        """Runs the coordinator until the step has ended, and returns the status if it is known."""
        words = ["coordinator", "--run", str(folder.path), "--supervised"]
        self._coordinator = Helper(words, hear=self._lines.put, variables=destinations.variables())
        self._coordinator.start()
        self._listen_while(lambda: not self._step.is_over())
        self._ask_slurm()
        status = self._status()
        deadline = time.monotonic() + _FINISH_S
        self._listen_while(lambda: self._may_yet_judge(status) and time.monotonic() < deadline)
        self._coordinator.tell(f"{control.EXITED} {'' if status is None else status}")
        self._listen_while(lambda: time.monotonic() < deadline)
        self._coordinator.stop()
        return status

    def _may_yet_judge(self, status: int | None) -> bool:
        if self.is_cancelled:
            return not self._is_saved
        # A crash that no failed status bears out is reported only while the run is live.
        return not status and time.monotonic() - self._failed_at < DEATHS_HEARD_S + 1

    def _listen_while(self, condition: Callable[[], bool]) -> None:
        while (pid := self._coordinator.pid) and condition():
            with suppress(queue.Empty):
                self._hear(self._lines.get(timeout=_LOOK_S).partition(" ")[0])
            reaped, status = os.waitpid(pid, os.WNOHANG)
            if reaped:
                self._coordinator.ended(os.waitstatus_to_exitcode(status))

    def _hear(self, word: str) -> None:
        if word == control.SAVED:
            self._is_saved = True
        elif word == control.FAILED:
            self._failed_at = time.monotonic()
            self._ask_slurm()
        elif word == control.JUDGED:  # Slurm clears the hosts for a job that it requeues
            self._coordinator.tell(control.LAST)

    def _ask_slurm(self) -> None:
        if not self.is_cancelled and commands.is_ending(self._leading.job_id):
            self.is_cancelled = True
            self._coordinator.tell(control.ENDING)

    def _status(self) -> int | None:
        """Returns the task's, which Linux tells others than its parent from 6.15 on."""
        self._task.check(time.monotonic())
        for number, name in signals.NAMES.items():
            if name == self._task.signal:
                return 128 + number
        if self._task.status == 0 and not self._leading.is_batch:
            return None  # the step's other tasks may have failed
        return self._task.status
