"""rank-missing: the others wait at start-up for a rank whose process was never seen."""

from hangwatch.diagnosis import overdue, words
from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.causes import unknown
from hangwatch.diagnosis.verdicts import judged, verdict
from hangwatch.model.ranges import name_ranks
from hangwatch.model.verdict import Culprit, Verdict

OUTSIDE = -1  # in the wait-for graph, stands for all processes of other MPI worlds


def judge(case: Case, unseen: set[int]) -> Verdict | None:
    waited = min(case.quiet(case.ranks[rank]) for rank in case.waits)
    limit = overdue.fixed_limit(case)
    if OUTSIDE in unseen:
        if waited < (limit or overdue.seconds(case, case.timeouts.connected)):
            return None
        return unknown.explain(case, "they wait for another MPI world, such as spawned workers")
    # Past Init the rank certainly exists, and it is only hangwatch that cannot see it.
    at_start = all(wait.operation.kind == "init" for wait in case.waits.values())
    many_hosts = case.evidence.many_hosts
    # A host that is late, or whose agent is, is not to blame just because time is short.
    if at_start and unseen.isdisjoint(case.ranks) and not (many_hosts and case.evidence.hurried):
        late = next((p for rank in case.waits for p in case.ranks[rank].latecomers), None)
        if late:
            limit = limit or overdue.seconds(case, case.timeouts.unsure)
        if many_hosts and not case.is_stall:
            limit = limit or overdue.seconds(case, case.timeouts.missing_host)
            limit = max(limit, case.timeouts.missing_host.seconds)
        if waited < (limit or case.timeouts.missing.seconds):
            return None
        call = next(iter(case.waits.values())).operation.name
        summary = (
            f"no process was seen for {name_ranks(unseen)} of {case.evidence.size:,}, and "
            f"{words.verb(case.waits, 'waits', 'wait')} for {words.them(unseen)} in {call}"
        )
        advice = "check that the world size is the number of processes, and that all were started."
        if late:
            advice = f"{late.name} (pid {late.pid}) may yet join; if it is no rank, {advice}"
        culprits = (Culprit(rank, phase="startup", doing="never seen") for rank in unseen)
        return verdict(case, "rank-missing", judged(case), summary, advice, culprits)
    if waited < (limit or overdue.seconds(case, case.timeouts.unseen)):
        return None
    return unknown.explain(case, f"hangwatch cannot see {name_ranks(unseen)}, for whom they wait")
