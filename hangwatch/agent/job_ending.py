"""Ends what is left of a job on one host, and says what that was."""

from collections.abc import Collection
from math import inf

import psutil

from hangwatch.agent.system.family import Family
from hangwatch.agent.system.work import Signs, WorkWatch
from hangwatch.signalling import GRACE_S, Ending

_LAUNCHERS_TURN_S = 3.0
_ASKED_LATELY_S = 3 * GRACE_S


class JobProcesses:
    """Those of one attempt on this host."""

    def __init__(self, run_id: str) -> None:
        self.all, self.ranks = Family(run_id), Family()
        self.asked: set[int] = set()  # to end, since the ending began or just before
        self._handled: dict[int, float] = {}  # when a rank's handler last took such a request
        self._ending_since = inf

    def add_rank(self, pid: int, handled_at: float) -> None:
        self.all.add(pid)
        self.ranks.add(pid)
        self._handled[pid] = handled_at or -inf
        if self._is_answering(pid):
            self.asked.add(pid)

    def _is_answering(self, pid: int) -> bool:
        return self._handled.get(pid, -inf) > self._ending_since

    def ending(self, family: Family, signs: Signs, patience: float, now: float) -> Ending:
        self._ending_since = min(self._ending_since, now - _ASKED_LATELY_S)
        self.asked.update(filter(self._is_answering, self._handled))
        work = WorkWatch(signs, self._is_answering)
        return Ending(family.members, work, self.asked, patience, now)


class JobEnding:
    """Ends the ranks first, since their launcher is busy with their output until they have gone."""

    def __init__(self, job: JobProcesses, now: float, ranks_patience: float = GRACE_S) -> None:
        self._job = job
        self._ranks = job.ending(job.ranks, "rank", ranks_patience, now)
        self._rest: Ending | None = None
        self._current = self._ranks
        self._named: set[psutil.Process] = set()
        self._began, self._has_said_why = now, False
        self.news: list[str] = []

    def advance(self, now: float) -> bool:
        """Sends the signals that are due, and tells whether all of the job has gone."""
        self._current = self._ranks
        is_over = self._ranks.advance(now)
        if not is_over and now - self._ranks.worked_at >= _LAUNCHERS_TURN_S:
            # One behind a script has had no signal, and would answer its ranks' end with new ones.
            self._ranks.ask(self._job.all.launchers())
        elif is_over:
            self._rest = self._rest or self._job.ending(self._job.all, "any", GRACE_S, now)
            self._current = self._rest
            is_over = self._rest.advance(now)
        self._name("ending what the job has left", self._current.signalled)
        if is_over:
            detached = {p: _name_of(p) for p in self._job.all.detached}
            self._name("leaving alone what the job has detached", detached)
        elif self._current.worked_at > self._began + GRACE_S and not self._has_said_why:
            self._has_said_why = True
            self.news.append("waiting for a process of the job that is still at work")
        return is_over

    def has_failed(self, now: float, seconds: float) -> bool:
        """Tells whether a process has outlived SIGKILL so long, as one in state D does."""
        return now - self._current.killed_at >= seconds

    def take_news(self) -> list[str]:
        news, self.news = self.news, []
        return news

    def _name(self, what: str, names: dict[psutil.Process, str]) -> None:
        if new := names.keys() - self._named:
            self._named |= new
            self.news.append(f"{what}: {_listed(new, names)}")


def _name_of(process: psutil.Process) -> str:
    try:
        return process.name()
    except psutil.Error:
        return "ended"


def _listed(processes: Collection[psutil.Process], names: dict[psutil.Process, str]) -> str:
    """Gives no arguments, which may hold secrets."""
    return ", ".join(f"pid {p.pid} ({names[p]})" for p in sorted(processes, key=lambda p: p.pid))
