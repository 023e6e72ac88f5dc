"""Tells whether a lone process is a helper: nobody waits for it, and the command goes on."""

import os
import signal
import time

from hangwatch.agent.system import proc, signals
from hangwatch.agent.system.blockers import blocker_of
from hangwatch.model.rank import WORKING_BYTES_PER_S, WORKING_CORES, Activity, RankState
from hangwatch.probe.launchers import solo_seat
from hangwatch.probe.settings import settings_in

_MOST_THREADS = 64  # that are looked at in each process
_OWN_AFFAIRS = ("sleep", "file", "flush")


class Helper:
    """Follows the other processes that the command has on this host, beside one of its own."""

    def __init__(self, pid: int, settings: str | None) -> None:
        self._pid, self._settings = pid, settings
        self._is_member: dict[int, bool] = {}
        self._counts: dict[int, tuple[float, int]] = {}  # CPU and bytes, at the last look
        self._looked = time.monotonic()

    def is_unneeded(self, state: RankState, activity: Activity) -> bool:
        is_alone = state.world == solo_seat(self._pid).world  # or else its launcher waits for it
        if self._settings is None or not is_alone or state.progress.steps or state.has_request:
            return False
        # One that has run a model is a job beside the others, unless more work may yet reach it.
        if state.has_progressed and not (activity.may_wake or activity.awaits_end):
            return False
        ancestors = proc.ancestors(self._pid)
        others = self._others()
        if self._is_in_foreground([pid for pid in ancestors if pid in others]):
            return False
        has_worked = self._have_worked(others)
        return has_worked or any(
            _minds_own_affairs(pid) if pid in ancestors else _will_go_on(pid) for pid in others
        )

    def _others(self) -> set[int]:
        """Returns them by the run's variable, which an orphan has too, and by descent."""
        known = self._is_member
        self._is_member = {
            pid: known[pid] if pid in known else self._has_settings(pid)
            for pid in proc.numbered("/proc")
        }
        found: set[int] = set()
        for pid, is_member in self._is_member.items():
            if is_member and pid not in found:
                found |= {pid, *proc.descendants(pid)}
        for pid in (self._pid, os.getpid()):
            found -= {pid, *proc.descendants(pid)}
        return found

    def _has_settings(self, pid: int) -> bool:
        return settings_in(proc.environment(pid)) == self._settings

    def _is_in_foreground(self, ancestors: list[int]) -> bool:
        """Tells whether the scripts above the process wait for it.

        A shell waits for any child, so its system call does not say for which. It starts nothing
        after a command in the foreground, and has those in the background ignore SIGQUIT.
        """
        if signal.SIGQUIT in signals.ignored(self._pid):
            return False
        for child, parent in zip([self._pid, *ancestors], ancestors, strict=False):
            children = [pid for pid, above in proc.descendants(parent).items() if above == parent]
            if children[-1:] != [child] or blocker_of(parent, parent).kind != "child":
                return False
        return True

    def _have_worked(self, pids: set[int]) -> bool:
        now, before = time.monotonic(), self._counts
        span, self._looked = now - self._looked, now
        self._counts = {pid: _count(pid) for pid in pids}
        cpu = moved = 0.0
        for pid in before.keys() & pids:
            cpu += self._counts[pid][0] - before[pid][0]
            moved += self._counts[pid][1] - before[pid][1]
        has_changed = before.keys() != pids
        return has_changed or cpu >= WORKING_CORES * span or moved >= WORKING_BYTES_PER_S * span


def _count(pid: int) -> tuple[float, int]:
    return proc.cpu_seconds(pid), sum(proc.bytes_moved(f"/proc/{pid}"))


def _will_go_on(pid: int) -> bool:
    """Tells whether a process has a thread that needs no other process of the command."""
    found = proc.stat(pid)
    if found is None or found.state == "Z":
        return False
    return not all(blocker_of(pid, tid).is_endless for tid in proc.threads(pid)[:_MOST_THREADS])


def _minds_own_affairs(pid: int) -> bool:
    """Tells whether a parent does more than wait, as a wrapper does in its event loop."""
    on = blocker_of(pid, pid)
    if on.kind in ("socket", "terminal"):
        return bool(on.target) and on.holder is None
    return on.kind in _OWN_AFFAIRS
