"""The latest state of one job's ranks. One command can start several, together or in turn."""

from collections.abc import Mapping

from msgspec.structs import replace

from hangwatch.coordinator.habits import HabitLearner
from hangwatch.model.evidence import Evidence
from hangwatch.model.plan import Policy
from hangwatch.model.rank import RankState


class World:
    def __init__(self, name: str) -> None:
        self.name = name
        self.states: dict[int, RankState] = {}
        self.size = 0
        self.learner = HabitLearner()
        self.restarted = False  # a later generation of processes has taken its name
        self._suspended_at: float | None = None

    @property
    def is_alive(self) -> bool:
        return any(state.life != "gone" for state in self.states.values())

    def is_restart(self, newcomer: RankState) -> bool:
        """As against a script that runs one Python to prepare, and then the real one."""
        old = self.states.get(newcomer.rank)
        if old is None:
            return bool(self.states) and newcomer.size != self.size and not self.is_alive
        return old.joined or old.has_failed

    def update(self, state: RankState) -> None:
        old = self.states.get(state.rank)
        if old is not None and old.marker != state.marker:
            self.learner.rank_moved(old)
        self.states[state.rank] = state
        self.size = max(self.size, state.size, state.rank + 1)

    def suspend(self, now: float) -> None:
        self._suspended_at = now

    def look(self, now: float) -> None:
        living = [state for state in self.states.values() if state.life != "gone"]
        if len(living) > 1 and all(state.life == "stopped" for state in living):
            self.suspend(now)
        self.learner.look(living, now)

    def evidence(self, now: float, silent_hosts: Mapping[str, float], policy: Policy) -> Evidence:
        states = self.states.items()
        return Evidence(
            size=self.size,
            ranks=dict(states),
            silent={
                rank: silent_hosts[state.host]
                for rank, state in (states if silent_hosts else ())
                if state.host in silent_hosts and state.life != "gone"
            },
            habits=replace(self.learner.habits),
            timeout=policy.timeout,
            awake_for=None if self._suspended_at is None else now - self._suspended_at,
        )
