"""Says when a host's next heartbeat is due.

The larger the job, the further apart the coordinator asks for them. An agent still looks at its
ranks as often, and speaks out of turn when a stall reaches a point that a verdict may rest on, or
when it has a profile that was asked for. Between heartbeats that are far apart it sends pulses.
"""

from collections.abc import Callable, Sequence
from math import inf

from msgspec.structs import replace

from hangwatch.model.cadence import PULSE_S
from hangwatch.model.profile import Profile
from hangwatch.model.rank import RankState
from hangwatch.model.timeouts import Timeouts

LOOK_S = 0.5
_BETWEEN_ALERTS_S = 60.0  # or a job that stalls in every step would flood its coordinator


def _all_stalled(states: Sequence[RankState], timeouts: Timeouts) -> bool:
    return all(state.quiet_for >= timeouts.still.seconds for state in states)


def _one_idle(states: Sequence[RankState], timeouts: Timeouts) -> bool:
    return any(state.has_been_idle(timeouts.idle.seconds) for state in states)


class HeartbeatTimer:
    def __init__(self, timeouts: Timeouts, now: float) -> None:
        self._timeouts = timeouts
        self.interval = LOOK_S
        self._sent = self._spoke = now
        self._profiles: dict[int, Profile] = {}  # by pid, until they are sent
        self._numbers: dict[int, int] = {}  # of the profiles that the last look found
        self._held = dict.fromkeys((_all_stalled, _one_idle), False)
        self._alerted = dict.fromkeys(self._held, -inf)

    def is_due(self, states: Sequence[RankState], now: float) -> bool:
        """Tells whether to send `states` now. Call it at each look, and send if it says so."""
        due = now - self._sent >= self.interval - LOOK_S / 2
        if due:
            self._sent = now
        for sign, held in self._held.items():
            self._held[sign] = bool(states) and sign(states, self._timeouts)
            if self._held[sign] and not held and now - self._alerted[sign] >= _BETWEEN_ALERTS_S:
                self._alerted[sign], due = now, True
        return self._keep_profiles(states) or due

    def is_pulse_due(self, now: float) -> bool:
        return now - self._spoke >= PULSE_S

    def _keep_profiles(self, states: Sequence[RankState]) -> bool:
        """Keeps the new ones, which a state has for a few looks only. Tells if one is awaited."""
        found = {state.pid: state.profile for state in states if state.profile}
        is_awaited = False
        for pid, profile in found.items():
            kept = self._profiles.get(pid)
            if profile.number != self._numbers.get(pid) and (
                profile.asked or not (kept and kept.asked)
            ):
                self._profiles[pid] = profile
                is_awaited |= profile.asked
        self._numbers = {pid: profile.number for pid, profile in found.items()}
        return is_awaited

    def send(
        self,
        send: Callable[[Sequence[RankState] | None], bool],
        states: Sequence[RankState] | None,
        now: float,
    ) -> bool:
        """Passes on the states with the profiles that have not been sent, or None for a pulse.

        Tells whether states were sent.
        """
        if states is not None and self._profiles:
            states = [replace(s, profile=self._profiles.get(s.pid, s.profile)) for s in states]
        if not send(states):
            return False
        self._spoke = now
        if states is not None:
            self._profiles.clear()
        return states is not None
