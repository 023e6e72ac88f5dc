"""Sorts the ranks that heartbeats bring into their jobs."""

from collections.abc import Iterable

from hangwatch.coordinator.world import World
from hangwatch.model.rank import RankState

Process = tuple[str, int, int]  # on one host: world, rank and pid


class Worlds:
    def __init__(self) -> None:
        self.all: list[World] = []
        self._current: dict[str, World] = {}
        self._by_host: dict[str, dict[Process, World]] = {}

    def update(self, host: str, states: Iterable[RankState]) -> None:
        """`states` is all that the host has."""
        before = self._by_host.get(host, {})
        after = self._by_host[host] = {}
        for state in states:
            process = (state.world, state.rank, state.pid)
            world = after[process] = before.get(process) or self._world_for(state)
            world.update(state)
        for process in before.keys() - after.keys():
            world, (_, rank, pid) = before[process], process
            last = world.states.get(rank)
            if last and (last.host, last.pid) == (host, pid) and last.life != "gone":
                if world.restarted:
                    last.life = "gone"
                else:  # it turned out to be a launcher, or a script around the real rank
                    del world.states[rank]

    def _world_for(self, state: RankState) -> World:
        world = self._current.get(state.world)
        if world is None or world.is_restart(state):
            if world is not None:
                world.restarted = True
            world = self._current[state.world] = World(state.world)
            self.all.append(world)
        return world

    def remove_unlisted(self, finished: Iterable[World]) -> list[World]:
        """Forget those of these worlds that no agent reports any longer."""
        candidates = set(finished)
        for listed in self._by_host.values() if candidates else ():
            candidates.difference_update(listed.values())
        for world in candidates:
            self.all.remove(world)
            if self._current.get(world.name) is world:
                del self._current[world.name]
        return list(candidates)
