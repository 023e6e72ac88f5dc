"""The coordinator's side of each host's stream: what came up it, and commands to send down."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from hangwatch.coordinator.worlds import Worlds
from hangwatch.model.ranges import MAX_RANKS
from hangwatch.model.run import Host
from hangwatch.model.stack import Dump, Frame
from hangwatch.rpc import codec
from hangwatch.rpc import watch_pb2 as pb

_QUICKEST_BEAT_S = 0.5
_HEARTBEATS_PER_S = 500  # from all hosts together; a third of what one core can take
_MISSED_BEATS = 3
_SILENCE_MARGIN_S = 1.5  # for an agent that is short of CPU


@dataclass
class Link:
    name: str
    heard: float
    commands: "asyncio.Queue[pb.Command] | None" = None  # None while it is not connected
    details: Host | None = None


@dataclass
class Round:
    """The answers to one request for fresh heartbeats."""

    world: str
    awaited: set[str]
    complete: asyncio.Event = field(default_factory=asyncio.Event)
    answered: set[str] = field(default_factory=set)
    dumps: dict[int, Dump] = field(default_factory=dict)
    stacks: dict[tuple[Frame, ...], tuple[Frame, ...]] = field(default_factory=dict)


class Hosts:
    def __init__(self, run_id: str, worlds: Worlds) -> None:
        self.run_id = run_id
        self.links: dict[str, Link] = {}
        self.interval = _QUICKEST_BEAT_S
        self._worlds = worlds
        self._rounds: dict[int, Round] = {}
        self._round_ids = count(time.monotonic_ns())  # a restarted coordinator repeats none

    def connect(self, name: str) -> "asyncio.Queue[pb.Command]":
        link = self.links.setdefault(name, Link(name, time.monotonic()))
        link.commands = asyncio.Queue()
        if len(self.links) > _HEARTBEATS_PER_S * self.interval:
            self.interval *= 2
            self.broadcast(self._welcome())
        else:
            link.commands.put_nowait(self._welcome())
        return link.commands

    def _welcome(self) -> pb.Command:
        welcome = pb.Welcome(run_id=self.run_id, seconds_between_heartbeats=self.interval)
        return pb.Command(welcome=welcome)

    def disconnect(self, name: str, commands: "asyncio.Queue[pb.Command]") -> None:
        if self.links[name].commands is commands:
            self.links[name].commands = None
            for round_ in self._rounds.values():
                self._excuse(round_, name)

    def receive(self, name: str, heartbeat: pb.Heartbeat) -> None:
        """Raises ValueError or codec.Malformed, and changes nothing, unless all is sound."""
        states = [codec.decode_state(report.state) for report in heartbeat.ranks]
        for state in states:
            if state.host != name or not 0 <= state.rank < max(state.size, 1) <= MAX_RANKS:
                raise ValueError(f"rank {state.rank} of {state.size} is not a rank of {name}")
        round_ = self._rounds.get(heartbeat.answers)
        dumps = {
            state.rank: codec.decode_dump(report.dump)
            for state, report in zip(states, heartbeat.ranks if round_ else (), strict=False)
            if round_ and report.dump and state.world == round_.world
        }
        link = self.links[name]
        if heartbeat.host_details:
            link.details = codec.decode_host(heartbeat.host_details)
        link.heard = time.monotonic()
        self._worlds.update(name, states)
        if round_ is not None:
            for dump in dumps.values():
                for thread in dump.threads:  # most ranks have the same stacks: keep each once
                    thread.frames = round_.stacks.setdefault(thread.frames, thread.frames)
            round_.dumps |= dumps
            round_.answered.add(name)
            self._excuse(round_, name)

    def _excuse(self, round_: Round, name: str) -> None:
        round_.awaited.discard(name)
        if not round_.awaited:
            round_.complete.set()

    def silent(self, now: float) -> dict[str, float]:
        limit = _MISSED_BEATS * self.interval + _SILENCE_MARGIN_S
        return {
            name: now - link.heard for name, link in self.links.items() if now - link.heard > limit
        }

    def forgive_silence(self, now: float, since: float) -> None:
        """The coordinator itself was not listening."""
        for link in self.links.values():
            link.heard = min(now, link.heard + now - since)

    def broadcast(self, command: pb.Command, names: Collection[str] | None = None) -> set[str]:
        reached = set()
        for name in self.links if names is None else names:
            if commands := self.links[name].commands:
                commands.put_nowait(command)
                reached.add(name)
        return reached

    async def collect(
        self, request: pb.Collect, names: Collection[str] | None, seconds: float
    ) -> Round:
        """Hosts that have not answered in time are left out: one slow host holds up nothing."""
        request.id = next(self._round_ids)
        asked = self.broadcast(pb.Command(collect=request), names)
        round_ = Round(request.world, asked - self.silent(time.monotonic()).keys())
        self._rounds[request.id] = round_
        try:
            if round_.awaited:
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(round_.complete.wait(), seconds + self.interval)
        finally:
            del self._rounds[request.id]
        return round_
