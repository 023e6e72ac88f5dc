"""Finds in a profile what limits a loader, the cores or the devices."""

from collections.abc import Sequence

from hangwatch.diagnosis.slow.bottleneck import (
    BlockedLoader,
    BusyLoader,
    CoreShortage,
    IdleDevices,
    LoaderLimit,
)
from hangwatch.model.profile import Cores, Gpu, HotLine, Profile
from hangwatch.model.ranges import parse_ranges
from hangwatch.model.stack import Blocker

_MUCH = 0.3  # of the time
_MOSTLY = 0.6
_IDLE_GPU = 0.5


def loader_limit(profile: Profile | None) -> LoaderLimit:
    if profile is None:
        return "unprofiled"
    if profile.disk and profile.disk.share >= _MUCH:
        return profile.disk
    cores = profile.cores
    other_threads = cores.used + cores.queued - cores.main - cores.main_queued
    if max(profile.worker_load, other_threads) >= _MOSTLY:
        spare = min(len(parse_ranges(cores.allowed)), cores.quota or cores.of_host) - cores.used
        has_spare_core = cores.queued < _MUCH and spare >= 1 - _MUCH
        return BusyLoader(profile.workers, has_spare_core)
    if not profile.workers and _is_main_busy(cores):
        return "no-workers"
    blocker = profile.blocker
    if _waits_for_worker(profile):
        blocker = profile.worker_blocker
    if blocker:
        return BlockedLoader(blocker)
    return "line"


def _is_main_busy(cores: Cores) -> bool:
    return cores.main + cores.main_queued >= _MOSTLY


def _waits_for_worker(profile: Profile) -> bool:
    """Tells whether the main thread waits for a worker, rather than loading the data itself."""
    blocker = profile.blocker or Blocker("unknown")
    if _is_main_busy(profile.cores) or blocker.kind in ("file", "sleep"):
        return False
    return not profile.lines or bool(profile.lines[0].library)


def loader_line(profile: Profile) -> HotLine | None:
    if _waits_for_worker(profile):
        for line in profile.worker_lines:
            if line.share >= _MUCH / 2:
                return line
    return next(iter(profile.lines), None)


def core_shortage(cores: Cores, ranks_on_host: int) -> CoreShortage:
    allowed = len(parse_ranges(cores.allowed))
    if cores.throttled >= _MUCH:
        return CoreShortage("quota", cores, ranks_on_host)
    if 0 < allowed < cores.of_host:
        return CoreShortage("binding", cores, ranks_on_host)
    # A job that gets few of the cores is not the one that fills them.
    if min(cores.threads, 2 * cores.used) * ranks_on_host > allowed > 0:
        return CoreShortage("own-threads", cores, ranks_on_host)
    return CoreShortage("other-processes", cores, ranks_on_host)


def idle_devices(profile: Profile) -> IdleDevices | None:
    """Returns how little the devices do, if the main thread does nothing but hand them work."""
    cores = profile.cores
    if not _is_main_busy(cores):
        return None
    if profile.gpus:
        return idle_gpus(profile.gpus)
    # MXNet's CPU contexts are devices too: each has a thread of the engine.
    in_mxnet = sum(line.share for line in profile.lines if line.library == "mxnet")
    others = cores.threads - 1
    if in_mxnet >= _MOSTLY and others > 0 and not profile.workers:
        each = (cores.used - cores.main) / others
        if each < _IDLE_GPU * cores.main:
            return IdleDevices("engine-threads", others, each)
    return None


def idle_gpus(gpus: Sequence[Gpu]) -> IdleDevices | None:
    busy = [gpu.busy for gpu in gpus if gpu.busy is not None]
    if not busy:
        return None
    mean = sum(busy) / len(busy)
    if mean >= _IDLE_GPU:
        return None
    return IdleDevices("gpus", len(busy), mean)


def is_held_back(gpu: Gpu) -> bool:
    """Tells whether the GPU is throttled to under three quarters of its top clock.

    A busy GPU is often at its power cap, and loses a tenth of its clock for it.
    """
    return bool(gpu.throttled) and gpu.clock < 0.75 * gpu.top_clock
