"""Finds the jobs that are really the parts of one, whose ranks disagree on the rendezvous.

A job is known by its port, so such ranks arrive as several. The oldest then speaks for all. No
state moves between them, so that they can part again if they prove to be independent after all.
"""

from collections.abc import Sequence

from hangwatch.coordinator.job import Job
from hangwatch.diagnosis.causes.rendezvous import is_at_rendezvous
from hangwatch.model.rank import RankState
from hangwatch.model.timeouts import Timeouts


def regroup(jobs: Sequence[Job]) -> None:
    for job in jobs:
        if job.strays and _have_parted([job, *job.strays]):
            job.strays = ()
    led = {stray for job in jobs for stray in job.strays}
    waiting = [job for job in jobs if not job.strays and job not in led and _lacks_ranks(job)]
    if len(waiting) > 1:
        states = [state for job in waiting for state in job.states.values()]
        if _are_one_job(states, waiting[0].timeouts):
            waiting[0].strays = tuple(waiting[1:])
            led.update(waiting[1:])
    for job in jobs:
        job.is_stray = job in led


def _are_one_job(states: Sequence[RankState], timeouts: Timeouts) -> bool:
    """Tells whether ranks of jobs that each lack some are the parts of one.

    Independent jobs look the same while their other ranks are late, so none may be on its way.
    """
    ranks = sorted(state.rank for state in states)
    if ranks != list(range(len(ranks))) or all(state.size != len(ranks) for state in states):
        return False
    patience = timeouts.missing_host.seconds if any(state.latecomers for state in states) else 0
    return all(state.rendezvous and state.quiet_for >= patience for state in states)


def _lacks_ranks(job: Job) -> bool:
    lacks = 0 < len(job.states) < job.size and not job.restarted
    return lacks and all(map(is_at_rendezvous, job.states.values()))


def _have_parted(jobs: Sequence[Job]) -> bool:
    """Tells whether a rank has got through, or one that was lacking has come after all."""
    states = [state for job in jobs for state in job.states.values()]
    is_past = any(state.life == "running" and _is_through(state) for state in states)
    return is_past or len({state.rank for state in states}) < len(states)


def _is_through(state: RankState) -> bool:
    return not is_at_rendezvous(state) and not (state.recent and state.recent[-1].failed)
