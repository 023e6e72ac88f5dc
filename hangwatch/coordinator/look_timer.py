"""Says when a job that is not calm is worth diagnosing again.

A diagnosis goes through every rank, and holds up the heartbeats meanwhile. In a small job it is too
quick to matter, and every tick has one.
"""

from collections.abc import Collection
from math import inf

from hangwatch.coordinator.census import Census
from hangwatch.lifecycle.machine import State
from hangwatch.model.timeouts import Timeouts

_RANKS_PER_S = 2000  # even a diagnosis of ranks that are in no class reads six times as many
_FLOOD = 256  # ranks that have stopped moving since the last tick
_LULL_S = 2.0  # a flood can pause, as when a switch or the coordinator itself is busy


class LookTimer:
    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._looked = self._flooded = -inf
        self._news: object = None  # as of then
        self._still = 0

    def is_due(
        self, census: Census, silent_hosts: Collection[str], state: State, beat: float, now: float
    ) -> bool:
        """Call it at each tick, and look if it says so. `beat` is between two heartbeats."""
        before, self._still = self._still, len(census.still)
        if self._still - before > _FLOOD:
            self._flooded = now
        if now - self._flooded < _LULL_S and not census.is_at_standstill:
            return False  # word of a stall is still pouring in
        news = (
            census.alarms,
            census.is_at_standstill,
            bool(census.stalled),
            len(silent_hosts),
            self._still if state.hang else None,  # any rank that moves may be the hang's end
        )
        rested = self._looked + min(beat, len(census.living) / _RANKS_PER_S)
        deadlines = state.deadlines(self._timeouts)
        is_time = any(self._looked < at <= now for at in deadlines) or rested <= now
        if news == self._news and not is_time:
            return False
        self._looked, self._news = now, news
        return True
