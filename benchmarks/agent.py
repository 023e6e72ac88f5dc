"""The agent process of a host with 8 healthy ranks."""

import time
from collections.abc import Iterator

import psutil

from benchmarks.figures import MB, Figure, Options
from benchmarks.jobs import PROGRAMS, cpu_seconds, peak_memory, started_jobs
from tests.harness import mpirun

_WARM_UP_S = 5


def _own_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def measure(options: Options) -> Iterator[Figure]:
    seconds = options.share(90)
    with started_jobs() as jobs:
        job = jobs.run(*mpirun(8, "torch"), PROGRAMS / "mixed.py", seconds + 60)
        job.await_output("watching 8/8")
        time.sleep(_WARM_UP_S)
        agent = job.helper("agent")
        began, before, own = time.monotonic(), cpu_seconds(agent), _own_seconds(agent)
        time.sleep(seconds)
        percent = 100 / (time.monotonic() - began)
        total, own = cpu_seconds(agent) - before, _own_seconds(agent) - own
        note = f"py-spy {percent * (total - own):.2f}"
        yield Figure("CPU, with its py-spy runs", percent * total, "% core", at_most=1, note=note)
        yield Figure("peak resident memory", peak_memory(agent.pid) / MB, "MB", at_most=80)
