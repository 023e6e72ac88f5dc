"""Keeps count of what a job's ranks are doing, heartbeat by heartbeat, so that no tick has to."""

from hangwatch.model.rank import RankState
from hangwatch.model.timeouts import Timeouts


class Census:
    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self.living: set[int] = set()
        self.still: set[int] = set()  # of the living
        self.stalled: set[int] = set()  # of those, for long enough to be explained
        self.stopped: set[int] = set()
        self.leaving: set[int] = set()  # or gone
        self.failed: set[int] = set()  # of those
        self._warnings: dict[int, tuple[str, ...]] = {}  # by rank, until they are taken
        self.alarms = 0  # how often a rank has ended, been stopped, or become idle for long

    @property
    def is_at_standstill(self) -> bool:
        return len(self.still) == len(self.living) > 0

    def count(self, old: RankState | None, state: RankState) -> None:
        rank, is_living = state.rank, state.life != "gone"
        _place(self.living, rank, is_living)
        _place(self.still, rank, is_living and state.quiet_for >= self._timeouts.still.seconds)
        _place(self.stalled, rank, is_living and state.quiet_for >= self._timeouts.stall.seconds)
        _place(self.stopped, rank, state.life == "stopped")
        _place(self.leaving, rank, not is_living or state.exit is not None)
        _place(self.failed, rank, state.has_failed)
        if state.warnings:
            self._warnings[rank] = state.warnings
        else:
            self._warnings.pop(rank, None)
        if old and (old.life != state.life or self._has_become_idle(old, state)):
            self.alarms += 1

    def _has_become_idle(self, old: RankState, state: RankState) -> bool:
        seconds = self._timeouts.idle.seconds
        return state.has_been_idle(seconds) and not old.has_been_idle(seconds)

    def take_warnings(self) -> list[str]:
        heard, self._warnings = self._warnings, {}
        return [warning for warnings in heard.values() for warning in warnings]

    def remove(self, rank: int) -> None:
        for ranks in (
            self.living,
            self.still,
            self.stalled,
            self.stopped,
            self.leaving,
            self.failed,
        ):
            ranks.discard(rank)
        self._warnings.pop(rank, None)


def _place(ranks: set[int], rank: int, belongs: bool) -> None:
    if belongs:
        ranks.add(rank)
    else:
        ranks.discard(rank)
