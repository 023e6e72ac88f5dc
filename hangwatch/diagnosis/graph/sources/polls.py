"""Ranks that sleep and look again, as for a file, wait for the few that do something else."""

from functools import cached_property

from hangwatch.diagnosis.graph.edges import Certainty, Edge, ThreadNode
from hangwatch.diagnosis.graph.source import Source, blocker_of
from hangwatch.model.rank import RankState


class Polls(Source):
    def of_rank(self, rank: int) -> list[Edge]:
        if rank not in self.view.free or rank not in self._pollers or not self._awaited:
            return []
        on = blocker_of(self.view, ThreadNode(rank))
        if on and on.holder:  # of a lock that it tries, which is better than a guess
            return []
        return [Edge(self._awaited, Certainty.GUESS)]

    @cached_property
    def _pollers(self) -> set[int]:
        """The most ranks that sleep in one function, if they are at least half of the job."""
        by_function: dict[tuple[str, str] | None, set[int]] = {}
        for rank, state in self.view.free.items():
            if self._sleeps(state):
                frame = self.view.line_of(rank)
                function = (frame.file, frame.function) if frame else None
                by_function.setdefault(function, set()).add(rank)
        most = max(by_function.values(), key=len, default=set())
        if 2 * len(most) < self.view.evidence.size:
            return set()
        return most

    @cached_property
    def _awaited(self) -> frozenset[int]:
        others = frozenset(self.view.heard.keys() - self._pollers)
        # One long sleep looks like a slow poll, so more is guessed only once all were seen to wake.
        activities = (self.view.ranks[rank].activity for rank in self._pollers)
        all_wake = all(activity and activity.polls for activity in activities)
        if all_wake and len(others) == 1 < len(self._pollers):
            return others
        # Otherwise those in a call are only waiting too.
        if len(self._pollers) > len(others):
            return others.intersection(self.view.free)
        if not all_wake:
            return frozenset()
        # In a tie, the pollers may as well be retrying while the others wait unseen.
        return frozenset(rank for rank in others if self._waits_for_nobody(self.view.ranks[rank]))

    def _waits_for_nobody(self, state: RankState) -> bool:
        if state.has_failed or state.life == "stopped":
            return True
        if state.rank not in self.view.free:
            return False
        return self.view.is_surely_idle(state) or not self.view.is_idle(state)

    def _sleeps(self, state: RankState) -> bool:
        now = state.activity
        if now is None or state.life != "running":
            return False
        if self.view.is_idle(state):
            return now.polls or now.blocker.kind == "sleep"
        # To read the file that it polls counts as work, so that no hang rests on this guess.
        return now.polls_lightly and not now.write_rate
