"""A hang that has been reported: tells when it is over, and what became of it."""

from hangwatch.diagnosis.deaths import gave_up
from hangwatch.model.evidence import Evidence
from hangwatch.model.ranges import name_ranks
from hangwatch.model.run import Bundle

# A rank that gives up moves too, on its way out, so one step forward is not yet a recovery.
_MOVED_FOR_S = 1.0
# A rank that is at work again, but has recorded nothing new, has to keep it up for longer.
_WORKING_FOR_S = 5.0


class OpenHang:
    def __init__(self, bundle: Bundle, now: float) -> None:
        self.bundle, self.reported_at = bundle, now
        verdict, ranks = bundle.incident.verdict, bundle.evidence.ranks
        assert verdict is not None
        self._blamed = {culprit.rank for culprit in verdict.culprits}
        present = {rank: state for rank, state in ranks.items() if not state.has_left}
        watched = [present[rank] for rank in self._blamed if rank in present]
        watched = (
            watched or [s for s in present.values() if s.quiet_for >= 1] or list(ranks.values())
        )
        self._markers = {state.rank: state.marker for state in watched}
        self._failed = {rank for rank, state in ranks.items() if state.has_failed}
        self.began = now - min(state.quiet_for for state in watched)
        self.clear_since: float | None = None

    def casualties(self, evidence: Evidence) -> set[int]:
        return {rank for rank, state in evidence.ranks.items() if state.has_failed} - self._failed

    def has_moved(self, evidence: Evidence) -> bool:
        states = ((evidence.ranks.get(rank), marker) for rank, marker in self._markers.items())
        return all(s is None or s.marker != marker or s.life == "gone" for s, marker in states)

    def is_over(self, evidence: Evidence, still_suspected: bool, now: float) -> bool:
        moved = self.has_moved(evidence)
        stopped = any(state.life == "stopped" for state in evidence.ranks.values())
        works = not (still_suspected or evidence.silent or stopped) and any(
            (state := evidence.ranks.get(rank)) and state.activity and state.activity.idle_for < 1
            for rank in self._markers.keys() & self._blamed
        )
        if self.casualties(evidence) or not (moved or works):
            self.clear_since = None
            return False
        if self.clear_since is None:
            self.clear_since = now
        return now - self.clear_since >= (_MOVED_FOR_S if moved else _WORKING_FOR_S)

    def aftermath(self, evidence: Evidence) -> str:
        """For a job that died while it hung."""
        waiters = [r for r, s in evidence.ranks.items() if gave_up(s) and r not in self._blamed]
        if not waiters:
            return "the job died while it hung."
        text = f"the framework's timeout ended the job from {name_ranks(waiters)}."
        if self._blamed and evidence.ranks[waiters[0]].world.startswith("torchrun"):
            text += (
                f' torchrun\'s "Root Cause" names a rank that was only waiting: the cause is '
                f"{name_ranks(self._blamed)}."
            )
        return text
