"""The coordinator of 131,072 simulated ranks on 16,384 real gRPC streams."""

from collections.abc import Iterator

from benchmarks.coordinator import Targets, figures
from benchmarks.figures import Figure, Options


def measure(options: Options) -> Iterator[Figure]:
    targets = Targets(cores=1, megabytes=2000, verdict_s=20, bundle_s=40)
    # Two heartbeats of every host, so that the accounts of the job's speed are at their full size.
    yield from figures(131_072, "idle", options.share(130), targets)
