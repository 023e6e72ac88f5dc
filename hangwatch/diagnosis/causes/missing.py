"""rank-missing: the others wait at start-up for a rank whose process was never seen."""

from hangwatch.diagnosis import patience, words
from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.causes import unknown
from hangwatch.diagnosis.verdicts import judged, verdict
from hangwatch.model.ranges import name_ranks
from hangwatch.model.verdict import Culprit, Verdict

_ONE_HOST_S = 12.0
_MANY_HOSTS_S = 120.0  # a node may still be booting, or pulling an image


def judge(case: Case, unseen: set[int]) -> Verdict | None:
    waited = min(case.quiet(case.ranks[rank]) for rank in case.waits)
    limit = patience.fixed_limit(case)
    # Past Init the rank certainly exists, and it is only hangwatch that cannot see it.
    at_start = all(wait.operation.kind == "init" for wait in case.waits.values())
    many_hosts = case.evidence.many_hosts
    # A host that is late, or whose agent is, is not to blame just because time is short.
    if at_start and unseen.isdisjoint(case.ranks) and not (many_hosts and case.evidence.hurried):
        if waited < (max(limit or 0, _MANY_HOSTS_S) if many_hosts else limit or _ONE_HOST_S):
            return None
        call = next(iter(case.waits.values())).operation.name
        summary = (
            f"no process was seen for {name_ranks(unseen)} of {case.evidence.size:,}, and "
            f"{words.verb(case.waits, 'waits', 'wait')} for {words.them(unseen)} in {call}"
        )
        advice = "check that the world size is the number of processes, and that all were started."
        culprits = (Culprit(rank, phase="startup", doing="never seen") for rank in unseen)
        return verdict(case, "rank-missing", judged(case), summary, advice, culprits)
    if waited < (limit or patience.scaled(case, patience.BUSY_S, case.evidence.habits.busy)):
        return None
    return unknown.explain(case, f"hangwatch cannot see {name_ranks(unseen)}, for whom they wait")
