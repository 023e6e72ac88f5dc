"""Decides when the second round of a large job may be put to a few hosts, and not to all.

A verdict that rests on time needs its culprits to have stood still, and the others to be waiting.
Ranks that wait alike wait for the same thing, so a few show that the wait has not ended. Every
other rank has to answer for itself. At any doubt the life cycle asks all hosts after all.
"""

from typing import NamedTuple

from hangwatch.diagnosis.finding import Finding
from hangwatch.model.evidence import Evidence
from hangwatch.model.verdict import Verdict

LARGE_JOB = 4096  # ranks; below this, a round of all hosts and its bundle take under a second
_MOST_ASKED = 1 / 16  # of the ranks; each brings its whole host, so more would save little


class Outline(NamedTuple):
    """What the witnesses have to bear out."""

    kind: str
    cause: str
    culprits: frozenset[int]

    @classmethod
    def of_finding(cls, finding: Finding) -> "Outline":
        return cls(finding.kind, finding.cause, frozenset(finding.culprits))

    @classmethod
    def of_verdict(cls, verdict: Verdict) -> "Outline":
        return cls(verdict.kind, verdict.cause, frozenset(each.rank for each in verdict.culprits))


def choose_witnesses(finding: Finding, evidence: Evidence) -> tuple[int, ...]:
    """Returns the ranks whose hosts to ask, or none if all have to be asked."""
    if evidence.size < LARGE_JOB or not _is_all_in_sight(evidence):
        return ()
    # A proof needs the same marker twice from every rank that takes part in it.
    if finding.kind == "crash" or finding.confidence == "proven" or not finding.culprits:
        return ()
    ranks = finding.witnesses() | _in_no_class(evidence)
    if len(ranks) > _MOST_ASKED * evidence.size:
        return ()
    return tuple(sorted(ranks))


def have_stood_still(evidence: Evidence) -> bool:
    """Tells whether all who had to answer have, and no rank is known to have moved."""
    ranks, earlier = evidence.ranks, evidence.earlier
    if not _is_all_in_sight(evidence):
        return False
    if not _in_no_class(evidence).union(evidence.witnesses) <= earlier.keys():
        return False
    return all(ranks[rank].marker == marker for rank, marker in earlier.items())


def lead_elsewhere(evidence: Evidence) -> bool:
    """Tells whether a witness waits for another program, which may be on any host."""
    return any(thread.requests for dump in evidence.dumps.values() for thread in dump.threads)


def _is_all_in_sight(evidence: Evidence) -> bool:
    return len(evidence.ranks) == evidence.size and not (evidence.silent or evidence.vanished)


def _in_no_class(evidence: Evidence) -> set[int]:
    still = evidence.timeouts.still.seconds
    states = evidence.ranks.values()
    return {state.rank for state in states if not state.signature or state.quiet_for < still}
