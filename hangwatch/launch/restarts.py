"""Carries `hangwatch run` from one attempt to the next, as the leader or after it."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from hangwatch.bundle.folder import RunFolder
from hangwatch.coordinator import control
from hangwatch.coordinator.outputs.destinations import Destinations
from hangwatch.coordinator.outputs.notify.giving_up import LastAttempt, announce
from hangwatch.deadline import Deadline
from hangwatch.errors import UserError
from hangwatch.launch.restart_policy import Attempt, Decision, attempt_of, decide, last_verdict
from hangwatch.launch.saved_files import SavedFiles
from hangwatch.launch.supervisor import Supervisor
from hangwatch.model.plan import Plan
from hangwatch.model.run import Run, Summary
from hangwatch.report.goodput import spending
from hangwatch.terminal import say

_READ_S = 5.0
_CLOCKS_APART_S = 3600.0  # a file server's may be behind ours
_UNKILLABLE = "a process of the job on this host cannot be ended"


class Leader:
    """Decides on each restart, once the coordinator has given the attempt's last verdict."""

    def __init__(
        self, command: Sequence[str], own_paths: Sequence[str], destinations: Destinations
    ) -> None:
        self._destinations = destinations
        self._files = SavedFiles(command, os.environ, own_paths)
        self._since = time.time() - _CLOCKS_APART_S
        self._reading = Deadline(_READ_S)
        self._attempts: list[Attempt] = []
        self._runs: list[Run] = []

    def follow(self, supervisor: Supervisor, plan: Plan, folder: RunFolder) -> None:
        """Begins an attempt."""
        self._supervisor, self._plan, self._folder = supervisor, plan, folder
        self._decision: Decision | None = None
        self._obstacle = "the coordinator could not tell whether the job is gone from other hosts"
        if plan.is_local:
            self._obstacle = ""
        supervisor.on_line = self._hear

    def _hear(self, word: str, rest: str) -> None:
        if word == control.JUDGED and self._decision is None:
            self._supervisor.tell(control.AGAIN if self._decide(rest).restart else control.LAST)
            self._supervisor.wait_longer(control.CLEAR_S)
        elif word == control.UNWATCHED:
            self._decision = Decision(False, "the job was not watched")
        elif word == control.CLEARED:
            self._obstacle = rest
        elif word == control.WAITING:
            self._supervisor.wait_longer(control.CLEAR_S)

    def _summary(self) -> Summary:
        with suppress(UserError, TimeoutError):
            return self._reading.run(self._folder.read_summary)
        return Summary(self._plan.run)

    def _decide(self, ranks_signal: str) -> Decision:
        supervisor, summary = self._supervisor, self._summary()
        status, signal = supervisor.status, supervisor.events.signal or ranks_signal
        saved = bool(status) and not signal and self._files.have_changed(self._since)
        self._attempts.append(attempt_of(summary, status, signal, saved))
        policy = self._plan.policy
        self._decision = decide(self._attempts, policy.restart, policy.timeouts)
        if self._decision.restart and not supervisor.clear():
            self._decision = Decision(False, _UNKILLABLE)
        return self._decision

    def restarts(self) -> bool:
        """Says what follows the attempt that has ended, and tells whether that is another."""
        restart, reason = self._decision or self._decide("")
        if signal := self._supervisor.events.signal:
            restart, reason = False, f"the job was ended by {signal}"
        elif restart and self._obstacle:
            restart, reason = False, self._obstacle
        summary, status = self._summary(), self._supervisor.status
        run = replace(summary.run, status=status)
        self._last = LastAttempt(self._plan, run, last_verdict(summary), self._folder.path)
        if restart:
            say(f"restart {len(self._attempts)} of {self._plan.policy.restart}: {reason}")
        elif status:
            say(f"not restarting: {reason}")
            announce(self._destinations, self._last, reason)
        self._runs.append(summary.run)
        if not restart and len(self._runs) > 1 and (total := spending(self._runs)):
            say(f"goodput: {total.sentence}")
        return restart

    def call_off(self, why: str) -> None:
        """Gives up on a restart that was decided, since its attempt did not begin."""
        say(f"not restarting after all: {why}")
        announce(self._destinations, self._last, f"the next attempt did not start: {why}")


class Follower:
    """Does at the end of a joined run's attempt what the leader has decided."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._has_answered = self._is_patient = False
        self._next = 0
        supervisor.on_line = self._hear

    def _hear(self, word: str, rest: str) -> None:
        supervisor = self._supervisor
        if word == control.WAITING and not supervisor.events.signal:
            supervisor.wait_longer(0.0)
        elif word == control.CLEAR and not self._has_answered:
            if supervisor.is_running:
                if not supervisor.events.signal:
                    supervisor.end_job()
            else:
                self._has_answered = True
                is_ready = not supervisor.events.signal and supervisor.clear(self._tell_wait)
                supervisor.tell(control.CLEARED if is_ready else control.ENDING)
                supervisor.wait_longer(0.0)
        elif word == control.AGAIN:
            self._next = int(rest)

    def _tell_wait(self, is_patient: bool) -> None:
        if is_patient != self._is_patient:
            self._is_patient = is_patient
            self._supervisor.tell(f"{control.CLEARING} {'yes' * is_patient}")

    def next_attempt(self) -> int:
        """Says what follows the attempt that has ended, and returns its number, or 0 for none."""
        if signal := self._supervisor.events.signal:
            self._next, reason = 0, f"the job was ended by {signal}"
        else:
            reason = "only the `hangwatch run` beside the coordinator can order it, and it has not"
        if self._next:
            say(f"restart {self._next}, together with the other nodes")
        elif self._supervisor.status:
            say(f"not restarting: {reason}")
        return self._next
