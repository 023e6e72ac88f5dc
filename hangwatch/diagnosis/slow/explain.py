"""Names the cause of what has grown. The same rules find a bottleneck, where all has grown."""

from collections.abc import Mapping

from hangwatch.diagnosis.slow import counters, limits
from hangwatch.diagnosis.slow.bottleneck import (
    Bottleneck,
    Contention,
    Dispatch,
    HeldBackGpu,
    HeldUp,
    LostTime,
    RankLimit,
    SlowExchange,
    SlowInput,
    Straggling,
)
from hangwatch.diagnosis.slow.growth import BACKWARD, Growth, backward_lines, phase_of
from hangwatch.model.profile import HotLine, Profile
from hangwatch.model.rank import COMMUNICATION, DATA, DEVICE, OTHER, Progress, RankState
from hangwatch.model.stack import Frame

_MUCH = 0.4  # of the extra time
_CROWDED = 0.3  # threads that wait for a core, on average
_COLD_CACHES = 1.5  # the same work takes up to this much more CPU time on a crowded core
_SPINNING = 0.8  # of a core
# With more ranks, the noise in their own work adds up to as much as one rank's turn.
_MOST_TAKING_TURNS = 16
_OUTSIDE = ("file", "flush", "socket", "pipe", "file-lock", "child", "terminal")


class Explainer:
    def __init__(self, growth: Growth, states: Mapping[int, RankState]) -> None:
        self._growth, self._states = growth, states
        self._loss, self._grown, self._extra = growth.loss, growth.lost, growth.extra
        self._phase = phase_of(self._grown)
        self._profile = next(iter(growth.profiles(growth.late)), None)
        self._peers = growth.profiles(growth.waiters)
        frame = idle_gpus = None
        if self._profile:
            frame, idle_gpus = self.frame(self._profile), limits.idle_gpus(self._profile.gpus)
        self._lost = LostTime(
            loss=growth.loss,
            losers=growth.losers,
            waiters=growth.waiters,
            phase=self._phase,
            seconds=self._grown.phase_seconds.get(self._phase, 0.0),
            frame=frame,
            is_collecting=self._is_much(self._grown.collecting),
            idle_gpus=idle_gpus,
        )

    def bottleneck(self) -> Bottleneck:
        rules = [self._contention, self._dispatch]
        if not self._loss.usual_step:  # with more cores, Python would still hold up the devices
            rules.reverse()
        rules += [self._straggler, self._input, self._communication, self._held_up]
        for rule in rules:
            if found := rule():
                return found
        return Bottleneck("unknown", "own-work", self._lost, self._lacks_cores)

    def frame(self, profile: Profile) -> Frame | None:
        """Returns the line where a rank spends the time; for a straggler, more than its peers."""
        line = self._line(profile)
        if line is None:
            return None
        return line.frame

    def _line(self, profile: Profile) -> HotLine | None:
        if self._phase == DATA:
            return limits.loader_line(profile)
        lines = profile.lines
        if self._phase == BACKWARD:
            lines = backward_lines(profile)
        theirs = {line.frame: line.share for peer in self._peers for line in peer.lines}
        return max(lines, key=lambda own: own.share - theirs.get(own.frame, 0), default=None)

    def _is_much(self, seconds: float) -> bool:
        return seconds >= _MUCH * self._extra

    @property
    def _queued(self) -> float:
        """The extra seconds that waiting for cores can account for."""
        cores = self._profile and self._profile.cores
        if cores and cores.queued >= _CROWDED:
            return max(self._grown.queued, self._extra * cores.queued / (cores.queued + cores.used))
        return self._grown.queued

    @property
    def _lacks_cores(self) -> bool:
        return self._is_much(2 * self._queued)

    @property
    def _is_crowded(self) -> bool:
        """Whether, but for the wait for cores, the loss would be too small to report soon."""
        rest = self._loss.step - self._queued
        return self._lacks_cores and rest < 2 * self._loss.usual_step

    @property
    def _is_waiting(self) -> bool:
        if self._phase == BACKWARD:
            return self._is_much(self._growth.waited_in_backward(self._grown))
        return self._phase in (COMMUNICATION, DEVICE)

    @property
    def _is_spinning(self) -> bool:
        whole = counters.total(self._loss.after[rank] for rank in self._growth.losers)
        return whole.cpu + whole.queued >= _SPINNING * whole.seconds

    @property
    def _waits_for_disk(self) -> bool:
        if self._profile is None or self._profile.disk is None:
            return False
        return self._profile.disk.share >= _MUCH

    @property
    def _old_work(self) -> float:
        """The share of the late ranks' CPU time that a step took before the loss too.

        New work queues for cores as well, and they are not to blame for that.
        """
        whole = counters.total(self._loss.after[rank] for rank in self._growth.late)
        running = counters.scaled(whole, self._loss.step).running
        if not self._loss.usual_step or running <= 0:
            return 1.0
        return min(1.0, _COLD_CACHES * (1 - self._grown.running / running))

    def _contention(self) -> Bottleneck | None:
        queued = self._grown.queued * self._old_work
        if self._is_waiting:
            # Other threads do its work, and what CPU it uses itself is spinning.
            queued = self._queued
        if not self._is_much(queued):
            return None
        shortage = main_queued = None
        if self._profile:
            host = self._host(self._growth.losers[0])
            neighbours = sum(state.host == host for state in self._states.values())
            shortage = limits.core_shortage(self._profile.cores, max(1, neighbours))
        if self._is_much(self._grown.queued):
            main_queued = min(self._grown.queued, self._extra)
        contention = Contention(shortage, main_queued, queued / self._extra, self._is_spinning)
        return Bottleneck("cpu-contention", contention, self._lost, is_crowded=True)

    def _host(self, rank: int) -> str:
        if rank not in self._states:
            return ""
        return self._states[rank].host

    def _dispatch(self) -> Bottleneck | None:
        phases = self._grown.phase_seconds
        elsewhere = sum(phases.get(name, 0.0) for name in (DATA, COMMUNICATION, DEVICE))
        busy = self._grown.running + self._grown.queued
        devices = self._profile and limits.idle_devices(self._profile)
        in_python = busy - self._grown.collecting >= self._extra / 2 > elsewhere
        if self._growth.waiters or not devices or not in_python:
            return None
        return Bottleneck("dispatch-bound", Dispatch(devices), self._lost, self._is_crowded)

    def _straggler(self) -> Bottleneck | None:
        growth = self._growth
        if not growth.waiters:
            return None
        is_majority = len(growth.losers) > len(growth.waiters)
        if is_majority and (self._phase == DATA or not self._loss.usual_step):
            return None
        straggling = Straggling(min(1, growth.waited / self._loss.step), self._rank_limit())
        return Bottleneck("straggler", straggling, self._lost, self._is_crowded)

    def _rank_limit(self) -> RankLimit | None:
        if self._lost.is_collecting:
            return "collecting"
        if self._phase == DATA or self._waits_for_disk:
            return limits.loader_limit(self._profile)
        if held := self._growth.devices.held_back(self._growth.losers):
            rank = min(held)
            return HeldBackGpu(held[rank], self._host(rank))
        blocker = self._profile and self._profile.blocker
        if blocker and blocker.kind in _OUTSIDE:
            return blocker
        return None

    def _input(self) -> Bottleneck | None:
        loads = self._phase == DATA and self._is_much(self._lost.seconds)
        # A loop that marks no phases, or whose loader runs on the engine, still shows its reads.
        reads = self._phase in (OTHER, DEVICE) and self._waits_for_disk
        if not loads and not reads:
            return None
        slow_input = SlowInput(limits.loader_limit(self._profile))
        is_crowded = self._is_crowded and not self._waits_for_disk
        return Bottleneck("input-bound", slow_input, self._lost, is_crowded)

    @property
    def _is_communicating(self) -> bool:
        profile = self._profile
        if self._phase != BACKWARD:
            return self._phase == COMMUNICATION
        if profile is None or not profile.lines or profile.gpus:
            return False
        return self._is_waiting and bool(profile.lines[0].library)

    def _communication(self) -> Bottleneck | None:
        size = len(self._growth.ranks)
        if size < 2 or not self._is_much(self._lost.seconds) or not self._is_communicating:
            return None
        own = sum(self._extra - wait for wait in self._growth.waits.values())
        if self._loss.usual_step and size <= _MOST_TAKING_TURNS and own >= 0.8 * self._extra:
            return Bottleneck("straggler", "taking-turns", self._lost, self._lacks_cores)
        before, after = _bytes_a_step(self._loss.before), _bytes_a_step(self._loss.after)
        grown_from = None
        if after > 2 * before > 0:
            grown_from = before
        exchange = SlowExchange(after, grown_from, self._is_spinning)
        return Bottleneck("communication-bound", exchange, self._lost, self._lacks_cores)

    def _held_up(self) -> Bottleneck | None:
        limit = self._rank_limit()
        if limit is None:
            return None
        return Bottleneck("unknown", HeldUp(limit), self._lost, self._is_crowded)


def _bytes_a_step(ranks: Mapping[int, Progress]) -> float:
    whole = counters.total(ranks.values())
    return whole.nbytes / max(1, whole.steps)
