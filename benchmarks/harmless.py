"""300 healthy jobs that are built from parts, each run bare and watched."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from subprocess import TimeoutExpired

from benchmarks.figures import Figure, Options
from benchmarks.jobs import started_jobs
from tests.harmless.compare import differences
from tests.harmless.parts import parts_of

_AT_ONCE = 5  # most of a job's time is spent waiting


def _differs(seed: int) -> bool:
    with started_jobs() as jobs:
        try:
            found = differences(seed, jobs)
        except (AssertionError, TimeoutExpired, ProcessLookupError) as error:
            found = {"it did not run its course": error}
    if found:
        print(f"  seed {seed}: {found}\n    {parts_of(seed)}", flush=True)
    return bool(found)


def measure(options: Options) -> Iterator[Figure]:
    count = options.share(300)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        yield Figure(f"jobs of {count} that differ", sum(pool.map(_differs, range(count))), "", 0)
