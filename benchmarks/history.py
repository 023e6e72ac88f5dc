"""`hangwatch history` on 10,000 run folders, and on a database of a million rows."""

import json
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, Options
from hangwatch.history.database.store import Store
from hangwatch.history.rows import rows_of
from hangwatch.model.run import Summary
from tests.harness import hangwatch
from tests.history.runs import run, write
from tests.report.samples import SPEED

_HOSTS = [f"node-{number}" for number in range(1024)]
_ROWS_A_RUN = 9.4  # itself, its 8 hosts, and in every fifth an incident with its blame


def made_up_runs(count: int) -> Iterator[Summary]:
    chance = random.Random(0)
    for number in range(count):
        hosts = tuple(chance.sample(_HOSTS, 8))
        blamed = None if number % 5 else chance.choice(hosts)
        cause = chance.choice(("rank-blocked", "gpu-error", "wait-cycle"))
        yield run(blamed, cause, chance.randrange(999), hosts=hosts, speed=SPEED)


def _seconds(source: Path | str, runs: int) -> float:
    began = time.monotonic()
    answer = json.loads(hangwatch("history", source, "--format=json").stdout)
    if answer["runs"] != runs:
        raise RuntimeError(f"it counted {answer['runs']} runs of {runs}")
    return time.monotonic() - began


def measure(options: Options) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        count = options.share(10_000)
        folder = write(Path(scratch, "out"), made_up_runs(count))
        yield Figure(f"{count:,} run folders", _seconds(folder, count), "s", at_most=5)
        rows, url = options.share(1_000_000), f"sqlite:///{scratch}/history.db"
        count = round(rows / _ROWS_A_RUN)
        Store(url).write(list(map(rows_of, made_up_runs(count))))
        yield Figure(f"{rows:,} rows in SQLite, of {count:,} runs", _seconds(url, count), "s", 2)
