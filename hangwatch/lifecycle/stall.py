"""Follows a stall, to tell when it is over and whether the job has paused like this before."""

from math import inf

from msgspec.structs import replace

from hangwatch.diagnosis import suspect_stall
from hangwatch.lifecycle.held_requests import age_of_request, has_answered
from hangwatch.model.base import Value
from hangwatch.model.evidence import Evidence
from hangwatch.model.rank import RankState
from hangwatch.model.verdict import Verdict
from hangwatch.verdicts import diagnose_stall


class OpenStall(Value, frozen=True):
    place: str  # the same for each checkpoint, say
    markers: dict[int, int]  # of the culprits if they stand still, or else of all who do
    began: float
    verdict: Verdict
    evidence: Evidence
    held_for: float = 0.0

    @classmethod
    def of(cls, verdict: Verdict, evidence: Evidence, now: float) -> "OpenStall":
        living = [state for state in evidence.ranks.values() if state.life != "gone"]
        longest = max(state.quiet_for for state in living)
        still = [s for s in living if s.quiet_for >= min(longest, evidence.timeouts.stall.seconds)]
        blamed = _blamed(verdict)
        watched = [state for state in still if state.rank in blamed] or still
        markers = {state.rank: state.marker for state in watched}
        held_for = age_of_request(watched)
        began = now - min(held_for or inf, *(state.quiet_for for state in watched))
        return cls(_place(verdict, still), markers, began, verdict, evidence, held_for)

    def as_it_stands(self, latest: Evidence) -> tuple[Evidence, Verdict] | None:
        """Judges the latest heartbeats with the stall's stacks. None: it is another by now."""
        evidence = replace(latest, dumps=self.evidence.dumps, others=self.evidence.others)
        verdict = diagnose_stall(evidence)
        if verdict is None:  # the signal has reached the ranks too, and they have stirred
            return self.evidence, self.verdict
        if (verdict.cause, _blamed(verdict)) != (self.verdict.cause, _blamed(self.verdict)):
            return None
        return evidence, verdict

    def is_over(self, evidence: Evidence) -> bool:
        states = [(evidence.ranks.get(rank), marker) for rank, marker in self.markers.items()]
        if any(state and state.has_failed for state, _ in states):
            return False
        if has_answered(evidence.ranks.values(), self.held_for):
            return True
        moved = [s is None or s.marker != marker or s.life == "gone" for s, marker in states]
        # A rank may be idle for good, like a server, or record nothing, like one with no probe.
        unprobed = (state.activity for state, _ in states if state and not state.probed)
        works = any(each and each.is_working for each in unprobed)
        return all(moved) or ((any(moved) or works) and not suspect_stall(evidence))


def _blamed(verdict: Verdict) -> set[int]:
    return {culprit.rank for culprit in verdict.culprits}


def _place(verdict: Verdict, still: list[RankState]) -> str:
    """Names the culprit's function and the lines that wait. Its rank and line may vary."""
    frame = None
    if verdict.culprits:
        frame = verdict.culprits[0].frame
    elif verdict.chain and verdict.chain[-1].world:
        # A server at work is on another line at each look, but it is asked from the same one.
        frame = verdict.chain[0 if verdict.cause == "rank-working" else -1].frame
    calls = (call for state in still for call in state.pending if call.mode != "async")
    lines = sorted({call.site.place for call in calls if call.site})
    return " ".join([f"{frame.file}:{frame.function}" if frame else verdict.cause, *lines])
