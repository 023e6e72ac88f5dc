"""200 generated programs under a real mpirun."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import Figure, Options
from benchmarks.jobs import started_jobs
from benchmarks.marks import figures_of
from tests.generated.real import judge_real
from tests.generated.trials import Mark

_AT_ONCE = 4  # most of a job's time is spent waiting


def _judge(seed: int) -> Mark:
    with started_jobs() as jobs:
        return judge_real(seed, jobs)


def measure(options: Options) -> Iterator[Figure]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return figures_of(list(pool.map(_judge, range(options.share(200)))))
