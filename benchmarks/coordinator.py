"""The coordinator of 16,384 simulated ranks on 2,048 real gRPC streams."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.figures import MB, Figure, Options
from benchmarks.fleet import Cost, hang_a_fleet
from benchmarks.fleet_ranks import RANKS_PER_HOST
from benchmarks.jobs import started_jobs


class Targets(NamedTuple):
    cores: float
    megabytes: int
    verdict_s: float | None = None
    bundle_s: float | None = None


def figures(ranks: int, fault: str, healthy_s: float, targets: Targets) -> Iterator[Figure]:
    with started_jobs() as jobs:
        outcome = hang_a_fleet(jobs, ranks, fault, healthy_s)
        size = outcome.bundle.stat().st_size
    cores, megabytes = targets.cores, targets.megabytes
    yield Figure(f"{fault}: connections", outcome.streams, at_least=ranks // RANKS_PER_HOST)
    yield Figure(f"{fault}: CPU while healthy", outcome.healthy_cores, "cores", at_most=cores)
    yield Figure(f"{fault}: peak resident memory", outcome.memory / MB, "MB", at_most=megabytes)
    yield Figure(f"{fault}: right verdicts", int(outcome.is_right), at_least=1)
    heard = ranks - RANKS_PER_HOST * (fault == "lost")
    yield Figure(f"{fault}: ranks with stacks", outcome.stacks, at_least=heard)
    yield _timed(f"{fault}: fault to verdict", outcome.to_verdict, targets.verdict_s)
    yield _timed(f"{fault}: fault to the whole bundle", outcome.to_bundle, targets.bundle_s)
    yield Figure(f"{fault}: size of the bundle", size / MB, "MB")


def _timed(what: str, cost: Cost, target: float | None) -> Figure:
    note = (
        f"{cost.cpu_seconds:.1f} s of its CPU, "
        f"{cost.hosts_cpu_seconds:.1f} s of the simulated hosts'"
    )
    return Figure(what, cost.seconds, "s", at_most=target, note=note)


def measure(options: Options) -> Iterator[Figure]:
    healthy = options.share(20)
    yield from figures(16_384, "idle", healthy, Targets(0.5, 500, verdict_s=12, bundle_s=13))
    yield from figures(16_384, "mismatch", healthy, Targets(0.5, 500, bundle_s=13))
    yield from figures(16_384, "lost", healthy, Targets(0.5, 500, bundle_s=30))
    # A slowdown is judged against the speed that the job has shown.
    yield from figures(16_384, "straggler", 120, Targets(0.5, 500))
