"""vLLM: whether a process has requests in hand, and whether they get on.

Nothing else would tell. A worker's steps are replayed graphs with kernels of vLLM's own, and a
server that streams its answers has spoken last on every connection, as an idle one has.
"""

from __future__ import annotations

from _thread import get_ident

from ..flightlog import layout
from ..flightlog.writer import log
from ..wrapping import argument, around, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from ..wrapping import After, Before


def _before_dequeue(caller: FrameType, *_: object) -> bool | None:
    if caller.f_code.co_name != "worker_busy_loop":
        return None
    log.words[layout.AT_SERVICE] = layout.AWAITING
    log.moved()
    return True


def _after_dequeue(*_: object) -> None:
    log.moved()
    log.words[layout.AT_SERVICE] = layout.WORKING


def _before_answer(*_: object) -> bool:
    """A thread beside the loop may wait for the GPU here, while the loop awaits its next order."""
    log.words[layout.AT_ANSWERING] = 1
    return True


def _after_answer(*_: object) -> None:
    log.words[layout.AT_ANSWERING] = 0


def _before_change(_caller: FrameType, args: tuple[Any, ...], _kwargs: object) -> Any:
    """Returns the table of requests. What other threads serve says nothing of the main one."""
    if get_ident() != log.words[layout.AT_MAIN_THREAD]:
        return None
    return args[0]


def _before_outputs(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    table = _before_change(caller, args, kwargs)
    if table is not None and argument(args, kwargs, 1, "engine_core_outputs", ()):
        log.moved()
    return table


def _after_change(table: Any, *_: object) -> None:
    service = layout.HOLDING if table.has_unfinished_requests() else layout.FREE
    # Further requests are no progress: clients go on asking a server that is stuck.
    if service != log.words[layout.AT_SERVICE]:
        log.moved()
        log.words[layout.AT_SERVICE] = service


_HOOKS: dict[str, list[tuple[str, Before, After]]] = {
    "MessageQueue": [("dequeue", _before_dequeue, _after_dequeue)],
    "WorkerProc": [("enqueue_output", _before_answer, _after_answer)],
    "OutputProcessor": [
        ("add_request", _before_change, _after_change),
        ("abort_requests", _before_change, _after_change),
        ("process_outputs", _before_outputs, _after_change),
    ],
}


def install(module: Any) -> None:
    """Leaves alone a class that has changed. The process is then watched like any other."""
    for name, hooks in _HOOKS.items():
        cls = getattr(module, name, None)
        is_own = getattr(cls, "__module__", "") == module.__name__
        if is_own and all(hasattr(cls, method) for method, _, _ in hooks):
            for method, before, after in hooks:
                replace(cls, method, around(getattr(cls, method), before, after))
