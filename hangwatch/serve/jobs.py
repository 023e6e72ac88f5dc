"""A job is all the attempts of one command. Its state is that of the last."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from hangwatch.history.rows import RunRow
from hangwatch.history.states import STUCK
from hangwatch.model.run import Run
from hangwatch.report.goodput import spending
from hangwatch.serve.sighting import Sighting

_LIVE = ("hung", "stalled", "running")  # in the order of the list


class Told(NamedTuple):
    """A verdict in one line."""

    run: RunRow
    cause: str
    headline: str
    resolved: bool


class Job(NamedTuple):
    attempts: list[Sighting]  # oldest first; the earlier ones may be gone
    state: str

    @property
    def last(self) -> Sighting:
        return self.attempts[-1]

    @property
    def run(self) -> RunRow:
        return self.attempts[-1].rows.run

    @property
    def seconds(self) -> float:
        return sum(each.rows.run.seconds for each in self.attempts)

    @property
    def goodput(self) -> float | None:
        if len(self.attempts) == 1:
            return self.run.goodput
        runs = (each.rows.run for each in self.attempts)
        spent = spending([_timed(run) for run in runs])
        return spent.goodput if spent else None

    @property
    def hosts(self) -> set[str]:
        """Returns those of its ranks and of its coordinators."""
        names = set()
        for each in self.attempts:
            names.update(each.rows.hosts)
            names.add(each.rows.run.host)
        return names - {""}

    @property
    def causes(self) -> list[str]:
        """Returns those of its incidents, and that of the stall that it is in."""
        found = [row.cause for each in self.attempts for row in each.rows.incidents]
        if self.state == "stalled":
            found.append(self.run.cause)
        return list(dict.fromkeys(found))

    @property
    def kinds(self) -> set[str]:
        """Returns those of the verdicts that `causes` comes from."""
        found = {row.kind for each in self.attempts for row in each.rows.incidents}
        if self.state == "stalled":
            found.add("stall")
        return found

    @property
    def stuck_since(self) -> float | None:
        if self.state not in STUCK or self.run.stuck_at is None:
            return None
        return self.last.heard - max(0.0, self.run.seconds - self.run.stuck_at)

    @property
    def verdict(self) -> Told | None:
        """Returns what it is stuck in, or else the last incident of any attempt."""
        if self.last.rows.run.state in STUCK:
            return Told(self.run, self.run.cause, self.run.headline, resolved=False)
        for each in reversed(self.attempts):
            if each.rows.incidents:
                row = each.rows.incidents[-1]
                headline = row.headline or row.kind.upper()  # revision 1 has no words
                return Told(each.rows.run, row.cause, headline, bool(row.resolved))
        return None


def _timed(row: RunRow) -> Run:
    return Run(row.id, "", (), row.started, row.seconds, attempt=row.attempt, goodput=row.goodput)


def job_id_of(run: RunRow) -> str:
    return run.first_attempt or run.id


def jobs_of(sightings: Iterable[Sighting], now: float) -> list[Job]:
    """Returns the hung first, then the stalled and the running, and then the latest to end."""
    commands = defaultdict(list)
    for sighting in sightings:
        commands[job_id_of(sighting.rows.run)].append(sighting)
    jobs = []
    for attempts in commands.values():
        attempts.sort(key=_attempt)
        jobs.append(Job(attempts, attempts[-1].state_at(now)))
    return sorted(jobs, key=_urgency)


def _attempt(sighting: Sighting) -> int:
    return sighting.rows.run.attempt


def _urgency(job: Job) -> tuple[int, float, str]:
    if job.state in _LIVE:  # by its start, so that it keeps its place from one update to the next
        return _LIVE.index(job.state), -job.attempts[0].began, job.run.id
    return len(_LIVE), -job.last.heard, job.run.id
