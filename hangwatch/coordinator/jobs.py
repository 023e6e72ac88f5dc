"""Sorts the ranks that heartbeats bring into their jobs."""

from collections.abc import Iterable

from msgspec.structs import replace

from hangwatch.coordinator.job import Job
from hangwatch.model.rank import RankState
from hangwatch.model.timeouts import Timeouts

Process = tuple[str, int, int]  # on one host: world, rank and pid


class Jobs:
    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self.all: list[Job] = []
        self._current: dict[str, Job] = {}
        self._by_host: dict[str, dict[Process, Job]] = {}

    def update(self, host: str, states: Iterable[RankState]) -> None:
        """Replaces all that is known of a host's ranks."""
        before = self._by_host.get(host, {})
        after = self._by_host[host] = {}
        newcomers = {}
        for state in states:
            process = (state.world, state.rank, state.pid)
            if job := before.get(process):
                after[process] = job
                job.update(state)
            else:
                newcomers[process] = state
        # Which job a newcomer belongs to depends on how the others have ended, so those go first.
        for process in sorted(newcomers, key=lambda each: newcomers[each].life != "gone"):
            after[process] = self._job_for(newcomers[process])
            after[process].update(newcomers[process])
        for process in before.keys() - after.keys():
            job, (_, rank, pid) = before[process], process
            last = job.states.get(rank)
            if last and (last.host, last.pid) == (host, pid) and last.life != "gone":
                if job.restarted:
                    job.update(replace(last, life="gone"))
                else:  # it turned out to be a launcher, or a script around the real rank
                    job.remove(rank)

    def _job_for(self, state: RankState) -> Job:
        job = self._current.get(state.world)
        if job and job.is_later_than(state):
            return self._earlier_attempt(job, state)
        if job is None or job.is_restart(state):
            if job is not None:
                job.restarted = True
            job = self._current[state.world] = Job(state.world, self._timeouts)
            self.all.append(job)
        return job

    def _earlier_attempt(self, current: Job, state: RankState) -> Job:
        """Returns the job of a rank that is first heard of when the next attempt already runs."""
        for job in self.all:
            if job.restarted and job.name == state.world and state.rank not in job.states:
                return job
        job = Job(state.world, self._timeouts)
        job.restarted = True
        self.all.insert(self.all.index(current), job)
        return job

    def write_off(self, job: Job) -> None:
        """Ends a job whose hosts are lost. If they come back, their ranks begin a new one."""
        for rank, state in job.states.items():
            if state.life != "gone":
                job.update(replace(state, life="gone"))
                self._by_host[state.host].pop((state.world, rank, state.pid), None)
        if self._current.get(job.name) is job:
            del self._current[job.name]

    def remove_unlisted(self, finished: Iterable[Job]) -> list[Job]:
        """Forgets and returns those of these jobs that no agent reports any longer."""
        candidates = set(finished)
        for listed in self._by_host.values() if candidates else ():
            candidates.difference_update(listed.values())
        for job in candidates:
            self.all.remove(job)
            if self._current.get(job.name) is job:
                del self._current[job.name]
        return list(candidates)
