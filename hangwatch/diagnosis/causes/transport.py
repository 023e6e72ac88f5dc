"""transport: every rank has done its part, and the operation still does not finish."""

from hangwatch.diagnosis import patience, words
from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.causes import unknown
from hangwatch.diagnosis.verdicts import judged, verdict
from hangwatch.durations import format_duration
from hangwatch.model.verdict import Verdict


def judge(case: Case, inside: set[int]) -> Verdict | None:
    for rank in inside:
        state = case.ranks[rank]
        limit = patience.transit_limit(case, state, case.waits[rank].operation)
        if not patience.is_frozen(case, state, limit):
            return None
    first = case.ranks[min(inside)]
    operation = case.waits[first.rank].operation
    call = words.operation(operation, first)
    if operation.kind == "finalize":
        return unknown.explain(case, "all have finished their programs, and do not exit")
    who = (
        "all ranks have" if len(inside) == case.evidence.size else words.verb(inside, "has", "have")
    )
    summary = (
        f"{who} been in {call} for {format_duration(case.quiet(first))}; "
        "no rank is missing from it, but it does not finish"
    )
    advice = "check the network between the hosts: firewalls, the interface in use, link errors."
    if operation.mode == "queued":
        advice += " On GPUs, also look for a kernel that never ends, and for Xid errors in dmesg."
    return verdict(case, "transport", judged(case, inside), summary, advice)
