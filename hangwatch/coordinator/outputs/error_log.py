"""Logs and counts hangwatch's own errors."""

import logging
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hangwatch.deadline import Outbox
from hangwatch.terminal import say

_MOST_DISTINCT = 100


@contextmanager
def surviving() -> Iterator[None]:
    try:
        yield
    except Exception:
        logging.getLogger("hangwatch").exception("watching failed")


class ErrorLog(logging.Handler):
    """Writes each error only once, since the same fault would come again at every tick."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.count, self.outbox = 0, Outbox(_MOST_DISTINCT)
        self._path, self._has_told = path, False
        self._seen: set[object] = set()

    def emit(self, record: logging.LogRecord) -> None:
        self.count += 1
        kind, _, trace = record.exc_info or (None, None, None)
        lines = [(frame.f_code, line) for frame, line in traceback.walk_tb(trace)]
        key = (kind, *lines[-1:], record.pathname, record.lineno)
        if key not in self._seen and len(self._seen) < _MOST_DISTINCT:
            self._seen.add(key)
            self.outbox.put(lambda: self._append(record))
        if record.name.startswith("hangwatch") and not self._has_told:
            self._has_told = True
            say(f"an internal error, which does not affect the job: {self._path}")

    def _append(self, record: logging.LogRecord) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with (
            suppress(OSError),
            open(os.open(self._path, flags, 0o600), "a", errors="replace") as file,
        ):
            print(self.format(record), file=file)
