"""Takes one profile of one rank."""

import random
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from math import ceil
from statistics import fmean

from hangwatch.agent.profile import lines
from hangwatch.agent.profile.cores import CoreWatch, Schedules
from hangwatch.agent.profile.disk import DiskWatch
from hangwatch.agent.stacks.sources import Sources
from hangwatch.agent.stacks.tools import NoStack
from hangwatch.agent.system import gpus, proc
from hangwatch.agent.system.blockers import blocker_of
from hangwatch.model.profile import Gpu, Profile
from hangwatch.model.stack import Blocker
from hangwatch.probe.frameworks import known

_MOST_CHILDREN = 64
_FEWEST_LOOKS, _MOST_LOOKS = 4, 30
# Looking at one thread takes about 60 µs. This many looks, in passing and when asked.
_THREAD_LOOKS = {False: 200, True: 2000}
_BLOCKER_EVERY = 4  # looks; finding who holds a pipe or a lock takes a search of /proc
_FEWEST_SLICES = 20  # a thread that only starts and waits for work is scheduled a few times


def take_profile(pid: int, sources: Sources, seconds: int, asked: bool, main: int = 0) -> Profile:
    """`main` is the thread that trains, if that is not the process's first."""
    children = list(islice(proc.descendants(pid), _MOST_CHILDREN))
    began = time.monotonic()
    cores, disk = CoreWatch(pid, children, main), DiskWatch(pid, children)
    worker = _most_active(cores.first, children)
    looks = min(max(_THREAD_LOOKS[asked] // max(1, len(cores.first)), _FEWEST_LOOKS), _MOST_LOOKS)
    blockers: dict[int, Counter[Blocker]] = {each: Counter() for each in (pid, worker) if each}
    readings: list[Gpu] = []
    with ThreadPoolExecutor(2) as pool:
        records = {each: pool.submit(lines.record, each, seconds) for each in blockers}
        for after, is_thorough in plan_looks(seconds, looks, random.Random()):
            time.sleep(max(0, began + after - time.monotonic()))
            disk.look(cores.first)
            if is_thorough:
                readings += gpus.read(pid)
                for each, seen in blockers.items() if asked else ():
                    seen[blocker_of(each, main if main and each == pid else each)] += 1
        elapsed = time.monotonic() - began
        got, loads = cores.finish(elapsed)
        profile = Profile(time.monotonic_ns(), asked, got, disk=disk.finish(elapsed))
    own, profile.gap = _samples(records[pid])
    if main not in (0, pid):
        own = [each._replace(is_main=each.thread == str(main)) for each in own]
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
    threads = _device_threads(pid)
    profile.on_device = bool(threads)
    profile.device_lines = lines.hottest(
        (each for each in own if each.thread in threads),
        sources,
        sum(each.times for each in own if each.is_main),  # it is seen only while it runs Python
    )
    return profile


def plan_looks(seconds: float, looks: int, rng: random.Random) -> list[tuple[float, bool]]:
    """Returns when to look, and whether then at blockers and GPUs too.

    Neither kind of look comes at even times, which could keep in step with the loop.
    """
    thorough = rng.sample(range(looks), ceil(looks / _BLOCKER_EVERY))
    return [(seconds * (look + rng.random()) / looks, look in thorough) for look in range(looks)]


def _most_active(schedules: Schedules, children: list[int]) -> int:
    """Returns the child that has woken most often, or 0 if there is none.

    A loader's workers are alike, so one stands for all. Trackers and managers seldom wake.
    """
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
    indexes = sorted({gpu.index for gpu in readings})
    return tuple(gpus.usual([gpu for gpu in readings if gpu.index == at]) for at in indexes)


def _device_threads(pid: int) -> set[str]:
    """Returns the ids of the threads that feed a device and have run.

    Autograd starts a thread for every GPU that it sees, but only one that it uses ever runs.
    """
    return {
        str(tid)
        for tid in proc.threads(pid)
        if proc.read_short(f"/proc/{pid}/task/{tid}/comm").startswith(known("device_threads"))
        and proc.schedule(pid, tid).slices >= _FEWEST_SLICES
    }
