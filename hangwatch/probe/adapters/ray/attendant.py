"""A thread that keeps the board up to date, and explains the waits when the agent asks.

It calls Ray only then. It needs the GIL, so its silence means nothing.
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
from .board import own

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TICK_S = 0.4
_STOP_WAIT_S = 2.0
_MOST_AWAITED = (board.AWAITED_SIZE - board.LENGTH.size) // board.TASK_ID_SIZE


def _position() -> tuple[int, int, int]:
    """Changes whenever the process records progress as a rank, or imports a module."""
    return log.words[layout.AT_INDEX], log.words[layout.AT_MOVED], len(sys.modules)


class Attendant:
    def __init__(self, core: Any) -> None:
        self._core = core
        self._known_to = ""  # the flight log that has this thread as a service
        self._position = _position()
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
        words[board.AT_THREADS] = sys.modules["threading"].active_count()
        words[board.AT_UNANSWERED] = calls.count_unanswered()
        self._show_awaited()
        if (asked := words[board.AT_ASKED]) != words[board.AT_ANSWERED]:
            own.write(board.ANSWER_BYTES, self._answer())
            words[board.AT_ANSWERED] = asked

    def _show_awaited(self) -> None:
        tasks: list[bytes] = []
        waiters = 0
        for waiter, what in calls.waits():
            is_main = waiter == log.words[layout.AT_MAIN_THREAD]
            waiters |= board.MAIN_THREAD if is_main else board.ANOTHER
            if isinstance(what, list) and len(tasks) < _MOST_AWAITED:
                results = explanation.result_ids(what[:_MOST_AWAITED])
                tasks += [result[: board.TASK_ID_SIZE] for result in results]
        own.words[board.AT_WAITERS] = waiters
        own.write(board.AWAITED_BYTES, b"".join(tasks[:_MOST_AWAITED]))

    def _answer(self) -> bytes:
        try:
            found = explanation.explain(self._core)
        except Exception as error:  # the rest of the probe needs none of these parts of Ray
            warn(f"cannot ask Ray what it waits for ({type(error).__name__}: {error})")
            found = []
        while True:
            text: str = sys.modules["json"].dumps(found)
            if len(text) <= board.ANSWER_SIZE - board.LENGTH.size:
                return text.encode()
            del found[len(found) // 2 :]
