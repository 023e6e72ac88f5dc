"""Has one job tell of each fault, however many of the command's jobs wait because of it.

Each of them has the whole chain, so it does not matter which is first.
"""

from hangwatch.coordinator.job import Job
from hangwatch.model.verdict import Verdict


class Tellers:
    def __init__(self) -> None:
        self._told: dict[Job, Verdict] = {}  # the stall or hang that each is in, and has told of
        self._silenced: dict[Job, Job] = {}  # with the job that has told of the same fault
        self._is_ending = False

    def hold_back_stalls(self) -> None:
        """Notes that a hang has ended the command. A job may be confirming its stall just then."""
        self._is_ending = True

    def claim(self, job: Job, verdict: Verdict) -> bool:
        """Tells whether a verdict is news, and notes who has told it."""
        self._silenced.pop(job, None)
        if verdict.kind == "stall" and self._is_ending:
            return False
        if verdict.kind not in ("stall", "hang"):
            return True
        for teller, told in self._told.items():
            if teller is not job and teller.is_alive and _covers(teller, told, job, verdict):
                self._told.pop(job, None)
                self._silenced[job] = teller
                return False
        self._told[job] = verdict
        return True

    def release(self, job: Job) -> None:
        """Notes that a job is in no stall or hang."""
        self._told.pop(job, None)
        self._silenced.pop(job, None)

    def has_lost_teller(self, job: Job) -> bool:
        """Tells, once, that the fault is over for the job that told of it, but not for this one."""
        teller = self._silenced.get(job)
        if teller is None or (teller.is_alive and teller in self._told):
            return False
        del self._silenced[job]
        return True


def _covers(teller: Job, told: Verdict, job: Job, verdict: Verdict) -> bool:
    if _end(teller, told) != _end(job, verdict):
        return False
    if told.kind == "hang" or verdict.kind == "hang":
        return told.kind == "hang"
    # A server that was at work for one job may be stuck by the time that the next one waits.
    return told.cause != "rank-working" or verdict.cause == "rank-working"


def _end(job: Job, verdict: Verdict) -> object:
    """Names where the waiting ends: the worlds of a cycle, or else that of the last link."""
    links = verdict.chain[verdict.cycle.at if verdict.cycle else -1 :]
    return {link.world or job.name for link in links} or {job.name}
