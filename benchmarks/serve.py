"""`hangwatch serve` on 10,000 runs, from their folders and from a database."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from benchmarks.figures import Figure, Options
from benchmarks.history import made_up_runs
from hangwatch.history.database.store import Store
from hangwatch.history.rows import rows_of
from tests.history.runs import write
from tests.serve.site import BEARER, SECRET, Server, served

_IDLE_S = 2.0  # after which the server looks at its sources again


def _seconds(server: Server, path: str, expected: str) -> float:
    began = time.monotonic()
    answer = server.get(path, headers=BEARER)
    seconds = time.monotonic() - began
    if expected not in answer.text:
        raise RuntimeError(f"{path} does not say {expected!r}")
    return seconds


def _loads(source: Path | str, secret: Path, count: int, what: str) -> Iterator[Figure]:
    whole = f"{count:,} ended"
    with served(source, "--secret-file", secret) as server:
        first = _seconds(server, "/", whole)
        yield Figure(f"{what}: the list, as soon as the link is printed", first, "s", at_most=1)
        time.sleep(_IDLE_S)
        yield Figure(f"{what}: the list again", _seconds(server, "/", whole), "s", at_most=1)
        time.sleep(_IDLE_S)
        document = _seconds(server, "/api/jobs", '"problems":[]')
        yield Figure(f"{what}: all of them as JSON", document, "s", at_most=1)


def measure(options: Options) -> Iterator[Figure]:
    count = options.share(10_000)
    runs = [
        replace(each, run=replace(each.run, status=0, owner=f"user-{at % 100}", host="login-1"))
        for at, each in enumerate(made_up_runs(count))
    ]
    with tempfile.TemporaryDirectory() as scratch:
        secret, url = Path(scratch, "secret"), f"sqlite:///{scratch}/history.db"
        secret.write_text(SECRET)
        yield from _loads(write(Path(scratch, "out"), runs), secret, count, f"{count:,} folders")
        Store(url).write(list(map(rows_of, runs)))
        yield from _loads(url, secret, count, f"{count:,} in SQLite")
