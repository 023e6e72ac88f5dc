"""Finds a mismatch in which one side makes a step of the loop, and the other does not.

A rank that is short of a step looks like one that makes an extra call, so the advice covers both.
"""

from typing import Literal, NamedTuple

from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.finding import Finding, Reason
from hangwatch.diagnosis.why.shifts import Call
from hangwatch.model.operation import SEQUENCED, Operation
from hangwatch.model.stack import Frame
from hangwatch.probe.frameworks import is_in, known

_PASSES = ("forward", "backward")
_METRICS = known("metrics")


class Side(NamedTuple):
    ranks: list[int]
    call: Operation


class Condition(NamedTuple):
    """Where two ranks' stacks part, in one function."""

    ranks: tuple[int, int]
    frames: tuple[Frame, Frame]


class MissedStep(Reason):
    what: Literal["metric", "buffers", "backward", "usual-call", "branch"]
    stepping: Side
    rest: Side
    branch: Condition | None


def explain(finding: Finding) -> Finding | None:
    """Gives a reason for a mismatch whose ranks wait in just two different calls."""
    analysis = finding.analysis
    if finding.cause != "collective-mismatch" or not finding.culprits:
        return None
    culprit = min(finding.culprits)
    if culprit not in analysis.waits:
        return None
    first = _oldest(analysis, culprit)
    if first.site != finding.culprits[culprit].frame:  # it differed in an earlier call
        return None
    sides: dict[str, Side] = {}
    for rank in sorted(analysis.class_waits):
        call = _oldest(analysis, rank)
        if call.kind in SEQUENCED and (call.comm, call.seq) == (first.comm, first.seq):
            side = sides.setdefault(call.name.lower(), Side([], call))
            side.ranks.extend(sorted(analysis.classes.members(rank)))
    if len(sides) != 2:
        return None
    one, other = sides.values()
    branch = _branch(analysis, one, other)
    for find in (_metric, _step):
        for stepping, rest in ((one, other), (other, one)):
            if what := find(analysis, stepping, rest):
                return finding.because(MissedStep(what, stepping, rest, branch))
    return branch and finding.because(MissedStep("branch", one, other, branch))


def _oldest(analysis: WaitAnalysis, rank: int) -> Operation:
    """Returns the rank's first unfinished collective on the communicator on which it waits."""
    awaited = analysis.waits[rank].operation
    queue = (
        o for o in analysis.ranks[rank].pending if o.comm == awaited.comm and o.kind in SEQUENCED
    )
    return min(queue, key=lambda operation: operation.seq, default=awaited)


def _branch(analysis: WaitAnalysis, one: Side, other: Side) -> Condition | None:
    """Returns None also if the lines of the calls already show where the ranks parted."""
    paths = _path(analysis, one), _path(analysis, other)
    parted = next(((a, b) for a, b in zip(*paths, strict=False) if a.place != b.place), None)
    if parted is None or len({(frame.file, frame.function) for frame in parted}) > 1:
        return None  # a library chose between two functions of the user's
    if all(frame is path[-1] for frame, path in zip(parted, paths, strict=True)):
        return None
    return Condition((one.ranks[0], other.ranks[0]), parted)


def _path(analysis: WaitAnalysis, side: Side) -> list[Frame]:
    """Returns the user's frames, outermost first, unless the rank has gone on from the call."""
    frames = [frame for frame in reversed(analysis.stack_of(side.ranks[0])) if frame.is_users]
    if frames and side.call.site and frames[-1].place == side.call.site.place:
        return frames
    return []


def _metric(analysis: WaitAnalysis, logging: Side, _rest: Side) -> Literal["metric"] | None:
    if any(is_in(frame.file, _METRICS) for frame in analysis.stack_of(logging.ranks[0])):
        return "metric"
    return None


def _step(
    analysis: WaitAnalysis, stepping: Side, rest: Side
) -> Literal["buffers", "backward", "usual-call"] | None:
    if rest.call.phase in _PASSES or not (stepping.call.site and rest.call.site):
        return None
    if _syncs_buffers(analysis, stepping.ranks[0]):
        return "buffers"
    if stepping.call.phase == "backward":
        return "backward"
    past = set(map(Call.of, analysis.ranks[rest.ranks[0]].recent))
    if Call.of(stepping.call) in past and Call.of(rest.call) not in past:
        return "usual-call"
    return None


def _syncs_buffers(analysis: WaitAnalysis, rank: int) -> bool:
    return any(
        frame.function == "_sync_buffers" and frame.file.endswith("/nn/parallel/distributed.py")
        for frame in analysis.stack_of(rank)
    )
