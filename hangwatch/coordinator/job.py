"""Keeps the latest state of one job's ranks. One command can start several, together or in turn."""

import time
from collections import Counter
from collections.abc import Hashable, Mapping
from itertools import islice

from msgspec.structs import replace

from hangwatch.coordinator import twins
from hangwatch.coordinator.census import Census
from hangwatch.coordinator.direct_calls import with_direct_calls
from hangwatch.coordinator.learned_pauses import PauseLearner
from hangwatch.coordinator.unconfirmed import settled
from hangwatch.diagnosis.causes.rendezvous import likeliest_size
from hangwatch.diagnosis.deaths import is_teardown
from hangwatch.model.evidence import Evidence
from hangwatch.model.plan import Policy
from hangwatch.model.profile import Profile
from hangwatch.model.rank import RankState
from hangwatch.model.timeouts import Timeouts


class Job:
    def __init__(self, name: str, timeouts: Timeouts) -> None:
        self.name, self.timeouts = name, timeouts
        self.states: dict[int, RankState] = {}  # changed only by `update` and `remove`
        self.size = 0
        self.census = Census(timeouts)
        self.learner = PauseLearner()
        self.restarted = False  # a later generation of processes has taken its name
        self.strays: tuple[Job, ...] = ()  # the rest of its ranks, which went to other ports
        self.is_stray = False
        self.twins: dict[Hashable, list[RankState]] = {}  # by agent: see twins.py
        self.listers: dict[int, Hashable] = {}  # the agent that reports each rank
        self._sizes: set[int] = set()  # that its ranks have given
        self._met_at = time.monotonic()
        self._suspended_at: float | None = None
        self._profiles: list[tuple[int, Profile]] = []
        self._profiled: dict[int, int] = {}  # the number of each rank's last profile
        self._lead = 0  # the living rank with the most steps

    @property
    def members(self) -> dict[int, RankState]:
        """Its ranks, with those of its strays."""
        if not self.strays:
            return self.states
        strayed = (state for job in self.strays for state in job.states.values())
        return {state.rank: replace(state, world=self.name) for state in strayed} | self.states

    @property
    def is_alive(self) -> bool:
        return bool(self.census.living)

    @property
    def has_progressed(self) -> bool:
        return any(state.has_progressed for state in self.states.values())

    @property
    def is_unneeded(self) -> bool:
        """Whether all its ranks are servers or helpers that have nothing to do."""
        activities = (self.states[rank].activity for rank in self.census.living)
        return all(each is not None and each.needed_for == 0 for each in activities)

    @property
    def keeps_client_waiting(self) -> bool:
        """Whether it is a server that has had some request for as long as makes a stall."""
        activities = (self.states[rank].activity for rank in self.census.living)
        limit = self.timeouts.stall.seconds
        return any(each and (each.held_for or 0) >= limit for each in activities)

    @property
    def follows_clients(self) -> bool:
        """Whether its ranks are a server's workers, whose steps come only as requests do."""
        return any(state.is_servers_worker for state in islice(self.states.values(), 1))

    @property
    def is_calm(self) -> bool:
        """Whether all its ranks are moving, so that no rule can have anything to say."""
        return not (self.census.still or self.census.leaving or self.strays)

    @property
    def obeyed_signal(self) -> str:
        """The signal that every rank died of, or handled before it left, if there is one."""
        names = [_obeyed_signal(state) for state in self.states.values()]
        if len(names) < self.size or not all(names):
            return ""
        return next(iter(names), "")

    @property
    def has_joined(self) -> bool:
        """Whether it has several ranks that have at least begun to meet."""
        return self.size > 1 and any(state.joined for state in self.states.values())

    def is_restart(self, newcomer: RankState) -> bool:
        """Tells a new attempt from the real rank that follows a script's Python of preparation."""
        old = self.states.get(newcomer.rank)
        if old is None:
            return bool(self.states) and newcomer.size != self.size and not self.is_alive
        return old.joined or old.has_failed or (old.life == "gone" and bool(self.census.failed))

    def is_later_than(self, newcomer: RankState) -> bool:
        """Tells whether this is the attempt that followed the newcomer's, whose agent is late."""
        end = newcomer.exit
        if end is None or not end.restarted or self.census.leaving:
            return False
        return time.monotonic() - end.age < self._met_at

    def update(self, state: RankState) -> None:
        old = self.states.get(state.rank)
        if old is not None and old.marker != state.marker:
            self.learner.rank_moved(old)
        if state.profile and self._profiled.get(state.rank) != state.profile.number:
            self._profiled[state.rank] = state.profile.number
            self._profiles.append((state.rank, state.profile))
        self.states[state.rank] = state
        self.size = max(self.size, state.size, state.rank + 1)
        self._sizes.add(state.size)
        self.census.count(old, state)
        if state.life != "gone" and state.progress.steps > self._steps:
            self._lead = state.rank

    def remove(self, rank: int) -> None:
        del self.states[rank]
        self.census.remove(rank)

    @property
    def _steps(self) -> int:
        return self.states[self._lead].progress.steps if self._lead in self.census.living else 0

    def take_profiles(self) -> list[tuple[int, Profile]]:
        """Returns those heard since the last call, although later heartbeats may lack them."""
        profiles, self._profiles = self._profiles, []
        return profiles

    def suspend(self, now: float) -> None:
        self._suspended_at = now

    def look(self, now: float) -> None:
        if len(self.census.stopped) == len(self.census.living) > 1:
            self.suspend(now)
        if not self.follows_clients:
            self.learner.time_step(self._steps, now)

    def time_standstill(self) -> None:
        still = self.census.still if self.census.is_at_standstill else ()
        self.learner.time_standstill([self.states[rank] for rank in still])

    def evidence(self, now: float, silent_hosts: Mapping[str, float], policy: Policy) -> Evidence:
        members = self.members
        states = members.items()
        return Evidence(
            size=self._true_size(members),
            ranks=with_direct_calls(settled(members, self.timeouts)),
            silent={
                rank: silent_hosts[state.host]
                for rank, state in (states if silent_hosts else ())
                if state.host in silent_hosts and state.life != "gone"
            },
            learned=replace(self.learner.learned),
            timeout=policy.timeout,
            awake_for=None if self._suspended_at is None else now - self._suspended_at,
            timeouts=self.timeouts,
            twins=twins.claims(self.twins, members),
        )

    def _true_size(self, members: Mapping[int, RankState]) -> int:
        """Leaves out the ranks that only follow from a wrong world size."""
        if self.strays:
            return len(members)
        if len(self._sizes) < 2:
            return self.size
        sizes = Counter(members[rank].size for rank in sorted(members) if members[rank].rendezvous)
        if len(sizes) < 2:
            return self.size
        return max(likeliest_size(sizes, len(members)), max(members) + 1)


def _obeyed_signal(state: RankState) -> str:
    if state.exit is None:
        return ""
    if is_teardown(state):
        return state.exit.signal or "SIGINT"
    return state.exit.handled
