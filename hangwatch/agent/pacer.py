"""Says when a host's next heartbeat is due.

The larger the job, the further apart the coordinator asks for them. An agent still looks at its
ranks as often, and speaks out of turn when a stall reaches a point that a verdict may rest on.
"""

from collections.abc import Sequence
from math import inf

from hangwatch.diagnosis.needs import STALLED_S
from hangwatch.diagnosis.patience import IDLE_S
from hangwatch.model.rank import RankState

LOOK_S = 0.5
_BETWEEN_ALERTS_S = 60.0  # or a job that stalls in every step would flood its coordinator


def _all_stalled(states: Sequence[RankState]) -> bool:
    return all(state.quiet_for >= STALLED_S for state in states)


def _one_idle(states: Sequence[RankState]) -> bool:
    return any(
        state.activity
        and state.activity.idle_for >= IDLE_S
        and all(call.mode == "async" or call.kind == "local" for call in state.pending)
        for state in states
    )


class Pacer:
    def __init__(self, now: float) -> None:
        self.interval = LOOK_S
        self._sent = now
        self._held = dict.fromkeys((_all_stalled, _one_idle), False)
        self._alerted = dict.fromkeys(self._held, -inf)

    def is_due(self, states: Sequence[RankState], now: float) -> bool:
        """Call this at each look, and send `states` if it says so."""
        due = now - self._sent >= self.interval - LOOK_S / 2
        if due:
            self._sent = now
        for sign, held in self._held.items():
            self._held[sign] = bool(states) and sign(states)
            if self._held[sign] and not held and now - self._alerted[sign] >= _BETWEEN_ALERTS_S:
                self._alerted[sign], due = now, True
        return due
