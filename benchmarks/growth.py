"""From 1,536 to 15,360 simulated ranks: how many times larger each cost becomes."""

import resource
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import MB, Figure, Options
from benchmarks.fleet import hang_a_fleet
from benchmarks.jobs import started_jobs
from hangwatch.report.formats import FORMATS
from tests.harness import hangwatch


def _report_seconds(bundle: Path, format: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    hangwatch("report", bundle, "--format", format, "-o", bundle.with_name("report"), check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _costs(ranks: int) -> dict[str, float]:
    with started_jobs() as jobs:
        outcome = hang_a_fleet(jobs, ranks, "mismatch", healthy_seconds=1)
        if not outcome.is_right or outcome.stacks != ranks:
            raise RuntimeError(f"the bundle of {ranks:,} ranks is wrong, or lacks stacks")
        return {
            "fault to bundle (s)": outcome.to_bundle.seconds,
            "the coordinator's CPU in that time (s)": outcome.to_bundle.cpu_seconds,
            "its peak memory (MB)": outcome.memory / MB,
            "bundle (MB)": outcome.bundle.stat().st_size / MB,
            **{f"CPU of a {f} report (s)": _report_seconds(outcome.bundle, f) for f in FORMATS},
        }


def measure(_options: Options) -> Iterator[Figure]:
    small, large = _costs(1_536), _costs(15_360)
    for what in small:
        note = f"{small[what]:.2f} to {large[what]:.2f}"
        yield Figure(what, large[what] / small[what], "times", at_most=12, note=note)
