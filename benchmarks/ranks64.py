"""64 real MPI ranks on this machine, of which one blocks."""

from collections.abc import Iterator

from benchmarks.faults import since_fault, start_faulty
from benchmarks.figures import Figure, Options
from benchmarks.jobs import started_jobs
from tests.harness import blamed, wait_until

_RANKS = 64


def measure(_options: Options) -> Iterator[Figure]:
    with started_jobs() as jobs:
        job = start_faulty(jobs, "mpi", "idle", _RANKS)
        wait_until(job.bundles, "a bundle")
        seconds, incident = since_fault(job), job.incident()
    cause, culprits, _ = blamed(incident)
    right = (cause, culprits) == ("rank-blocked", [_RANKS - 1])
    yield Figure("right verdicts", int(right), at_least=1, note=f"{cause} {culprits}")
    stacks = sum(any(thread["frames"] for thread in rank["threads"]) for rank in incident["ranks"])
    yield Figure("ranks with stacks", stacks, at_least=_RANKS)
    yield Figure("from the fault to the bundle", seconds, "s")
