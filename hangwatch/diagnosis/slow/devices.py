"""What the ranks' GPUs say of who is late.

A launch returns at once, so a rank waits wherever it next needs a result, in any phase. Its GPU
waits meanwhile in NCCL's kernel, which counts as busy. So the late rank is the one whose GPU is
idle, or is held back.
"""

from collections.abc import Collection, Mapping
from statistics import fmean

from hangwatch.diagnosis.slow.limits import is_held_back
from hangwatch.model.profile import Gpu
from hangwatch.model.rank import RankState
from hangwatch.model.speed import Loss

# Of the extra time, that a GPU is idle: less for one that is kept busy, more for one that starves.
_BUSY, _STARVED = 0.25, 0.5


class Devices:
    def __init__(self, loss: Loss, states: Mapping[int, RankState]) -> None:
        self._ranks = loss.after.keys()
        # A heartbeat has the last few seconds, which do not stand for a whole run.
        recent = states if loss.usual_step else {}
        self.readings: dict[int, tuple[Gpu, ...]] = {}
        for rank in sorted(self._ranks):
            profile, devices = loss.profiles.get(rank), recent[rank].gpus if rank in recent else ()
            if not any(device.unsure for device in devices):
                beats = tuple(device.reading for device in devices if device.reading)
                self.readings[rank] = (profile and profile.gpus) or beats
        share = 1 - loss.usual_step / loss.step if loss.step > loss.usual_step else 1.0
        # By its idlest GPU, since a rank often keeps a context on a neighbour's too.
        self._idle = {
            rank: (1 - min(busy)) / share
            for rank, gpus in self.readings.items()
            if (busy := [gpu.busy for gpu in gpus if gpu.busy is not None])
        }
        self._are_used = any(state.gpus for state in states.values()) or any(
            profile.on_device or profile.gpus for profile in loss.profiles.values()
        )

    @property
    def hide_waits(self) -> bool:
        """Whether ranks may be waiting for their GPUs. None does if every GPU has time to spare."""
        if self._idle.keys() == self._ranks:
            return any(idle < _BUSY for idle in self._idle.values())
        return self._are_used

    def are_known(self, ranks: Collection[int]) -> bool:
        return any(rank in self._idle for rank in ranks)

    def are_kept_busy(self, ranks: Collection[int]) -> bool:
        idle = [self._idle[rank] for rank in ranks if rank in self._idle]
        return bool(idle) and fmean(idle) < _BUSY

    def held_back(self, ranks: Collection[int]) -> dict[int, Gpu]:
        gpus = ((rank, gpu) for rank in ranks for gpu in self.readings.get(rank, ()))
        return {rank: gpu for rank, gpu in gpus if is_held_back(gpu)}

    def slowest(self) -> list[int]:
        """Returns the ranks whose GPUs are held back, if some other's is known not to be."""
        held = self.held_back(self._ranks)
        return [*held] if sum(map(bool, self.readings.values())) > len(held) else []

    def starved(self) -> list[int]:
        """Returns the ranks whose GPUs stand idle, if those of all the others are kept busy."""
        spare = [rank for rank, idle in self._idle.items() if idle >= _BUSY]
        is_clear = len(spare) < len(self._idle) and all(self._idle[r] >= _STARVED for r in spare)
        return spare if is_clear else []
