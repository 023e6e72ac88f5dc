"""Bounds the wait for work that can block for ever, as on a dead file server or a sick GPU."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def try_thread(work: Callable[[], object]) -> threading.Thread | None:
    """Starts a daemon thread. Returns None if the job has used up the limit that it shares."""
    thread = threading.Thread(target=work, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


class Deadline:
    """Runs one piece of work at a time on a daemon thread, which cannot hold up our exit."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._turn = threading.Lock()
        self._due = 0.0

    def run(self, work: Callable[[], T]) -> T:
        """Returns or raises what `work` does. Raises TimeoutError if it is late, and from then on
        at once until it has ended, so that stuck threads do not pile up. Work for which there is
        no thread to be had counts as late.
        """
        if not self._turn.acquire(timeout=max(0.0, self._due - time.monotonic())):
            raise TimeoutError
        self._due = time.monotonic() + self.seconds
        outcome: Future[T] = Future()

        def perform() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)
            finally:
                self._turn.release()

        if (thread := try_thread(perform)) is None:
            self._turn.release()
            raise TimeoutError
        thread.join(self.seconds)
        if not outcome.done():
            raise TimeoutError
        return outcome.result()


class Outbox:
    """Runs work in order on a daemon thread, and drops what does not fit in its queue."""

    def __init__(self, size: int) -> None:
        self._queue: queue.Queue[Callable[[], object]] = queue.Queue(size)
        self._starting = threading.Lock()
        self._thread = try_thread(self._serve)

    def put(self, work: Callable[[], object]) -> None:
        with suppress(queue.Full):
            self._queue.put_nowait(work)
        self._ensure_thread()

    def flush(self, seconds: float) -> None:
        """Waits until all the work is done, but no longer than `seconds`."""
        self._ensure_thread()
        with self._queue.all_tasks_done:  # `join` has no timeout
            self._queue.all_tasks_done.wait_for(lambda: not self._queue.unfinished_tasks, seconds)

    def _ensure_thread(self) -> None:
        with self._starting:
            self._thread = self._thread or try_thread(self._serve)

    def _serve(self) -> None:
        while True:
            try:
                self._queue.get()()
            except Exception:
                logging.getLogger("hangwatch").exception("an output failed")
            self._queue.task_done()
