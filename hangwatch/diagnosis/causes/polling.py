"""rank-exited, behind ranks that poll: one has failed, and the rest only ask whether it is done."""

from msgspec.structs import replace

from hangwatch.diagnosis import overdue, words
from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.causes import exited
from hangwatch.diagnosis.verdicts import judged
from hangwatch.model.rank import RankState
from hangwatch.model.verdict import Verdict


def rule(case: Case) -> Verdict | None:
    """Blames a failed rank for which others poll, once they have waited long enough.

    A poller could give up at any time, so this is never a proof.
    """
    failed = {rank for rank in case.left if case.ranks[rank].has_failed}
    rest = [state for state in case.living.values() if not state.has_left]
    if not failed or case.evidence.silent or any(state.rank not in case.waits for state in rest):
        return None
    pollers = [s.rank for s in rest if s.polling and not case.waits[s.rank].blocking]
    needs = {need.ranks for rank in pollers for need in case.waits[rank].open_needs}
    awaited = {rank for ranks in needs for rank in ranks & failed}
    if not awaited or not all(_has_waited(case, state) for state in rest):
        return None
    found = exited.explain(case, awaited, judged(case, awaited))
    advice = (
        f"{found.next} Or catch it and send the error as the result, since "
        f"{words.verb(pollers, 'polls', 'poll')} with no time limit in sight."
    )
    end = case.ranks[min(awaited)].exit
    return replace(found, next=advice) if end and end.failure and not found.attended else found


def _has_waited(case: Case, state: RankState) -> bool:
    is_sure = case.waits[state.rank].blocking or overdue.is_idle(case, state)
    limit = case.timeouts.idle if is_sure else case.timeouts.polling
    return case.stood_still(state) and overdue.is_frozen(case, state, limit)
