"""Does the agent's part in ending ranks, and in clearing the host for a restart."""

import os
from collections.abc import Callable, Iterable

from hangwatch.agent.job_ending import JobEnding, JobProcesses
from hangwatch.agent.rank import RankAgent
from hangwatch.agent.system import proc
from hangwatch.agent.system.family import Family
from hangwatch.agent.system.work import WorkWatch
from hangwatch.model.rank import RankState
from hangwatch.probe import launchers
from hangwatch.probe.flightlog import layout
from hangwatch.signalling import GRACE_S, Ending

_SAVE_LOOK_S = 0.9


class Endings:
    def __init__(self, run_id: str, on_rank: Callable[[int, float], None]) -> None:
        """`on_rank` is given each rank's pid, and when it last handled a request to end, or 0."""
        self._job, self._on_rank = JobProcesses(run_id), on_rank
        # Under `srun hangwatch run`, every process of the job inherits our own seat.
        self._own_seats = set(map(str, launchers.seats(os.environ, os.getpid())))
        self._ranks: dict[RankAgent, float] = {}  # with that time
        self._saves: dict[RankAgent, WorkWatch] = {}
        self._endings: list[Ending] = []
        self.clearing: JobEnding | None = None

    def follow(self, states: dict[RankAgent, RankState], now: float) -> None:
        """Notes new ranks while their sessions can be read, and marks those that are saving."""
        self._ranks = {agent: at for agent, at in self._ranks.items() if agent in states}
        living = {agent: state for agent, state in states.items() if state.life != "gone"}
        for agent, state in living.items():
            if agent in self._ranks or self._is_rank(agent, state):
                self._add(agent)
        quiet = [agent for agent, state in living.items() if state.quiet_for >= _SAVE_LOOK_S]
        self._saves = {agent: self._saves.get(agent) or WorkWatch("saving") for agent in quiet}
        for agent, saves in self._saves.items():
            if now - saves.looked_at >= _SAVE_LOOK_S:
                saves.look([agent.pid, *proc.descendants(agent.pid)], now)
            states[agent].is_saving = now - saves.worked_at < GRACE_S

    def _is_rank(self, agent: RankAgent, state: RankState) -> bool:
        """Tells a rank from any other Python, such as a server that the job has detached."""
        is_launched = not state.world.startswith("solo:") and str(agent.seat) not in self._own_seats
        return state.joined or is_launched

    def _add(self, agent: RankAgent) -> None:
        handled_at = agent.log.words[layout.AT_HANDLED_TIME] / 1e9 if agent.log else 0.0
        if self._ranks.get(agent) != handled_at:
            self._ranks[agent] = handled_at
            self._job.add_rank(agent.pid, handled_at)
            self._on_rank(agent.pid, handled_at)

    def end(self, agents: Iterable[RankAgent], patience: float, now: float) -> None:
        """Begins to end these ranks and what they have started."""
        family = Family()
        for agent in agents:
            if agent.death.check(now):
                self._add(agent)
                family.add(agent.pid)
        self._endings.append(self._job.ending(family, "rank", patience, now))
        self.advance(now)

    def advance(self, now: float) -> None:
        left = (ending for ending in self._endings if not ending.advance(now))
        self._endings = [ending for ending in left if now - ending.killed_at < GRACE_S]

    @property
    def are_under_way(self) -> bool:
        return bool(self._endings)

    def clear(self, now: float) -> bool:
        """Goes on ending all of the attempt, and tells whether it has gone."""
        self.clearing = self.clearing or JobEnding(self._job, now)
        return not self._endings and self.clearing.advance(now)
