"""Keeps a run's record in the database of --history up to date, on a thread of its own."""

import math
import shlex
import time
from functools import cached_property
from typing import TYPE_CHECKING

from hangwatch.deadline import Outbox
from hangwatch.errors import UserError
from hangwatch.history.rows import rows_of
from hangwatch.history.states import recorded_every, state_of
from hangwatch.model.run import Summary
from hangwatch.terminal import say

if TYPE_CHECKING:
    from hangwatch.history.database.store import Store

_WHEN_DOWN_S = 1.0  # at the end of the run, for a database that has failed before


class HistoryWriter:
    def __init__(self, url: str) -> None:
        self._url = url
        self._outbox = Outbox(1)  # whatever waits there writes the latest summary
        self._latest: Summary | None = None
        self._written: Summary | None = None
        self._news: object = None
        self._tried_at = -math.inf
        self._trouble = ""

    def offer(self, summary: Summary) -> None:
        self._latest = summary
        state, _ = state_of(summary)
        news = state, [(each.number, each.lasted) for each in summary.incidents[-1:]]
        # It also writes without news, since a job may be killed with its coordinator.
        if news != self._news or time.monotonic() - self._tried_at >= recorded_every(state):
            self._news, self._tried_at = news, time.monotonic()
            self._outbox.put(self._write)

    def flush(self, seconds: float, folder: str) -> None:
        self._outbox.put(self._write)
        self._outbox.flush(_WHEN_DOWN_S if self._trouble else seconds)
        if self._written is not self._latest:
            say(f"--history: {self._trouble or 'the database does not answer'}")
            if folder:
                later = f"hangwatch history {shlex.quote(folder)} --into URL"
                say(f"nothing is lost; add this run later: {later}")
            else:
                say("no folder could take the run's last summary either, so the history lacks it")

    @cached_property
    def _store(self) -> "Store":
        from hangwatch.history.database.store import Store  # slow, so not on the event loop

        return Store(self._url)

    def _write(self) -> None:
        summary = self._latest
        if summary is None or summary is self._written:
            return
        try:
            self._store.write([rows_of(summary)])
        except UserError as error:
            self._trouble = str(error)
        else:
            self._written, self._trouble = summary, ""
