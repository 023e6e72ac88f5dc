"""Names the parameters for whose gradients DDP waits, when a rank's backward pass left them out."""

from collections.abc import Collection

from hangwatch.diagnosis.deaths import is_consequence, last_operation
from hangwatch.diagnosis.finding import Blame, Finding, Reason
from hangwatch.model.rank import RankState, UnusedParameters

_DISAGREEMENTS = ("collective-mismatch", "wait-cycle", "rank-exited", "timeout")
DDPS_ERROR = "Expected to have finished reduction"


class NoGradient(Reason):
    ranks: list[int]
    parameters: UnusedParameters
    was_refused: bool  # DDP has noticed, and raised
    added: Collection[int] = ()  # culprits that were none before


def explain(finding: Finding) -> Finding | None:
    states = finding.analysis.classes.firsts
    unused = {rank: s.unused_parameters for rank, s in states.items() if s.unused_parameters}
    if not unused:
        return None
    failed = [state for state in finding.analysis.failed if state.rank in finding.culprits]
    first = unused[min(unused)]
    alike = [rank for rank, each in unused.items() if each == first]
    if any(map(_was_refused, failed)):
        return finding.because(NoGradient(alike, first, was_refused=True))
    is_abort = bool(failed) and all(map(_was_aborted, failed))
    disagree = is_abort or (not failed and finding.cause in _DISAGREEMENTS)
    # If all have such parameters, then all have left out the same calls.
    if not disagree or len(unused) == len(finding.analysis.ranks):
        return None
    culprits = {rank: finding.culprits.get(rank) or _blame(states[rank]) for rank in unused}
    reason = NoGradient(alike, first, False, added=unused.keys() - finding.culprits.keys())
    if is_abort:
        return finding.blaming(culprits, reason, cause="collective-mismatch")
    return finding.blaming(culprits, reason)


def _was_refused(state: RankState) -> bool:
    failure = state.exit and state.exit.failure
    return bool(state.unused_parameters and failure and DDPS_ERROR in failure.message)


def _was_aborted(state: RankState) -> bool:
    """Tells whether the rank was aborted inside a call, or failed because another did.

    gloo aborts the rank that is sent more than it expects, and the rest then lose touch.
    """
    is_calling = last_operation(state) is not None or state.phase == "backward"
    is_aborted = state.exit is not None and state.exit.signal == "SIGABRT"
    return (is_aborted and is_calling) or is_consequence(state)


def _blame(state: RankState) -> Blame:
    call = last_operation(state)
    return Blame(state.phase, call.site if call else None)
