"""Finds the ranks of a cycle of collectives that have left their program's usual order.

Their calls are on different communicators, so no two have one number that could be compared.
"""

from itertools import pairwise

from hangwatch.diagnosis.finding import Finding, Reason
from hangwatch.diagnosis.why.shifts import Call
from hangwatch.model.operation import SEQUENCED, Operation
from hangwatch.model.rank import RankState

_Step = tuple[Call, str]  # and its communicator's name, since a library may make one for each use


class LeftOut(Reason):
    ranks: set[int]
    usual: int  # a rank that is in the call which they left out


def _step(state: RankState, operation: Operation) -> _Step:
    comm = state.communicator(operation.comm)
    return Call.of(operation), comm.name if comm else ""


def _usual_next(state: RankState) -> set[_Step]:
    """Returns the collectives that have followed the rank's last one at other times."""
    past = [_step(state, each) for each in state.recent if each.kind in SEQUENCED]
    return {following for step, following in pairwise(past) if step == past[-1]}


def explain(finding: Finding) -> Finding | None:
    """Blames a minority that came to its call in a new way, where the rest came the usual way."""
    states, waits = finding.analysis.ranks, finding.analysis.waits
    if finding.cause != "wait-cycle" or not finding.culprits.keys() <= waits.keys():
        return None
    calls = {rank: waits[rank].operation for rank in sorted(finding.culprits)}
    if any(call.kind not in SEQUENCED for call in calls.values()):
        return None
    expected = {rank: _usual_next(states[rank]) for rank in calls}
    usual = [rank for rank, call in calls.items() if _step(states[rank], call) in expected[rank]]
    odd = calls.keys() - set(usual)
    if not 0 < len(odd) < len(usual) or len({(calls[r].comm, calls[r].seq) for r in usual}) > 1:
        return None
    if any(_step(states[usual[0]], calls[usual[0]]) not in expected[rank] for rank in odd):
        return None
    return finding.because(
        LeftOut(odd, usual[0]),
        confidence="possible" if finding.confidence == "possible" else "likely",
        culprits={rank: finding.culprits[rank] for rank in odd},
    )
