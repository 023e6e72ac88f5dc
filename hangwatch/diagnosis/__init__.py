"""Evidence in, verdict out. Nothing here does I/O or reads a clock."""

from msgspec.structs import replace

from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.causes import crash, cycle, exited, glance, mismatch, stall, unreachable
from hangwatch.model.evidence import Evidence
from hangwatch.model.verdict import Verdict

__all__ = ["diagnose", "diagnose_hang", "suspect"]

# The first rule that has something to say wins, so proofs come before judgements of time.
_HANG_RULES = (
    unreachable.rule,
    exited.raised,
    mismatch.rule,
    exited.finished,
    cycle.rule,
    stall.rule,
)


def diagnose(evidence: Evidence) -> Verdict | None:
    return crash.rule(Case(evidence)) or diagnose_hang(evidence)


def diagnose_hang(evidence: Evidence) -> Verdict | None:
    case = Case(evidence)
    if evidence.attached_for:
        return glance.rule(case)
    if not case.has_stalled_rank:
        return None
    return next((verdict for rule in _HANG_RULES if (verdict := rule(case))), None)


def suspect(evidence: Evidence) -> Verdict | None:
    """What the verdict will be if a second round of heartbeats shows that nothing has moved."""
    markers = {rank: state.marker for rank, state in evidence.ranks.items()}
    return diagnose(replace(evidence, earlier=markers))
