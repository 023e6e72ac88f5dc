"""A quiet word on a pause that is no incident."""

from hangwatch.diagnosis import words
from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.causes.stall import roots_of
from hangwatch.durations import format_duration
from hangwatch.model.evidence import Evidence
from hangwatch.model.ranges import name_ranks


def waiting_notice(evidence: Evidence) -> str | None:
    """`waiting 30 s for rank 0, which is writing 40 MB/s`; None if nobody waits."""
    case = Case(evidence)
    if not case.has_stalled_rank or not case.waits:
        return None
    waited = format_duration(max(case.quiet(case.ranks[rank]) for rank in case.waits))
    roots = {rank for group in roots_of(case) for rank in group} - case.waits.keys()
    if not roots:
        return None
    first = case.heard.get(min(roots))
    doing = words.work(first) if first else "not seen by hangwatch"
    which = "which" if len(roots) == 1 else "the first of which"
    return f"waiting {waited} for {name_ranks(roots)}, {which} is {doing}"
