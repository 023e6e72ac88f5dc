"""The coordinator's side of each host's stream: what came up it, and commands to send down."""

import asyncio
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from hangwatch.coordinator.worlds import Worlds
from hangwatch.model.ranges import MAX_RANKS
from hangwatch.model.rank import RankState
from hangwatch.model.run import Host
from hangwatch.model.stack import Dump
from hangwatch.rpc import codec
from hangwatch.rpc import watch_pb2 as pb

_QUICKEST_BEAT_S = 0.5
_HEARTBEATS_PER_S = 500  # from all hosts together; a third of what one core can take
_MISSED_BEATS = 3
_SILENCE_MARGIN_S = 1.5  # for an agent that is short of CPU


Commands = asyncio.Queue[pb.Command]


@dataclass(eq=False)
class Agent:
    """A host has one, unless several `hangwatch run` commands on it have joined the job."""

    heard: float
    commands: Commands | None = None  # None while it is not connected
    states: Sequence[RankState] = ()

    @property
    def has_living_ranks(self) -> bool:
        return any(state.life != "gone" for state in self.states)


@dataclass
class Link:
    agents: dict[str, Agent] = field(default_factory=dict)  # by guest id
    details: Host | None = None


@dataclass
class Round:
    """The answers to one request for fresh heartbeats."""

    world: str
    awaited: set[Agent]
    complete: asyncio.Event = field(default_factory=asyncio.Event)
    answered: set[str] = field(default_factory=set)
    dumps: dict[int, Dump] = field(default_factory=dict)


class Hosts:
    def __init__(self, run_id: str, worlds: Worlds) -> None:
        self.run_id = run_id
        self.links: dict[str, Link] = {}
        self.interval = _QUICKEST_BEAT_S
        self._worlds = worlds
        self._rounds: dict[int, Round] = {}
        self._round_ids = count(time.monotonic_ns())  # a restarted coordinator repeats none

    def connect(self, hello: pb.Heartbeat) -> Commands:
        details = codec.decode_host(hello.host_details) if hello.host_details else None
        link = self.links.setdefault(hello.host, Link())
        link.details = link.details or details
        agent = link.agents.setdefault(hello.guest, Agent(time.monotonic()))
        commands = Commands()
        # A second stream takes over only with its first sound heartbeat.
        agent.commands = agent.commands or commands
        if len(self.links) > _HEARTBEATS_PER_S * self.interval:
            self.interval *= 2
            self.broadcast(self._welcome())
        commands.put_nowait(self._welcome())
        return commands

    def _welcome(self) -> pb.Command:
        welcome = pb.Welcome(run_id=self.run_id, seconds_between_heartbeats=self.interval)
        return pb.Command(welcome=welcome)

    def disconnect(self, hello: pb.Heartbeat, commands: Commands) -> None:
        agent = self.links[hello.host].agents[hello.guest]
        if agent.commands is commands:
            agent.commands = None
            for round_ in self._rounds.values():
                self._excuse(round_, agent)

    def receive(self, hello: pb.Heartbeat, heartbeat: pb.Heartbeat, commands: Commands) -> None:
        """Raises ValueError or codec.MALFORMED, and changes nothing, unless all is sound."""
        name = hello.host
        states = list(map(codec.decode_state, heartbeat.ranks))
        for state in states:
            if state.host != name or not 0 <= state.rank < max(state.size, 1) <= MAX_RANKS:
                raise ValueError(f"rank {state.rank} of {state.size} is not a rank of {name}")
        round_ = self._rounds.get(heartbeat.answers)
        dumps = codec.decode_dumps(heartbeat.dumps) if round_ and heartbeat.dumps else {}
        link = self.links[name]
        if heartbeat.host_details:
            link.details = codec.decode_host(heartbeat.host_details)
        agent = link.agents[hello.guest]
        agent.heard, agent.commands, agent.states = time.monotonic(), commands, states
        self._worlds.update(name, [state for each in link.agents.values() for state in each.states])
        if round_ is not None:
            own = {state.rank for state in states if state.world == round_.world}
            round_.dumps |= {rank: dumps[rank] for rank in own & dumps.keys()}
            self._excuse(round_, agent)
            if round_.awaited.isdisjoint(link.agents.values()):
                round_.answered.add(name)

    def _excuse(self, round_: Round, agent: Agent) -> None:
        round_.awaited.discard(agent)
        if not round_.awaited:
            round_.complete.set()

    def _agents(self, names: Collection[str] | None = None) -> Iterator[Agent]:
        for name in self.links if names is None else names:
            yield from self.links[name].agents.values()

    @property
    def has_guests(self) -> bool:
        links = self.links.values()
        return any(
            guest and agent.commands for link in links for guest, agent in link.agents.items()
        )

    def _silent_since(self, now: float) -> float:
        return now - _MISSED_BEATS * self.interval - _SILENCE_MARGIN_S

    def silent(self, now: float) -> dict[str, float]:
        """Hosts with running ranks that are not heard from. Prometheus's thread calls this too."""
        since = self._silent_since(now)
        return {
            name: now - agent.heard
            for name, link in self.links.copy().items()
            for agent in tuple(link.agents.values())
            if agent.heard < since and agent.has_living_ranks
        }

    def forgive_silence(self, now: float, since: float) -> None:
        """The coordinator itself was not listening."""
        for agent in self._agents():
            agent.heard = min(now, agent.heard + now - since)

    def broadcast(self, command: pb.Command, names: Collection[str] | None = None) -> set[Agent]:
        reached = set()
        for agent in self._agents(names):
            if agent.commands:
                agent.commands.put_nowait(command)
                reached.add(agent)
        return reached

    async def collect(
        self, request: pb.Collect, names: Collection[str] | None, seconds: float
    ) -> Round:
        """Hosts that have not answered in time are left out: one slow host holds up nothing."""
        request.id = next(self._round_ids)
        asked = self.broadcast(pb.Command(collect=request), names)
        since = self._silent_since(time.monotonic())
        round_ = Round(request.world, {agent for agent in asked if agent.heard >= since})
        self._rounds[request.id] = round_
        try:
            if round_.awaited:
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(round_.complete.wait(), seconds + self.interval)
        finally:
            del self._rounds[request.id]
        return round_
