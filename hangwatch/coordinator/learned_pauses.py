"""Learns how long this job's steps and harmless pauses are."""

from collections import deque
from collections.abc import Collection
from statistics import median

from hangwatch.diagnosis.nccl import work_of
from hangwatch.model.evidence import LearnedPauses
from hangwatch.model.rank import RankState

_STEP_SAMPLES = 9  # a median of these is not moved by a checkpoint or two


def _is_inside_operation(state: RankState) -> bool:
    if state.nccl and state.nccl.direct and work_of(state):
        return True
    return state.awaits_others


class PauseLearner:
    def __init__(self) -> None:
        self.learned = LearnedPauses()
        self.paused = False  # a pause that was reported is not learned, or the next would not be
        self._steps: deque[float] = deque(maxlen=_STEP_SAMPLES)
        self._last_step: tuple[float, int] | None = None
        self._all_inside_for = 0.0

    def rank_moved(self, before: RankState) -> None:
        activity, learned = before.activity, self.learned
        if (
            self.paused
            or activity is None
            or activity.awaits_request  # that says nothing of how long its work may take
            or before.life != "running"
            or _is_inside_operation(before)
        ):
            return
        learned.busy = max(learned.busy, activity.frozen_for)
        if activity.may_wake:
            learned.asleep = max(learned.asleep, activity.idle_for)
        else:
            learned.idle = max(learned.idle, activity.idle_for)

    def time_step(self, steps: int, now: float) -> None:
        if self._last_step is None or steps != self._last_step[1]:
            if self._last_step and 0 < self._last_step[1] < steps and not self.paused:
                self._steps.append((now - self._last_step[0]) / (steps - self._last_step[1]))
                if len(self._steps) >= 3:
                    self.learned.step = median(self._steps)
            self._last_step = now, steps

    def time_standstill(self, states: Collection[RankState]) -> None:
        """Takes the living ranks, or none if one of them moves."""
        inside_for = 0.0
        if states and all(map(_is_inside_operation, states)):
            inside_for = min(state.quiet_for for state in states)
        if inside_for < self._all_inside_for and not self.paused:
            self.learned.operation = max(self.learned.operation, self._all_inside_for)
        self._all_inside_for = inside_for
