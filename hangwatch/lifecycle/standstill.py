"""Follows the ranks that a verdict is about, to tell whether they have gone on or died."""

from math import inf

from msgspec.structs import replace

from hangwatch.lifecycle.held_requests import age_of_request, has_answered
from hangwatch.model.base import Value
from hangwatch.model.evidence import Evidence
from hangwatch.model.verdict import Verdict


class Standstill(Value, frozen=True):
    verdict: Verdict
    blamed: frozenset[int]
    markers: dict[int, int]  # of the culprits, or else of all who stood still
    failed: frozenset[int]
    began: float
    held_for: float = 0.0
    clear_since: float | None = None

    @classmethod
    def of(cls, verdict: Verdict, evidence: Evidence, now: float) -> "Standstill":
        ranks = evidence.ranks
        blamed = frozenset(culprit.rank for culprit in verdict.culprits)
        present = {rank: state for rank, state in ranks.items() if not state.has_left}
        still = evidence.timeouts.still.seconds
        watched = (
            [present[rank] for rank in blamed if rank in present]
            or [state for state in present.values() if state.quiet_for >= still]
            or list(ranks.values())
        )
        failed = frozenset(rank for rank, state in ranks.items() if state.has_failed)
        held_for = age_of_request(watched)
        began = now - min(held_for or inf, *(state.quiet_for for state in watched))
        return cls(verdict, blamed, {s.rank: s.marker for s in watched}, failed, began, held_for)

    def casualties(self, evidence: Evidence) -> set[int]:
        return {rank for rank, state in evidence.ranks.items() if state.has_failed} - self.failed

    def has_moved(self, evidence: Evidence) -> bool:
        if has_answered(evidence.ranks.values(), self.held_for):
            return True
        states = ((evidence.ranks.get(rank), marker) for rank, marker in self.markers.items())
        return all(s is None or s.marker != marker or s.life == "gone" for s, marker in states)

    def has_gone_on(self, evidence: Evidence) -> bool:
        """Tells whether the job runs again. One that has lost a rank has only begun to end."""
        is_whole = not any(state.life == "gone" for state in evidence.ranks.values())
        return is_whole and self.has_moved(evidence)

    def is_at_work(self, evidence: Evidence) -> bool:
        """Tells whether a culprit is busy again, although it has recorded nothing new."""
        stopped = any(state.life == "stopped" for state in evidence.ranks.values())
        if evidence.silent or stopped:
            return False
        culprits = self.markers.keys() & self.blamed & evidence.ranks.keys()
        activities = (evidence.ranks[rank].activity for rank in culprits)
        return any(each and each.is_working for each in activities)

    def cleared(self, is_clear: bool, now: float) -> "Standstill":
        since = now if self.clear_since is None else self.clear_since
        return replace(self, clear_since=since if is_clear else None)
