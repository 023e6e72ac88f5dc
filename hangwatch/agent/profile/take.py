"""Takes one profile of one rank."""

import random
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from statistics import fmean

from msgspec.structs import replace

from hangwatch.agent import gpus, proc
from hangwatch.agent.blockers import blocker_of
from hangwatch.agent.profile import lines
from hangwatch.agent.profile.cores import CoreWatch, Schedules
from hangwatch.agent.profile.disk import DiskWatch
from hangwatch.agent.sources import Sources
from hangwatch.agent.tools import NoStack
from hangwatch.model.profile import Gpu, Profile
from hangwatch.model.stack import Blocker

_MOST_CHILDREN = 64
_FEWEST_LOOKS, _MOST_LOOKS = 4, 30
# Looking at one thread takes about 60 µs. This many looks, in passing and when asked.
_THREAD_LOOKS = {False: 200, True: 2000}
_BLOCKER_EVERY = 4  # looks; finding who holds a pipe or a lock takes a search of /proc


def take_profile(pid: int, sources: Sources, seconds: int, asked: bool) -> Profile:
    children = list(islice(proc.descendants(pid), _MOST_CHILDREN))
    began = time.monotonic()
    cores, disk = CoreWatch(pid, children), DiskWatch(pid, children)
    worker = _most_active(cores.first, children)
    looks = min(max(_THREAD_LOOKS[asked] // max(1, len(cores.first)), _FEWEST_LOOKS), _MOST_LOOKS)
    blockers: dict[int, Counter[Blocker]] = {each: Counter() for each in (pid, worker) if each}
    readings: list[Gpu] = []
    with ThreadPoolExecutor(2) as pool:
        records = {each: pool.submit(lines.record, each, seconds) for each in blockers}
        for look in range(looks):
            # Not at even times, which could keep in step with the loop.
            time.sleep(
                max(0, began + seconds * (look + random.random()) / looks - time.monotonic())
            )
            disk.look(cores.first)
            if look % _BLOCKER_EVERY == 0:
                readings += gpus.read(pid)
                for each, seen in blockers.items() if asked else ():
                    seen[blocker_of(each, each)] += 1
        elapsed = time.monotonic() - began
        got, loads = cores.finish(elapsed)
        profile = Profile(time.monotonic_ns(), asked, got, disk=disk.finish(elapsed))
    own, profile.gap = _samples(records[pid])
    others = (
        [each for each in _samples(records[worker])[0] if each.is_main] if worker in loads else []
    )
    profile.lines = lines.hottest((each for each in own if each.is_main), sources)
    profile.worker_lines = lines.hottest(others, sources) or lines.hottest(
        (each for each in own if not each.is_main), sources
    )
    profile.workers, profile.worker_load = len(loads), fmean(loads.values() or [0.0])
    profile.blocker = _usual(blockers[pid])
    profile.worker_blocker = _usual(blockers[worker]) if worker in loads else None
    profile.gpus = _mean_readings(readings)
    return profile


def _most_active(schedules: Schedules, children: list[int]) -> int:
    """A loader's workers are alike, so one stands for all. Trackers and managers seldom wake."""
    wakes = {child: schedules.get((child, child), proc.Schedule()).slices for child in children}
    return max(children, key=wakes.__getitem__, default=0)


def _samples(record: "Future[list[lines.Samples]]") -> tuple[list[lines.Samples], str]:
    try:
        return record.result(), ""
    except NoStack as error:
        return [], str(error)


def _usual(blockers: Counter[Blocker]) -> Blocker | None:
    return blockers.most_common(1)[0][0] if blockers else None


def _mean_readings(readings: list[Gpu]) -> tuple[Gpu, ...]:
    found = []
    for index in sorted({gpu.index for gpu in readings}):
        same = [gpu for gpu in readings if gpu.index == index]
        busy = [gpu.busy for gpu in same if gpu.busy is not None]
        middle = sorted(same, key=lambda gpu: gpu.clock)[len(same) // 2]
        found.append(replace(middle, busy=fmean(busy) if busy else None))
    return tuple(found)
