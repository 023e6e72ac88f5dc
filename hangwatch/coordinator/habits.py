"""Learns how long this job's steps and harmless pauses are."""

from collections import deque
from collections.abc import Collection
from statistics import median

from hangwatch.model.evidence import Habits
from hangwatch.model.rank import RankState

_STEP_SAMPLES = 9  # a median of these is not moved by a checkpoint or two


def _is_inside_operation(state: RankState) -> bool:
    return any(
        operation.mode != "async" and operation.kind != "local" for operation in state.pending
    )


class HabitLearner:
    def __init__(self) -> None:
        self.habits = Habits()
        self.paused = (
            False  # a pause that was reported is no habit, or the next would go unreported
        )
        self._steps: deque[float] = deque(maxlen=_STEP_SAMPLES)
        self._last_step: tuple[float, int] | None = None
        self._all_inside_for = 0.0

    def rank_moved(self, before: RankState) -> None:
        activity, habits = before.activity, self.habits
        if (
            self.paused
            or activity is None
            or before.life != "running"
            or _is_inside_operation(before)
        ):
            return
        habits.busy = max(habits.busy, activity.frozen_for)
        if activity.may_wake:
            habits.asleep = max(habits.asleep, activity.idle_for)
        else:
            habits.idle = max(habits.idle, activity.idle_for)

    def look(self, states: Collection[RankState], now: float) -> None:
        steps = max((state.progress.steps for state in states), default=0)
        if self._last_step is None or steps != self._last_step[1]:
            if self._last_step and 0 < self._last_step[1] < steps and not self.paused:
                self._steps.append((now - self._last_step[0]) / (steps - self._last_step[1]))
                if len(self._steps) >= 3:
                    self.habits.step = median(self._steps)
            self._last_step = now, steps

        inside_for = 0.0
        if states and all(map(_is_inside_operation, states)):
            inside_for = min(state.quiet_for for state in states)
        if inside_for < self._all_inside_for and not self.paused:
            self.habits.operation = max(self.habits.operation, self._all_inside_for)
        self._all_inside_for = inside_for
