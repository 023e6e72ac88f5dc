"""Tells which processes are a job's.

They are those that it started and has not detached. A process is detached if it has gone to a
session in which no rank or launcher is, as by `setsid`, or has begun to ignore SIGHUP, as by
`nohup`. Descent alone says too little: launchers die before their ranks.
"""

import os
import signal
from collections.abc import Iterable, Mapping
from contextlib import suppress

import psutil

from hangwatch.agent.system import proc
from hangwatch.probe.settings import Settings, settings_in


def is_of_run(pid: int, env: Mapping[str, str], run_id: str) -> bool:
    """Tells whether a process of this host has inherited the run's variables."""
    if Settings.decode(f"{settings_in(env)}||").run_id != run_id:
        return False
    return proc.link(f"/proc/{pid}/ns/uts") == proc.link("/proc/self/ns/uts")


class Family:
    def __init__(self, run_id: str = "") -> None:
        """Without a run's id, it has only the processes that are added, and their descendants."""
        self._run_id = run_id
        self._heads: set[psutil.Process] = set()
        self._launchers: set[psutil.Process] = set()
        self._sessions: set[int] = set()
        self._members: dict[psutil.Process, bool] = {}  # with whether it ignored SIGHUP then
        self._is_under_nohup = False  # then all ignore SIGHUP, and that says nothing
        self.detached: set[psutil.Process] = set()  # as of the last call of `members`

    def add(self, pid: int) -> None:
        """Takes in a command or a rank, wherever it has gone, and the launchers above it."""
        launchers = []
        for ancestor in proc.ancestors(pid):
            if not self._has_variables(ancestor):
                break
            launchers.append(ancestor)
        if not self._sessions:
            self._is_under_nohup = _ignores_hangups([pid, *launchers][-1])
        self._launchers = _living(self._launchers) | (_processes(launchers) - self._heads)
        self._heads = _living(self._heads) | _processes([pid, *launchers])
        self._sessions |= {_session(head.pid) for head in self._heads} - {0}

    def members(self) -> set[psutil.Process]:
        """Returns those that are alive. One that was seen stays a member when its parent dies."""
        marked = filter(self._has_variables, psutil.pids() if self._run_id else ())
        return self._gather(_processes(marked))

    def follow_descent(self) -> None:
        """Notes the descendants that there are now, which costs far less than `members`."""
        self._gather(set())

    def _gather(self, marked: set[psutil.Process]) -> set[psutil.Process]:
        self._heads = _living(self._heads)
        self._sessions |= {_session(head.pid) for head in self._heads} - {0}
        # It may have been seen between its fork and its `nohup`.
        seen = {p for p in _living(self._members) if self._is_attached(p.pid, self._members[p])}
        found = self._heads | seen
        found |= {p for p in marked if self._is_attached(p.pid, self._is_under_nohup)}
        below: dict[int, int] = {}
        for process in found:
            if process.pid not in below:
                below |= proc.descendants(process.pid)
        pids = {process.pid for process in found}
        for child, parent in below.items():
            if parent in pids and self._is_attached(child, _ignores_hangups(parent)):
                pids.add(child)
        members = _living(found | _processes(pids & below.keys()))
        self._members = {process: _ignores_hangups(process.pid) for process in members}
        self.detached = _living(marked | _processes(below)) - members
        return members

    def launchers(self) -> set[psutil.Process]:
        """Returns the outermost launcher above each rank, but for the job's command."""
        living = _living(self._launchers)
        pids = {process.pid for process in living}
        return {p for p in living if pids.isdisjoint(proc.ancestors(p.pid))}

    def _has_variables(self, pid: int) -> bool:
        if not self._run_id or pid == os.getpid():
            return False
        return is_of_run(pid, proc.environment(pid), self._run_id)

    def _is_attached(self, pid: int, may_ignore_hangups: bool) -> bool:
        if _session(pid) not in self._sessions:
            return False
        return may_ignore_hangups or not _ignores_hangups(pid)


def _session(pid: int) -> int:
    """Returns -1 for a session that began outside our namespace, and 0 if the process has gone."""
    try:
        return os.getsid(pid) or -1
    except OSError:
        return 0


def _ignores_hangups(pid: int) -> bool:
    ignored = int(proc.fields(f"/proc/{pid}/status").get("SigIgn", "0"), 16)
    return bool(ignored >> (signal.SIGHUP - 1) & 1)


def _processes(pids: Iterable[int]) -> set[psutil.Process]:
    found = set()
    for pid in pids:
        with suppress(psutil.Error):
            found.add(psutil.Process(pid))
    return found


def _living(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    def is_alive(process: psutil.Process) -> bool:
        found = proc.stat(process.pid)
        # A process whose first thread has ended shows as a zombie, although its others run.
        has_ended = found is None or (found.state in "ZX" and found.threads <= 1)
        return not has_ended and process.is_running()

    return set(filter(is_alive, processes))
