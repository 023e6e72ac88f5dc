"""Passes a run's news to its destinations. Their libraries are loaded only if there are any."""

import time
from collections.abc import Callable

from hangwatch.coordinator.outputs.destinations import LAST_WORDS_S, Destinations
from hangwatch.model.run import Summary
from hangwatch.report.message import Message


class Remote:
    def __init__(self, destinations: Destinations) -> None:
        self._notifiers, self._history = [], None
        if destinations.notify:
            from hangwatch.coordinator.outputs.notify.notifier import Notifier

            self._notifiers = [Notifier(url, name) for url, name in destinations.named()]
        if destinations.history:
            from hangwatch.coordinator.outputs.history_writer import HistoryWriter

            self._history = HistoryWriter(destinations.history)

    def notify(self, compose: Callable[[], Message]) -> None:
        if self._notifiers:
            message = compose()
            for notifier in self._notifiers:
                notifier.post(message)

    def record(self, summary: Summary) -> None:
        if self._history:
            self._history.offer(summary)

    def flush(self, folder: str, kept: float) -> None:
        """Waits for what is still on its way. `folder` has the run's summary, if any has.

        Messages get `kept` seconds less, which are for one that is yet to come.
        """
        due = time.monotonic() + LAST_WORDS_S - kept
        for notifier in self._notifiers:
            notifier.hurry()
        if self._history:
            self._history.flush(LAST_WORDS_S, folder)
        for notifier in self._notifiers:
            notifier.flush(max(0.0, due - time.monotonic()))
