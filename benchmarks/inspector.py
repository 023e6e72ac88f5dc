"""hangwatch beside Horovod's stall inspector, both at their defaults and in the same run."""

import time
from collections.abc import Iterator

from benchmarks.faults import seconds_to_bundle, since_fault, start_faulty
from benchmarks.figures import Figure, Options
from benchmarks.jobs import started_jobs

_WARNING = "One or more tensors were submitted"
_GIVE_UP_S = 400


def measure(_options: Options) -> Iterator[Figure]:
    for fault in ("mismatch", "idle"):
        with started_jobs() as jobs:
            job = start_faulty(jobs, "horovod", fault)
            ours = seconds_to_bundle(job)
            while not (warned := _WARNING in job.stderr) and since_fault(job) < _GIVE_UP_S:
                time.sleep(0.2)
            theirs = since_fault(job)
        note = f"{ours:.1f} s against {'' if warned else 'over '}{theirs:.0f} s"
        yield Figure(f"sooner: {fault}", theirs / ours, "times", at_least=10, note=note)
