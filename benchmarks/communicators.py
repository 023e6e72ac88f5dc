"""A million turns of Dup, Barrier and Free in a watched job, against a bare one."""

from collections.abc import Iterator
from statistics import median

import psutil

from benchmarks.figures import MB, Figure, Options
from benchmarks.jobs import PROGRAMS, Rivals, started_jobs
from tests.harness import mpirun
from tests.native.building import LIBRARIES, build

_TURNS, _BATCHES = 10_000, 100


def _loop(language: str, mpi: str, batches: int) -> Iterator[Figure]:
    with started_jobs() as jobs:
        command = [*mpirun(1, mpi), PROGRAMS / "copies.py"]
        if language == "C":
            command[-2:] = [build(jobs.folder, mpi, str(PROGRAMS / "copies.c"))]
        rivals = Rivals(jobs, *command, _TURNS)
        (_, _), (pid, _) = rivals.turn()
        processes = {"rank": psutil.Process(pid), "agent": rivals.watched.helper("agent")}
        rivals.watched.await_output("watching 1/1")
        times, memory = [], []
        for _ in range(batches):
            (_, bare), (_, watched) = rivals.turn()
            times.append((bare, watched))
            memory.append({name: each.memory_info().rss for name, each in processes.items()})
    ratios, fifth = [watched / bare for bare, watched in times], max(1, batches // 5)
    note = f"bare {median(bare for bare, _ in times) / 1000:.2f} µs"
    yield Figure(f"{language} on {LIBRARIES[mpi]}", median(ratios), "times", at_most=2, note=note)
    drift = median(ratios[-fifth:]) / median(ratios[:fifth])
    yield Figure("  the last fifth, against the first", drift, "times", at_most=1.1)
    for name in processes:
        grown = (memory[-1][name] - memory[fifth][name]) / MB
        yield Figure(f"  the {name}'s growth after the first fifth", grown, "MB", at_most=1)


def measure(options: Options) -> Iterator[Figure]:
    for mpi in ("torch", "mpich"):
        for language in ("mpi4py", "C"):
            yield from _loop(language, mpi, options.share(_BATCHES))
