"""From a fault to its bundle, at default options."""

from collections.abc import Iterator
from statistics import median

from benchmarks.faults import seconds_to_bundle, start_faulty
from benchmarks.figures import Figure, Options
from benchmarks.jobs import started_jobs

# Framework and fault, and the target in seconds.
_CASES = (
    ("mpi", "mismatch", 3),
    ("mpi", "exit", 3),
    ("horovod", "mismatch", 3),
    ("mpi", "idle", 12),
    ("horovod", "idle", 12),
)


def _once(framework: str, fault: str) -> float:
    with started_jobs() as jobs:
        return seconds_to_bundle(start_faulty(jobs, framework, fault))


def measure(options: Options) -> Iterator[Figure]:
    for framework, fault, target in _CASES:
        times = [_once(framework, fault) for _ in range(options.share(3))]
        note = f"{min(times):.1f} to {max(times):.1f} in {len(times)} runs"
        yield Figure(f"median: {framework}, {fault}", median(times), "s", target, note=note)
