"""A simulated host, whose ranks are made up. The agent's code times and packs its heartbeats."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from random import random

from benchmarks.fleet_ranks import RANKS_PER_HOST, FleetJob, FleetRank
from hangwatch.agent.heartbeat_timer import LOOK_S, HeartbeatTimer
from hangwatch.model.cadence import PULSE_S
from hangwatch.model.profile import Profile
from hangwatch.model.rank import RankState
from hangwatch.model.run import Host
from hangwatch.model.timeouts import Timeouts
from hangwatch.rpc import codec
from hangwatch.rpc import watch_pb2 as pb
from hangwatch.rpc.changes import Encoder

_PROFILE_EVERY_S = 60.0
_TIMEOUTS = Timeouts()
_FACTS = {"kernel": "6.8.0-45-generic", "cores": "112", "python": "3.11.9", "mpi4py": "4.1.2"}


class FleetHost:
    def __init__(self, number: int, job: FleetJob, run_id: str, now: float) -> None:
        self.name, self._job, self._run_id = f"node-{number}", job, run_id
        first = number * RANKS_PER_HOST
        self._ranks = [FleetRank(job, first + at, self.name) for at in range(RANKS_PER_HOST)]
        self._has_culprit = number == job.culprit // RANKS_PER_HOST
        self._dumps = codec.encode_dumps({each.rank: each.dump() for each in self._ranks})
        self._timer, self._beat_at = HeartbeatTimer(_TIMEOUTS, now), now
        self._encoder: Encoder | None = None
        self._write: Callable[[pb.Heartbeat], None] = lambda _: None
        self._has_told = False
        self._stalled: list[RankState] = []  # as they are when it tells of the stall
        self._spoke_at = self._rests_until = now
        self._passing_at = now + random() * _PROFILE_EVERY_S
        self._asked_at, self._asked = inf, list[int]()
        self._profiled = 0

    def envelope(self) -> pb.Heartbeat:
        return pb.Heartbeat(run_id=self._run_id, host=self.name)

    def connect(self, write: Callable[[pb.Heartbeat], None]) -> None:
        self._encoder, self._write = None, write

    def _is_lost(self, now: float) -> bool:
        return self._has_culprit and self._job.fault == "lost" and now >= self._job.failed_at

    def obey(self, command: pb.Command, now: float) -> None:
        if self._is_lost(now):
            return
        self._rests_until = 0.0
        if command.HasField("welcome"):
            self._timer.interval = command.welcome.seconds_between_heartbeats
            if self._encoder is None:
                self._encoder = Encoder()
                self._send(self.envelope(), self._states(now), now)
        elif command.HasField("profile"):
            self._asked_at, self._asked = now + command.profile.seconds, [*command.profile.ranks]
        elif command.HasField("collect"):
            self._answer(command.collect, now)

    def _answer(self, request: pb.Collect, now: float) -> None:
        heartbeat = self.envelope()
        heartbeat.answers = request.id
        heartbeat.host_details = codec.encode(Host(self.name, facts=_FACTS))
        if request.stacks != pb.Collect.NONE:
            heartbeat.dumps = self._dumps
        if request.only_news and not self._has_news(now):
            self._send(heartbeat, None, now)
        else:
            self._send(heartbeat, self._states(now, asked=True), now)

    def _has_news(self, now: float) -> bool:
        states = self._stalled  # which stay where they are, unless the culprit is only slow
        if not self._has_told or self._job.fault == "straggler":
            states = self._states(now)
        return self._encoder is None or self._encoder.has_news(states)

    def _states(self, now: float, asked: bool = False) -> list[RankState]:
        return [each.state(now, asked) for each in self._ranks]

    def foresee_stall(self) -> None:
        """Makes up its ranks' stall ahead of time. Real hosts read theirs all at once."""
        if not self._stalled:
            self._stalled = self._states(self._job.failed_at + _TIMEOUTS.still.seconds)

    def spread(self, now: float) -> None:
        """Takes its own place between two heartbeats, as hosts do that have run for long."""
        self._beat_at, interval = now - random() * self._timer.interval, self._timer.interval
        self._timer = HeartbeatTimer(_TIMEOUTS, self._beat_at)
        self._timer.interval = interval
        self._spoke_at = self._rests_until = self._beat_at

    def look(self, now: float) -> None:
        """Call this every LOOK_S. It makes up its ranks only when the timer could find news."""
        has_stalled = not self._has_told and now >= self._job.failed_at + _TIMEOUTS.still.seconds
        if now < self._rests_until and not has_stalled:
            return
        if self._encoder is None or self._is_lost(now):
            return
        is_due = now - self._beat_at >= self._timer.interval - LOOK_S / 2
        if is_due or has_stalled or self._has_culprit or now >= self._asked_at:
            self._has_told |= has_stalled
            self._beat_at = now if is_due else self._beat_at
            if has_stalled:
                self.foresee_stall()
                states = self._stalled
            else:
                states = self._states(now)
            for at, profile in self._profiles(now).items():
                states[at].profile = profile
            if self._timer.is_due(states, now):
                self._send(self.envelope(), states, now)
        if self._timer.is_pulse_due(now):
            self._send(self.envelope(), None, now)
        if not self._has_culprit:
            beat = self._beat_at + self._timer.interval - LOOK_S / 2
            self._rests_until = min(beat, self._spoke_at + PULSE_S, self._asked_at)

    def _profiles(self, now: float) -> dict[int, Profile]:
        if is_asked := now >= self._asked_at:
            self._asked_at = inf
            places = [at for at, each in enumerate(self._ranks) if each.rank in self._asked]
        elif now >= self._passing_at:
            self._passing_at, places = now + _PROFILE_EVERY_S, [self._profiled % RANKS_PER_HOST]
        else:
            return {}
        self._profiled += 1
        return {at: self._ranks[at].profile(self._profiled, is_asked, now) for at in places}

    def _send(self, heartbeat: pb.Heartbeat, states: list[RankState] | None, now: float) -> None:
        self._timer.send(partial(self._pack, heartbeat), states, now)
        self._spoke_at = now

    def _pack(self, heartbeat: pb.Heartbeat, states: Sequence[RankState] | None) -> bool:
        if self._encoder is None:
            return False
        self._encoder.pack(heartbeat, states)
        self._write(heartbeat)
        return True
