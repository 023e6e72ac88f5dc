"""Says what took a rank off the others' path, once a finding has shown that they differ."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.finding import Blame, Finding, Reason
from hangwatch.diagnosis.why import exceptions, interruptions
from hangwatch.diagnosis.why.exceptions import Caught, Raising

_DISAGREEMENTS = ("collective-mismatch", "wait-cycle", "rank-exited")

Detour = Raising | Caught | interruptions.Interruption


class Diverted(Reason):
    detours: Mapping[int, Detour]  # by rank, in their order


class _Kind(NamedTuple):
    find: Callable[[WaitAnalysis, Collection[int]], Mapping[int, Detour]]
    overrules: bool  # a rank that it applies to is to blame even if it is among the many


# The further back in the chain, the earlier here: a signal handler may raise, and run exit hooks.
_KINDS = (
    _Kind(exceptions.uncaught, overrules=True),
    _Kind(exceptions.being_handled, overrules=True),
    _Kind(interruptions.signal_handlers, overrules=True),
    _Kind(interruptions.finalizers, overrules=True),
    _Kind(interruptions.threads, overrules=False),
    _Kind(exceptions.swallowed, overrules=False),
    _Kind(interruptions.exit_hooks, overrules=False),
)


def explain(finding: Finding) -> Finding | None:
    analysis, blamed = finding.analysis, finding.culprits.keys()
    if finding.kind != "hang" or finding.cause not in _DISAGREEMENTS:
        return None
    if finding.cause == "rank-exited" and any(state.rank in blamed for state in analysis.failed):
        return None
    for kind in _KINDS:
        detours = kind.find(analysis, blamed)
        if detours and (ranks := _to_blame(finding, detours, kind.overrules)):
            return _because(finding, {rank: detours[rank] for rank in sorted(ranks)})
    return None


def _to_blame(finding: Finding, diverted: Collection[int], overrules: bool) -> Collection[int]:
    analysis = finding.analysis
    blamed = finding.culprits.keys() & diverted
    # A few that were diverted have missed the calls with which the others finished.
    are_few = not blamed and 2 * len(diverted) <= len(analysis.ranks)
    may_overrule = overrules and are_few and finding.cause == "rank-exited"
    if may_overrule and not _has_company(analysis, diverted):
        return diverted
    # What all the waiting ranks have in common is not what sets them apart.
    if all(rank in diverted for rank in analysis.waits):
        return ()
    if not blamed and overrules and finding.cause == "collective-mismatch":
        return _other_side(analysis, diverted, finding.culprits)
    return blamed


def _has_company(analysis: WaitAnalysis, diverted: Collection[int]) -> bool:
    """Tells whether a rank that is on course waits in the same call as one that was diverted."""
    operations = ((rank, wait.operation) for rank, wait in analysis.waits.items())
    calls = {rank: (call.comm, call.seq, call.name) for rank, call in operations}
    theirs = {calls[rank] for rank in diverted}
    return any(call in theirs for rank, call in calls.items() if rank not in diverted)


def _other_side(
    analysis: WaitAnalysis, diverted: Collection[int], blamed: Collection[int]
) -> set[int]:
    """Returns those that disagree with a blamed rank, in a call that only diverted ranks made."""
    calls = {rank: (w.operation.comm, w.operation.name) for rank, w in analysis.waits.items()}
    groups = {calls[rank][0] for rank in blamed if rank in calls}
    usual = {call for rank, call in calls.items() if rank not in diverted}
    return {rank for rank, call in calls.items() if call[0] in groups and call not in usual}


def _because(finding: Finding, detours: dict[int, Detour]) -> Finding:
    reason, first = Diverted(detours), next(iter(detours.values()))
    if isinstance(first, Caught) and first.is_guess:
        return finding.because(reason)
    culprits = {rank: _blame(finding, rank, detour) for rank, detour in detours.items()}
    if isinstance(first, Raising) and first.is_uncaught:
        return finding.because(reason, culprits=culprits, cause="rank-exited")
    return finding.blaming(culprits, reason)


def _blame(finding: Finding, rank: int, detour: Detour) -> Blame:
    blame = finding.culprits.get(rank)
    if blame is None:
        call = finding.analysis.waits[rank].operation
        blame = Blame(call.phase, call.site, call)
    if isinstance(detour, Raising | Caught) and detour.frame:
        return Blame(None, detour.frame, blame.call)
    return blame
