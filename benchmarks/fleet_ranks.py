"""What the agents of a large training job would say, before and after one rank goes wrong."""

import time
from dataclasses import dataclass
from math import inf

from hangwatch.agent.rank import BRIEF_OPERATIONS, QUIET_S, recent_count
from hangwatch.model.operation import Communicator, Operation
from hangwatch.model.rank import Activity, Progress, RankState
from hangwatch.model.stack import Blocker, Dump, Frame, Thread

_STEP_S = 0.25
_PHASES = {"data": 0.05, "forward": 0.3, "backward": 0.45, "communication": 0.2}
_WORLD = 0x7A3F_0C55_91E2_6B17
_LIBRARY = "/opt/venv/lib/python3.11/site-packages/torch/nn/modules/module.py"
_SITE = Frame("step", "/app/train.py", 131, source="world.Allreduce(MPI.IN_PLACE, gradients)")
_LOADER = Frame("read_shard", "/app/data.py", 88, source="self.lock.acquire()")


def _frames(count: int) -> tuple[Frame, ...]:
    source = "return forward_call(*args, **kwargs)"
    return tuple(Frame(f"call_{at}", _LIBRARY, 1500 + at, source=source) for at in range(count))


_CALLERS, _HELPERS = _frames(20), _frames(5)


@dataclass
class FleetJob:
    """Each step ends in an Allreduce. The culprit calls Barrier in its place, or else blocks."""

    size: int
    fault: str  # mismatch or idle
    began: float
    failed_at: float = inf

    @property
    def culprit(self) -> int:
        return self.size // 3

    def state(self, rank: int, host: str, asked: bool) -> RankState:
        now = time.monotonic()
        moved = min(now, self.failed_at)
        steps, seconds = int((moved - self.began) / _STEP_S), now - self.began
        phases = {name: share * (moved - self.began) for name, share in _PHASES.items()}
        progress = Progress(
            steps, steps, 32 * steps, phases, seconds, steps << 24, seconds, seconds
        )
        blocks = rank == self.culprit and self.fault == "idle" and moved < now
        quiet = now - moved
        in_full = asked or quiet >= QUIET_S
        count = recent_count(self.size, asked) if in_full else BRIEF_OPERATIONS
        state = RankState(
            "openmpi:fleet", rank, self.size, host, _pid(rank),
            joined=True, marker=int(moved * 1e9), quiet_for=quiet, progress=progress,
            phase="data" if blocks else "backward", memory=6 << 30, complete=in_full,
            recent=tuple(_call(seq, quiet, 0.05) for seq in range(steps - count, steps)),
        )  # fmt: skip
        if not blocks:
            state.pending = (_call(steps, quiet, None),)
            if rank == self.culprit and moved < now:
                state.pending[0].name = "Barrier"
        if in_full:
            members = f"0-{self.size - 1}"
            state.communicators = (Communicator(_WORLD, "COMM_WORLD", members, steps - blocks),)
        if quiet >= QUIET_S:
            idle = max(0.0, quiet - 1)  # a real agent's measurement lags by about this much
            state.activity = Activity(self._blocker(rank), idle_for=idle, frozen_for=idle)
            state.free_threads = int(blocks)
        return state

    def _blocker(self, rank: int) -> Blocker:
        return Blocker("lock" if rank == self.culprit and self.fault == "idle" else "running")

    def dump(self, rank: int) -> Dump:
        pid, blocker = _pid(rank), self._blocker(rank)
        top = _LOADER if blocker.kind == "lock" else _SITE
        main = Thread(pid, "MainThread", (top, *_CALLERS), pid, blocker)
        others = (Thread(pid, f"Thread-{n}", _HELPERS, pid + n, Blocker("lock")) for n in (1, 2))
        return Dump("py-spy", (main, *others))


def _pid(rank: int) -> int:
    return 1000 + 10 * (rank % 1000)


def _call(seq: int, age: float, duration: float | None) -> Operation:
    return Operation(
        seq, "Allreduce", "collective", comm=_WORLD, seq=seq, nbytes=1 << 24, must_match=True,
        dtype="float32", site=_SITE, phase="backward", age=age, duration=duration,
    )  # fmt: skip
