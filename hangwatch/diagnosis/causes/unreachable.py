"""host-unreachable: a host's heartbeats stopped, and the job stopped with them."""

from hangwatch.diagnosis import patience, words
from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.causes.stall import roots_of
from hangwatch.diagnosis.verdicts import judged, verdict, waiting_for
from hangwatch.durations import format_duration
from hangwatch.model.ranges import name_ranks
from hangwatch.model.verdict import Culprit, Verdict

_SILENT_S = 10.0
# The job may go on this long after the last heartbeat: one interval, and the step under way.
_TOGETHER_S = 3.0


def rule(case: Case) -> Verdict | None:
    silent = case.evidence.silent
    if not silent or not case.waits:
        return None
    roots = {rank for group in roots_of(case) for rank in group}
    lost = roots & silent.keys()
    # While a rank that we can see is at work, the others are not waiting for the lost host alone.
    if not lost or any(rank in case.living and rank not in case.waits for rank in roots):
        return None
    silence = min(silent[rank] for rank in lost)
    waited = min(case.quiet(case.ranks[rank]) for rank in case.waits)
    if min(silence, waited + 1) < (patience.HURRIED_S if case.evidence.hurried else _SILENT_S):
        return None
    # If the job went on afterwards, or had paused for work before, only our own link may be cut.
    went_on = silence - waited > _TOGETHER_S + case.evidence.habits.step
    if went_on or any(_was_at_work(case, rank) for rank in lost):
        return None

    hosts = sorted({case.ranks[rank].host for rank in lost})
    ranks = [rank for rank in silent if case.ranks[rank].host in hosts]
    named = ", ".join(hosts[:3]) + (f" and {len(hosts) - 3} more" if len(hosts) > 3 else "")
    summary = (
        f"nothing has come from {named} for {format_duration(silence)}, and the job stopped with "
        f"{words.them(range(len(hosts)))}: {name_ranks(ranks)} cannot be reached"
    ) + waiting_for(case, ranks)
    advice = f"check that {hosts[0]} is up, and its network link. The job may go on if it returns."
    culprits = (
        Culprit(rank, case.ranks[rank].host, case.ranks[rank].pid, doing="not heard from")
        for rank in ranks
    )
    return verdict(case, "host-unreachable", judged(case), summary, advice, culprits)


def _was_at_work(case: Case, rank: int) -> bool:
    state = case.ranks[rank]
    return state.quiet_for > _TOGETHER_S and not any(o.mode != "async" for o in state.pending)
