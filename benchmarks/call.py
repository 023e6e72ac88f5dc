"""What the probe adds to one mpi4py call, in bare one-element Allreduces on COMM_SELF."""

from collections.abc import Iterator
from statistics import median

from benchmarks.figures import Figure, Options
from benchmarks.jobs import PROGRAMS, result_of, started_jobs
from tests.harness import mpirun


def measure(_options: Options) -> Iterator[Figure]:
    with started_jobs() as jobs:
        turns = result_of(jobs.run(*mpirun(1, "torch"), PROGRAMS / "calls.py"))
    yardsticks = [bare for bare, _ in turns["Allreduce"]]
    yield Figure("a bare Allreduce", median(yardsticks) / 1000, "µs")
    for name, pairs in turns.items():
        added = [watched - bare for bare, watched in pairs]
        ratio = median(ns / yardstick for ns, yardstick in zip(added, yardsticks, strict=True))
        note = f"{median(added) / 1000:.2f} µs"
        yield Figure(f"added to a call: {name}", ratio, "times", at_most=1.5, note=note)
