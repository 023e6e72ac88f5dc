"""The two functions that every fault and every reason registers its wording with."""

from collections.abc import Callable, Collection
from functools import singledispatch
from typing import NamedTuple

from hangwatch.diagnosis.finding import Fault, Finding, Reason
from hangwatch.report.wording import phrases


class Words(NamedTuple):
    summary: str
    advice: str
    doing: Callable[[int], str] = lambda _rank: ""  # of each culprit; by default, its call
    notes: tuple[str, ...] = ()


@singledispatch
def tell_fault(fault: Fault, finding: Finding) -> Words:
    raise NotImplementedError(type(fault))


@singledispatch
def tell_reason(reason: Reason, finding: Finding, told: Words) -> Words:
    """Returns the words for a reason together with what came of it, which is `told`."""
    raise NotImplementedError(type(reason))


def who_waits(finding: Finding, culprits: Collection[int]) -> str:
    """Returns a summary's end, such as `, and 63 ranks wait for it`."""
    analysis = finding.analysis
    everyone = len(analysis.waits) + len(analysis.graph.awaited)
    count = everyone - sum(r in analysis.waits or r in analysis.graph.awaited for r in culprits)
    if not count:
        return ""
    ranks = "1 rank waits" if count == 1 else f"{count:,} ranks wait"
    if analysis.graph.pollers and not analysis.waits:
        return f", and {ranks} in a sleep, perhaps for {phrases.them(culprits)}"
    text = f", and {ranks} for {phrases.them(culprits)}"
    # Behind a queue, a rank's line does not show what it waits in.
    waits = analysis.class_waits.values()
    names = {wait.operation.name for wait in waits}
    is_queued = all(wait.call.mode == "queued" for wait in waits)
    if is_queued and len(names) == 1 and count == len(analysis.waits):
        return f"{text} in {names.pop()}"
    return text
