"""What a diagnosis finds. It is data, and report/wording puts it into words."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from heapq import nsmallest
from typing import Any, Literal, NamedTuple

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.graph.chain import Chain
from hangwatch.diagnosis.graph.edges import Node
from hangwatch.model.base import Record
from hangwatch.model.operation import Operation
from hangwatch.model.stack import Frame
from hangwatch.model.verdict import Cause, Confidence, Kind

_WITNESSES = 2  # of each class


class Fault(Record):
    """What is wrong where the waiting ends. Each cause has subclasses of its own."""


class Reason(Record):
    """How that came about, as far as it is known."""


class Unexplained(Fault):
    obstacle: Literal[
        "unnamed",  # the ranks wait for peers that their calls do not name
        "other-world",
        "unseen",  # they wait for `ranks`, which are out of sight
        "engines",
        "at-work",  # `ranks` are
        "finalizing",
        "no-stacks",
    ]
    ranks: Collection[int] = ()


class Blame(NamedTuple):
    """Where a culprit is."""

    phase: str | None = None
    frame: Frame | None = None
    call: Operation | None = None  # if it is blamed for one


@dataclass(frozen=True)
class Finding:
    analysis: WaitAnalysis
    cause: Cause
    confidence: Confidence
    fault: Fault
    culprits: Mapping[int, Blame] = field(default_factory=dict)
    kind: Kind = "hang"
    cycle: Collection[Node] = ()  # the nodes of a wait-cycle
    reasons: tuple[Reason, ...] = ()  # each lies further back than the one before
    chain: Chain = field(default_factory=Chain)

    @property
    def is_attended(self) -> bool:
        """Whether a debugger holds a rank of a job that hangs, or seems to."""
        return self.kind != "crash" and bool(self.analysis.debugged)

    def because(self, reason: Reason, **changes: Any) -> "Finding":
        return replace(self, reasons=(*self.reasons, reason), **changes)

    def blaming(self, culprits: Mapping[int, Blame], reason: Reason, **changes: Any) -> "Finding":
        """Adds a reason that names its own culprits. That others are to blame is an inference."""
        found = self.because(reason, culprits=culprits, **changes)
        is_kept = culprits.keys() <= self.culprits.keys() and found.cause == self.cause
        if self.confidence == "proven" and not is_kept:
            return replace(found, confidence="likely")
        return found

    def witnesses(self) -> set[int]:
        """Returns the ranks whose stacks a verdict needs: a few stand for each class that waits."""
        analysis = self.analysis
        found = {*self.culprits, *analysis.graph.roots, *analysis.graph.awaited}
        for first in analysis.class_waits:
            found.update(nsmallest(_WITNESSES, analysis.classes.members(first)))
        return {rank for rank in found if rank in analysis.heard}


def unexplained(analysis: WaitAnalysis, fault: Unexplained) -> Finding:
    return Finding(analysis, "unknown", "possible", fault)


def judged(analysis: WaitAnalysis, ranks: Iterable[int] = ()) -> Confidence:
    """Returns the confidence of a finding that rests on time alone."""
    states = (analysis.ranks.get(rank) for rank in ranks)
    if analysis.evidence.hurried or any(state and not state.probed for state in states):
        return "possible"
    return "likely"


def blame_call(analysis: WaitAnalysis, rank: int, call: Operation) -> Blame:
    phase = call.phase or stacks.phase_of(analysis.ranks[rank]) or "communication"
    return Blame(phase, call.site or analysis.line_of(rank), call)


def blame_trail(analysis: WaitAnalysis, rank: int) -> Blame:
    """Places a rank in the last of its threads that it waits for."""
    if rank not in analysis.ranks:
        return Blame()
    state, threads = analysis.ranks[rank], analysis.graph.trail(rank).threads
    sites = (operation.site for operation in state.pending if operation.mode == "blocking")
    return Blame(stacks.phase_of(state, threads), stacks.frame_of(threads) or next(sites, None))
