"""A thread that keeps the board up to date, and explains the waits when the agent asks.

It calls Ray only then, and while a wait for many results lasts.
It needs the GIL, so its silence means nothing.
"""

from __future__ import annotations

import _thread
import sys
from time import monotonic_ns

from ...flightlog import layout
from ...flightlog.writer import log
from ...process import threads
from ...process.guard import safely, warn
from . import board, calls, explanation
from .batches import Batch, result_id
from .board import own

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TICK_S = 0.4
_STOP_WAIT_S = 2.0
_BATCH_NS = 2_000_000_000  # between looks at a wait for many results
_MOST_AWAITED = (board.AWAITED_SIZE - board.LENGTH.size) // board.TASK_ID_SIZE


def _position() -> tuple[int, int, int]:
    """Changes whenever the process records progress as a rank, or imports a module."""
    return log.words[layout.AT_INDEX], log.words[layout.AT_MOVED], len(sys.modules)


class Attendant:
    def __init__(self, core: Any) -> None:
        self._core = core
        self._known_to = ""  # the flight log that has this thread as a service
        self._position = _position()
        self._batches: dict[int, Batch] = {}  # by the thread that waits
        self._stop, self._running = _thread.allocate_lock(), _thread.allocate_lock()
        self._stop.acquire()
        self._running.acquire()
        _thread.start_new_thread(self._run, ())  # not `threading`, whose threads the job can list

    def stop(self) -> None:
        """Returns once it is outside Ray, which ends a process that calls it after shutdown."""
        self._stop.release()
        self._running.acquire(timeout=_STOP_WAIT_S)

    def _run(self) -> None:
        while log.on and not self._stop.acquire(timeout=_TICK_S):
            safely(self._look)
        self._core = None
        self._running.release()

    def _look(self) -> None:
        if log.path != self._known_to:  # a worker may become a rank at any time
            self._known_to = log.path
            threads.register(_thread.get_ident(), _thread.get_native_id(), layout.SERVICE_THREAD)
        words = own.words
        if (position := _position()) != self._position:
            self._position, words[board.AT_WORKED] = position, monotonic_ns()
        words[board.AT_UNANSWERED] = calls.count_unanswered()
        waits = self._waits()
        self._show_awaited(waits)
        if (asked := words[board.AT_ASKED]) != words[board.AT_ANSWERED]:
            own.write(board.ANSWER_BYTES, self._answer(waits))
            words[board.AT_ANSWERED] = asked

    def _waits(self) -> list[tuple[int, Any]]:
        """Returns who waits for what: the ids of results, or a placement group."""
        found, before, self._batches = [], self._batches, {}
        for waiter, what in calls.waits():
            is_blocked = calls.blocked.get(waiter, ()) is what  # and does not poll
            if isinstance(what, list) and len(what) > 1 and is_blocked:
                what = self._follow(waiter, what, before.get(waiter)).pending
            elif isinstance(what, list):
                what = [result_id(each) for each in what[: calls.MOST_REFS]]
            found.append((waiter, what))
        return found

    def _follow(self, waiter: int, refs: list[Any], batch: Batch | None) -> Batch:
        now = monotonic_ns()
        if batch is None or not batch.is_of(refs):
            batch = Batch(refs)
        elif now - batch.looked_at >= _BATCH_NS:
            batch.looked_at = now
            if batch.advance(self._core, refs):
                own.words[board.AT_MOVED] = now
        self._batches[waiter] = batch
        return batch

    def _show_awaited(self, waits: list[tuple[int, Any]]) -> None:
        tasks: list[bytes] = []
        waiters = 0
        for waiter, what in waits:
            is_main = waiter == log.words[layout.AT_MAIN_THREAD]
            waiters |= board.MAIN_THREAD if is_main else board.ANOTHER
            if isinstance(what, list) and len(tasks) < _MOST_AWAITED:
                tasks += [result[: board.TASK_ID_SIZE] for result in what[:_MOST_AWAITED]]
        own.words[board.AT_WAITERS] = waiters
        own.write(board.AWAITED_BYTES, b"".join(tasks[:_MOST_AWAITED]))

    def _answer(self, waits: list[tuple[int, Any]]) -> bytes:
        try:
            found = explanation.explain(self._core, waits)
        except Exception as error:  # the rest of the probe needs none of these parts of Ray
            warn(f"cannot ask Ray what it waits for ({type(error).__name__}: {error})")
            found = []
        while True:
            text: str = sys.modules["json"].dumps(found)
            if len(text) <= board.ANSWER_SIZE - board.LENGTH.size:
                return text.encode()
            del found[len(found) // 2 :]
