"""Faults behind an asyncio task, an HTTP server and a Ray actor; healthy runs; and the cost."""

import os
import time
from collections.abc import Iterator
from functools import partial
from math import inf
from statistics import mean, median
from typing import Any

from benchmarks.faults import median_time, since_fault
from benchmarks.figures import Figure, Options, interval
from benchmarks.jobs import PROGRAMS, Rivals, started_jobs
from tests.frameworks.test_ray import set_apart
from tests.harness import PATIENCE_S, Job, Jobs, lacking, python_in, wait_until

TARGET_S, _TARGET_PERCENT = 20, 2
_GIVE_UP_S = 60
_BATCHES = 12

# What is stuck, and the function and the line that a verdict has to end on.
_FAULTS = {
    "tasks": ("an asyncio task", "sample", "await asyncio.Event().wait()"),
    "http": ("an HTTP server", "score", "threading.Event().wait()"),
    "ray": ("a Ray actor", "score", "threading.Event().wait()"),
}


def offline(jobs: Jobs) -> dict[str, Any]:
    """The options of a job that has only loopback, since Ray and vLLM look for another address."""
    if os.geteuid():
        lacking("root, for a network namespace,")
    env = dict.fromkeys(("HOME", "RAY_TMPDIR"), str(jobs.folder))
    env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0"}
    return {"env": env, "preexec_fn": set_apart}


def seconds_to_line(job: Job, function: str, source: str) -> float:
    """Times the first stall or hang that names the function, whose chain has to end there."""
    while f" in {function}" not in job.stderr:
        if since_fault(job) > _GIVE_UP_S:
            return inf
        time.sleep(0.05)
    seconds = since_fault(job)

    def ends() -> list[tuple[str, str]]:
        report = job.report()
        chains = [each["chain"] for each in (*report["stalls"], *report["incidents"])]
        lasts = [chain[-1] for chain in chains if function in str(chain)]
        return [(link["function"], link["source"]) for link in lasts]

    if (function, source) not in wait_until(ends, "the verdict in the report"):
        raise RuntimeError(f"the verdict is wrong:\n{job.stderr}")
    return seconds


def harms(job: Job) -> int:
    """Waits for a healthy job, and counts its incidents, or else its failure."""
    status = job.process.wait(4 * PATIENCE_S)
    count = len(job.report()["incidents"]) or int(status != 0)
    if count:
        print(job.stderr[-3000:], flush=True)
    return count


def _start(jobs: Jobs, part: str, health: str, *options: str) -> Job:
    command = python_in("stack"), PROGRAMS / "system_fault.py", part, health
    return jobs.run(*command, options=options, **offline(jobs))


def _faulty(part: str, jobs: Jobs) -> float:
    job, (_, function, source) = _start(jobs, part, "fault"), _FAULTS[part]
    mark = job.folder / "fault"
    wait_until(lambda: mark.exists() and mark.read_text(), lambda: f"the fault:\n{job.stderr}")
    return seconds_to_line(job, function, source)


def _healthy() -> Figure:
    with started_jobs() as jobs:
        started = [_start(jobs, part, "healthy", "--kill-after=0s") for part in _FAULTS]
        count = sum(map(harms, started))
    return Figure(f"incidents in {len(started)} healthy runs with long pauses", count, at_most=0)


def _batch(program: str, turns: int) -> list[tuple[Any, Any]]:
    """Each answer has the nanoseconds of some cases, by name."""
    with started_jobs() as jobs:
        command = python_in("stack"), PROGRAMS / program
        rivals = Rivals(jobs, *command, launcher_words=0, **offline(jobs))
        rivals.turn()  # in which both start
        answers = [rivals.turn() for _ in range(turns)]
        for job in (rivals.bare, rivals.watched):
            job.process.stdin.close()
        for job in (rivals.bare, rivals.watched):
            job.wait()  # so that Ray removes its folder
    return answers


def _cost(program: str, turns: int) -> Iterator[Figure]:
    # Each batch has new processes, since two bare clusters can differ by several percent for good.
    batches = [_batch(program, turns) for _ in range(_BATCHES)]
    for case in batches[0][0][0]:
        more = [100 * median(w[case] / b[case] - 1 for b, w in batch) for batch in batches]
        bare = median(b[case] for batch in batches for b, _ in batch)
        note = f"of {bare / 1000:,.0f} µs; {interval(more)}"
        yield Figure(f"watching adds to {case}", mean(more), "%", _TARGET_PERCENT, note=note)


def measure(options: Options) -> Iterator[Figure]:
    for part, (name, _, _) in _FAULTS.items():
        yield median_time(f"to the line in {name}", partial(_faulty, part), TARGET_S, options)
    yield _healthy()
    yield from _cost("tasks.py", options.share(40))
    yield from _cost("ray_calls.py", options.share(12))
