"""Says when a look at the ranks can be left out, since a glance shows that all go on as before.

A look costs fifty times as much as a glance. The first glance that finds a rank still brings the
looks back, so no verdict comes later for it.
"""

from collections.abc import Sequence
from math import inf
from operator import ne

from hangwatch.model.cadence import STEADY_LOOK_S
from hangwatch.model.rank import RankState

_SETTLING_S = 30.0  # of steady steps; until then the job's usual speed is being learned
_FEWEST_STEPS = 4  # between two looks; with fewer, the step's time could not be told


class SamplingBackoff:
    def __init__(self) -> None:
        self._marks: Sequence[object] = ()
        self._steps: dict[int, int] = {}  # by pid, when they were last counted
        self._counted = self._looked = -inf
        self._since = inf  # when the steps first were frequent enough
        self._is_steady = False

    def may_skip(self, marks: Sequence[object], now: float) -> bool:
        """Takes, for each rank, a value that changes whenever it moves."""
        before, self._marks = self._marks, marks
        have_moved = len(before) == len(marks) and all(map(ne, before, marks))
        self._is_steady &= have_moved
        return self._is_steady and now - self._looked < STEADY_LOOK_S

    def note_look(self, states: Sequence[RankState], now: float) -> None:
        """Also marks the states, so that the coordinator does not miss the next heartbeats."""
        self._looked = now
        if now - self._counted >= STEADY_LOOK_S:
            steps = {state.pid: state.progress.steps for state in states}
            gains = [count - self._steps.get(pid, count) for pid, count in steps.items()]
            are_frequent = min(gains, default=0) >= _FEWEST_STEPS
            self._steps, self._counted = steps, now
            self._since = min(self._since, now) if are_frequent else self._since
            self._is_steady = are_frequent and now - self._since >= _SETTLING_S
        self._is_steady &= all(state.activity is None and not state.exit for state in states)
        for state in states:
            state.is_steady = self._is_steady
