"""The agent process of a host with 8 healthy ranks."""

import time
from collections.abc import Iterator

from benchmarks.figures import MB, Figure, Options
from benchmarks.jobs import PROGRAMS, cpu_seconds, peak_memory, started_jobs
from tests.harness import mpirun

_WARM_UP_S = 5


def measure(options: Options) -> Iterator[Figure]:
    seconds = options.share(90)
    with started_jobs() as jobs:
        job = jobs.run(*mpirun(8, "torch"), PROGRAMS / "mixed.py", seconds + 60)
        job.await_output("watching 8/8")
        time.sleep(_WARM_UP_S)
        agent = job.helper("agent")
        began, before = time.monotonic(), cpu_seconds(agent)
        time.sleep(seconds)
        cores = (cpu_seconds(agent) - before) / (time.monotonic() - began)
        yield Figure("CPU, with its py-spy runs", 100 * cores, "% core", at_most=1)
        yield Figure("peak resident memory", peak_memory(agent.pid) / MB, "MB", at_most=80)
