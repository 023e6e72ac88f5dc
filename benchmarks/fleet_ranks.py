"""What the agents of a large training job would say, before and after one rank goes wrong.

The job is laid out as Megatron does it. A host is one tensor group, and there are 8 pipeline
stages. Each stage has data groups, which are cut into expert groups of 8.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from random import random
from typing import NamedTuple

from hangwatch.agent.rank import BRIEF_OPERATIONS, QUIET_S, recent_count
from hangwatch.diagnosis.classes import signature_of
from hangwatch.model.gpu import Device
from hangwatch.model.operation import ANY, Channel, Communicator, Operation
from hangwatch.model.profile import Cores, Gpu, HotLine, Profile
from hangwatch.model.rank import Activity, Progress, RankState
from hangwatch.model.stack import Blocker, Dump, Frame, Thread
from hangwatch.probe.flightlog.comms import digest
from hangwatch.probe.members import folded, plain

RANKS_PER_HOST = STAGES = EXPERTS = 8
STEP_S, DELAY_S = 1.0, 1.5  # the straggler adds the second to each step
LOADER = Frame("read_shard", "/app/data.py", 88, source="self.lock.acquire()")

_LIBRARY = "/opt/venv/lib/python3.11/site-packages/torch/nn/modules/module.py"
_PIPELINE, _TENSOR, _EXPERT, _DATA, _EXPERT_DATA, _WORLD = range(6)
_GROUP_NAMES = ("pipeline", "tensor", "expert", "data", "expert-data", "world")
_RUNNING, _LOCKED = Blocker("running"), Blocker("lock")


class _Call(NamedTuple):
    name: str
    kind: str
    group: int
    phase: str
    site: Frame


def _call(line: int, name: str, kind: str, group: int, phase: str) -> _Call:
    source = f"{_GROUP_NAMES[group]}.{name}(buffer)".replace("-", "_")
    return _Call(name, kind, group, phase, Frame("step", "/app/train.py", line, source=source))


_STEP = (
    _RECEIVE := _call(120, "Recv", "receive", _PIPELINE, "forward"),
    _IN_TENSOR := _call(124, "Allreduce", "collective", _TENSOR, "forward"),
    _IN_EXPERT := _call(127, "Alltoall", "collective", _EXPERT, "forward"),
    _SEND := _call(129, "Send", "send", _PIPELINE, "forward"),
    _IN_DATA := _call(131, "Allreduce", "collective", _DATA, "backward"),
    _call(133, "Allreduce", "collective", _EXPERT_DATA, "backward"),
    _IN_WORLD := _call(140, "Allreduce", "collective", _WORLD, "optimizer"),
)
_STEPS = [_STEP[1:], *[_STEP] * (STAGES - 2), tuple(call for call in _STEP if call is not _SEND)]


def _frames(count: int) -> tuple[Frame, ...]:
    source = "return forward_call(*args, **kwargs)"
    return tuple(Frame(f"call_{at}", _LIBRARY, 1500 + at, source=source) for at in range(count))


_CALLERS, _HELPERS = _frames(20), _frames(5)


@lru_cache(None)
def _group(which: int, first: int, stride: int, count: int) -> tuple[int, str, str]:
    """The key, name and members, as the probe writes them."""
    members = plain(range(first, first + stride * count, stride))
    return digest(f"{which}/{members}"), f"{_GROUP_NAMES[which]} {first}", folded(members)


@dataclass
class FleetJob:
    """The culprit calls Barrier for an Allreduce, or blocks, or is slow, or its host is lost."""

    size: int  # a multiple of 512
    fault: str  # mismatch, idle, straggler or lost
    began: float
    failed_at: float = inf
    per_stage: int = field(init=False)

    def __post_init__(self) -> None:
        self.per_stage = self.size // STAGES

    @property
    def culprit(self) -> int:
        return self.size // 3

    @property
    def reachable(self) -> int:
        """How many ranks can be asked for their stacks after the fault."""
        return self.size - RANKS_PER_HOST * (self.fault == "lost")

    def time_at(self, now: float) -> tuple[int, float, float]:
        """The step, how long the culprit has held it up, and all the time that it has cost."""
        steps, since = int((min(now, self.failed_at) - self.began) / STEP_S), now - self.failed_at
        if since <= 0:
            return steps, 0.0, 0.0
        if self.fault != "straggler":
            return steps, since, since
        more, into = divmod(since, STEP_S + DELAY_S)
        return steps + int(more), into * (into < DELAY_S), more * DELAY_S + min(into, DELAY_S)


class FleetRank:
    def __init__(self, job: FleetJob, rank: int, host: str) -> None:
        self._job, self.rank, self._host = job, rank, host
        self.pid = 1000 + (rank // RANKS_PER_HOST * 7919) % 4_000_000 + 10 * (rank % RANKS_PER_HOST)
        self._stage, within = divmod(rank, job.per_stage)
        self._step = _STEPS[self._stage]
        start, block = rank - within, RANKS_PER_HOST * EXPERTS
        self._groups = (
            _group(_PIPELINE, within, job.per_stage, STAGES),
            _group(_TENSOR, rank - rank % 8, 1, 8),
            _group(_EXPERT, rank - rank % block + rank % 8, 8, EXPERTS),
            _group(_DATA, start + rank % 8, 8, job.per_stage // 8),
            _group(_EXPERT_DATA, start + rank % block, block, job.per_stage // block),
            _group(_WORLD, 0, 1, job.size),
        )
        self._skew, self._uuid = random(), f"GPU-{digest(f'{rank:>12}' * 3):032x}"
        self._is_blocked = rank == job.culprit and job.fault != "mismatch"
        self._stops_at = self._step.index(self._last_call())

    def _last_call(self) -> _Call:
        """The call that the rank cannot get past while the culprit holds the job up."""
        stage, within = divmod(self._job.culprit, self._job.per_stage)
        own = self.rank % self._job.per_stage
        if self._job.fault == "mismatch":
            return _IN_DATA if (self._stage, own % 8) == (stage, within % 8) else _IN_WORLD
        if self._stage < stage:
            return _IN_WORLD
        if own // 64 != within // 64:
            return _IN_DATA
        if self._stage > stage:
            return _RECEIVE
        return _IN_TENSOR if own // 8 == within // 8 else _IN_EXPERT

    def state(self, now: float, asked: bool) -> RankState:
        job, skew, length = self._job, self._skew, len(self._step)
        steps, held, lost = job.time_at(now)
        at = self._stops_at if held else int((now + skew) * length / STEP_S) % length
        quiet = held + skew / 100 if held else random() * STEP_S / length
        is_inside = not (held and self._is_blocked)
        in_full = asked or quiet >= QUIET_S
        count = recent_count(job.size, asked) if in_full else BRIEF_OPERATIONS
        done = steps * length + at
        state = RankState(
            "openmpi:fleet", self.rank, job.size, self._host, self.pid,
            joined=True, marker=done * 1_000_000_000 + self.pid, quiet_for=quiet,
            progress=self._progress(now, steps, done, lost), complete=in_full,
            phase=self._step[at].phase if is_inside else "data",
            memory=(6 << 30) + 4096 * (done + self.pid),
            pending=(self._operation(done, quiet, None),) if is_inside else (),
            recent=tuple([
                self._operation(done - back, quiet + back / length, skew * (done - back) % 0.05)
                for back in range(count, 0, -1)
            ]),
            gpus=(Device(self.rank % 8, self._uuid, reading=self._gpu(held, lost)),),
        )  # fmt: skip
        if held and job.fault == "mismatch" and self.rank == job.culprit:
            state.pending[0].name = "Barrier"
        if in_full:
            state.communicators = self._communicators(steps, at, is_inside)
        if quiet >= QUIET_S:
            idle = max(0.0, quiet - 1)  # a real agent's measurement lags by about this much
            blocker, cpu = (_RUNNING, 1 - random() / 50) if is_inside else (_LOCKED, 0.0)
            state.activity = Activity(blocker, cpu, idle_for=idle, frozen_for=idle)
            state.free_threads = int(not is_inside)
            state.signature = signature_of(state)
        return state

    def _gpu(self, held: float, lost: float) -> Gpu:
        is_starved = lost and self._is_blocked
        busy = 0.4 if is_starved else 1.0 if held else 1 - random() / 20
        return Gpu(self.rank % 8, "NVIDIA H100 80GB HBM3", busy, 1980, 1980)

    def _progress(self, now: float, steps: int, done: int, lost: float) -> Progress:
        seconds = now - self._job.began + self._skew
        worked, own = seconds - lost, lost * self._is_blocked
        phases = {
            "data": (0.04 + self._skew / 50) * worked + own,
            "forward": 0.3 * worked,
            "backward": 0.45 * worked,
            "communication": (0.21 - self._skew / 50) * worked + lost - own,
        }
        ran = 0.99 * (seconds - own)
        return Progress(done + 1, steps, 32 * steps, phases, seconds, done << 24, 1.2 * ran, ran)

    def _peer(self, call: _Call) -> int:
        return self.rank + self._job.per_stage * (1 if call is _SEND else -1)

    def _operation(self, number: int, age: float, duration: float | None) -> Operation:
        step, at = divmod(number, len(self._step))
        name, kind, group, phase, site = call = self._step[at]
        is_message = group == _PIPELINE
        return Operation(
            number + 1, name, kind, "blocking", self._groups[group][0],  # type: ignore[arg-type]
            0 if is_message else step + 1, self._peer(call) if is_message else ANY,
            0 if is_message else ANY, 1 << 24, not is_message, "float32", "", "", site, phase, age,
            duration,
        )  # fmt: skip

    def _communicators(self, steps: int, at: int, is_inside: bool) -> tuple[Communicator, ...]:
        comms = [Communicator(*group) for group in self._groups]
        for place, call in enumerate(self._step):
            if call is _RECEIVE:
                comms[_PIPELINE].channels += (
                    Channel(self._peer(call), 0, 0, steps + (place < at)),
                )
            elif call is _SEND:
                comms[_PIPELINE].channels += (Channel(self._peer(call), 0, steps + (place <= at)),)
            else:
                comms[call.group].seq = steps + (place < at + is_inside)
        return tuple(comms)

    def _stands_at(self) -> tuple[Frame, Blocker]:
        return (
            (LOADER, _LOCKED) if self._is_blocked else (self._step[self._stops_at].site, _RUNNING)
        )

    def dump(self) -> Dump:
        """Its stacks while the culprit holds the job up."""
        pid, (top, blocker) = self.pid, self._stands_at()
        main = Thread(pid, "MainThread", (top, *_CALLERS), pid, blocker)
        others = (Thread(pid, f"Thread-{n}", _HELPERS, pid + n, _LOCKED) for n in (1, 2))
        return Dump("py-spy", (main, *others))

    def profile(self, number: int, asked: bool, now: float) -> Profile:
        lines = [HotLine(call.site, 0.05, "torch") for call in self._step]
        top, blocker = self._stands_at()
        if is_slow := now > self._job.failed_at:
            lines.insert(0, HotLine(top, 0.6))
        cores = Cores(1.2, 0.01, 0.99, 0.0, 3, "0-111", 112)
        return Profile(number, asked, cores, tuple(lines), blocker=blocker if is_slow else None)
