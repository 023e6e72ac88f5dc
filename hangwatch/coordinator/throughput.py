"""Follows one job's laps and profiles, for its summary and for whoever looks for slowdowns."""

import math
from collections.abc import Collection

from hangwatch.coordinator.job import Job
from hangwatch.coordinator.server.hosts import Hosts
from hangwatch.diagnosis.slow.laps import Lap, LapTimer
from hangwatch.diagnosis.slow.pace import Pace
from hangwatch.diagnosis.slow.summary import Account
from hangwatch.model.profile import Profile
from hangwatch.model.speed import Speed
from hangwatch.report.wording.slow.slowdowns import with_bottleneck
from hangwatch.rpc import watch_pb2 as pb

_SHORTEST_PROFILE_S, _LONGEST_PROFILE_S = 3, 10
# An agent's own turns may never reach the rank that holds a large job up, so that one is asked
# for: once the job has settled, and then ever more seldom.
_FIRST_CLOSE_LOOK_S = 8.0
_CLOSE_LOOKS_APART = 4
_MOST_RANKS_IN_A_HURRY = 1024  # for which the speed takes a tenth of a second


class Throughput:
    def __init__(self, job: Job, hosts: Hosts, baseline: Speed | None) -> None:
        self.job, self._hosts, self._baseline = job, hosts, baseline
        self._timer = LapTimer()
        self.pace, self._account = Pace(job.timeouts, baseline), Account()
        self.answers: dict[int, Profile] = {}  # to the last `ask`
        self._profiled_after = 0.0
        self._close_look_after = _FIRST_CLOSE_LOOK_S
        self._speed: Speed | None = None
        self._is_stale = False

    @property
    def seconds(self) -> float:
        """Returns how long the job has been making steps."""
        return self._account.lead.seconds

    def look(self, is_held_up: bool) -> Lap | None:
        """Returns the lap that has just ended. None counts while the job hangs or is suspended."""
        states = self.job.states
        if self._timer.has_changed_loop(states):
            self.pace = Pace(self.job.timeouts, self._baseline)
            self._account, self._speed = Account(), None
            self._profiled_after = 0.0
        self._take_profiles()
        lap = self._timer.look(states, self._hosts.interval, self.pace.shortest_lap)
        if is_held_up or self.job.census.stopped:
            self._timer.interrupt()
            if self.pace.streak and not self.pace.streak.is_reported:
                self.pace.dismiss()
            return None
        if lap:
            self.pace.add(lap)
            self._account.add_lap(lap, self._is_in_loss)
            self._is_stale = True
            if self.seconds >= self._close_look_after and self.pace.streak is None:
                self._close_look_after = _CLOSE_LOOKS_APART * self.seconds
                self._look_closely(lap.step)
        return lap

    @property
    def _is_in_loss(self) -> bool:
        return self.pace.streak is not None and len(self.pace.streak.laps) > 1

    def accept_speed(self) -> None:
        """Takes the job's heavier steps as its usual ones from now on."""
        self.pace = Pace(self.job.timeouts, self._baseline)

    def _take_profiles(self) -> None:
        for rank, profile in self.job.take_profiles():
            self._is_stale, weight = True, 1
            if profile.asked:
                self.answers[rank] = profile
            else:
                weight += round(self.seconds - self._profiled_after)
                self._profiled_after = self.seconds
            self._account.add_profile(rank, profile, self._is_in_loss, weight)

    def _look_closely(self, step: float) -> None:
        growth = self._account.growth()
        if growth.waiters:
            self.ask([growth.losers[0], growth.waiters[0]], step)

    def ask(self, ranks: Collection[int], step: float) -> int:
        """Asks for profiles of these ranks over a few steps, and returns their seconds."""
        seconds = min(max(math.ceil(2 * step), _SHORTEST_PROFILE_S), _LONGEST_PROFILE_S)
        request = pb.Profile(world=self.job.name, ranks=ranks, seconds=seconds)
        states = self.job.states
        self._hosts.broadcast(
            pb.Command(profile=request), {states[rank].host for rank in ranks if rank in states}
        )
        self.answers = {}
        return seconds

    def speed(self, has_time: bool) -> Speed | None:
        """Returns where the time has gone. For a large job, that is worked out only at leisure."""
        is_cheap = len(self.job.states) <= _MOST_RANKS_IN_A_HURRY
        if self._is_stale and self.seconds and (has_time or is_cheap):
            pace, self._is_stale = self.pace, False
            speed = self._account.speed(pace.own_step, pace.usual_ranks)
            self._speed = with_bottleneck(speed, self._account.bottleneck(self.job.states))
        return self._speed
