"""The coordinator of 16,384 simulated ranks on 2,048 real gRPC streams."""

from collections.abc import Iterator

from benchmarks.figures import MB, Figure, Options
from benchmarks.fleet import RANKS_PER_HOST, hang_a_fleet
from benchmarks.jobs import started_jobs

_RANKS = 16_384


def measure(options: Options) -> Iterator[Figure]:
    for fault in ("mismatch", "idle"):
        with started_jobs() as jobs:
            outcome = hang_a_fleet(jobs, _RANKS, fault, options.share(20))
            size = outcome.bundle.stat().st_size
        yield Figure(f"{fault}: connections", outcome.streams, at_least=_RANKS // RANKS_PER_HOST)
        yield Figure(f"{fault}: CPU while healthy", outcome.healthy_cores, "cores", at_most=0.5)
        yield Figure(f"{fault}: peak resident memory", outcome.memory / MB, "MB", at_most=500)
        yield Figure(f"{fault}: right verdicts", int(outcome.is_right), at_least=1)
        yield Figure(f"{fault}: ranks with stacks", outcome.stacks, at_least=_RANKS)
        note = f"{outcome.cpu_seconds:.1f} s of its CPU; {size / MB:.1f} MB"
        yield Figure(f"{fault}: fault to bundle", outcome.seconds, "s", at_most=15, note=note)
