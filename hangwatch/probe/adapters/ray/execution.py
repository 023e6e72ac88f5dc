"""Notes which of a worker's threads, or asyncio tasks, carries out which of Ray's calls."""

from __future__ import annotations

import sys
from _thread import get_ident

from ...process.guard import hide_frame, safely
from ...wrapping import around, look_like, replace
from .board import AT_IN_HAND, SLOT, SLOT_COUNT, SLOTS_BYTES, TASK_ID_SIZE, own
from .calls import current_task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ...wrapping import Function

_WORKER_MODE = 1

_worker: Any = None
_free = [SLOTS_BYTES + number * SLOT.size for number in reversed(range(SLOT_COUNT))]
_in_hand: set[int] = set()
_slot_of_task: dict[int, int] = {}
_fill = SLOT.pack_into


def _take_slot(runner: int) -> int:
    """Returns its place in bytes, or 0 if none is left."""
    try:
        slot = _free.pop()
    except IndexError:  # asking first would race with another thread
        return 0
    _fill(own.memory, slot, _worker.core_worker.get_current_task_id().binary(), runner)
    return slot


def _free_slot(slot: int) -> None:
    if slot:
        own.words[(slot + TASK_ID_SIZE) // 8] = 0
        _free.append(slot)


def _begin(*_: object) -> tuple[int]:
    """Returns a token, which is a new object each time."""
    call = (_take_slot(get_ident()),)
    _in_hand.add(id(call))
    own.words[AT_IN_HAND] = len(_in_hand)
    return call


def _end(call: tuple[int], *_: object) -> None:
    _in_hand.discard(id(call))
    own.words[AT_IN_HAND] = len(_in_hand)
    _free_slot(call[0])


class _Call:
    """Goes around the context in which Ray gives its worker the title of a call."""

    __slots__ = ("_titled", "_token")

    def __init__(self, titled: Any) -> None:
        self._titled = titled

    def __enter__(self) -> Any:
        result = self._titled.__enter__()
        self._token = safely(_begin)
        return result

    def __exit__(self, *error: object) -> Any:
        if self._token:
            _end(self._token)
        return self._titled.__exit__(*error)


def _begin_loading(*_: object) -> tuple[int] | None:
    """A driver loads code too, as does a call that is given an actor's handle."""
    if _worker.mode == _WORKER_MODE and not _in_hand:
        return _begin()
    return None


def _note_task() -> None:
    if task := current_task():
        _slot_of_task[id(task)] = _take_slot(id(task))
        task.add_done_callback(_task_is_done)


def _task_is_done(task: object) -> None:
    _free_slot(_slot_of_task.pop(id(task), 0))


def _in_task(executor: Function) -> Function:
    """An async method's executor is called by its task, and only makes the coroutine."""

    def execute(*args: Any, **kwargs: Any) -> Any:
        safely(_note_task)
        try:
            return executor(*args, **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise

    return look_like(executor, execute)


def install(module: Any) -> None:
    global _worker
    _worker = module.global_worker
    manager = sys.modules["ray._private.function_manager"].FunctionActorManager
    change_title, make_executor = module._changeproctitle, manager._make_actor_method_executor

    def changeproctitle(*args: Any, **kwds: Any) -> Any:
        return _Call(change_title(*args, **kwds))

    def make(*args: Any, **kwargs: Any) -> Any:
        executor = make_executor(*args, **kwargs)
        if sys.modules["inspect"].iscoroutinefunction(getattr(executor, "method", None)):
            return _in_task(executor)
        return executor

    replace(module, "_changeproctitle", look_like(change_title, changeproctitle))
    replace(manager, "_make_actor_method_executor", look_like(make_executor, make))
    # Loading a call's code comes before its title, and takes long if that imports much.
    for name in ("load_actor_class", "_wait_for_function"):
        replace(manager, name, around(getattr(manager, name), _begin_loading, _end))
