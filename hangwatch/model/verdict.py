"""What a diagnosis says."""

from typing import Literal

from hangwatch.model.base import Record
from hangwatch.model.stack import Frame

Kind = Literal["hang", "crash", "slowdown"]
Cause = Literal[
    "collective-mismatch",
    "wait-cycle",
    "rank-exited",
    "rank-missing",
    "rank-stopped",
    "rank-blocked",
    "rank-spinning",
    "host-unreachable",
    "transport",
    "signal",
    "exception",
    "killed",
    "out-of-memory",
    "straggler",
    "input-bound",
    "communication-bound",
    "dispatch-bound",
    "cpu-contention",
    "unknown",
]
Confidence = Literal[
    "proven",  # follows from the evidence, whatever the timeouts
    "likely",  # has lasted longer than a healthy job would
    "possible",  # judged in a hurry, or from outside
]


class Culprit(Record):
    rank: int
    host: str | None = None
    pid: int | None = None
    phase: str | None = None
    frame: Frame | None = None
    doing: str = ""


class Bystanders(Record):
    """Ranks that are not to blame, and that all do the same thing."""

    ranks: str  # as ranges
    doing: str
    frame: Frame | None = None
    waiting_for: str = ""  # as ranges


class Verdict(Record):
    kind: Kind
    cause: Cause
    confidence: Confidence
    summary: str
    next: str
    culprits: tuple[Culprit, ...] = ()
    bystanders: tuple[Bystanders, ...] = ()
    step: int | None = None
    notes: tuple[str, ...] = ()
