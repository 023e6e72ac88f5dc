"""Keeps a record of each of asyncio's tasks that is collected with an exception nobody has seen.

The agent reads all other tasks from memory, and these records too, in agent/stacks/dead_tasks.py.
The loop hears of such a task only as it is collected, so one that ends well never comes here.
"""

from __future__ import annotations

from _weakref import ref

from ..wrapping import argument, around, in_disguise, replace
from .exits import message_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_MOST_RECORDS, _MOST_FRAMES, _MOST_VARIABLES = 32, 32, 128

# Its name, its exception's type and message, and then its frames, innermost first.
records: list[tuple[object, ...]] = []


def _references(frame: FrameType) -> dict[str, object]:
    """They are weak, so that all is freed as it would have been. What lives on can be told."""
    variables = dict(frame.f_locals)
    try:
        attributes = object.__getattribute__(variables["self"], "__dict__")
        variables.update((f"self.{name}", value) for name, value in list(attributes.items()))
    except (KeyError, AttributeError):
        pass
    found: dict[str, object] = {}
    for name, value in list(variables.items())[:_MOST_VARIABLES]:
        try:
            found[name] = ref(value)
        except TypeError:
            found[name] = None
    return found


def _before(_caller: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    context = argument(args, kwargs, 1, "context", None)
    if type(context) is not dict or context.get("message") != "Task exception was never retrieved":
        return
    task: Any = context.get("future")
    error = context.get("exception")
    if not isinstance(error, BaseException) or not hasattr(type(task), "get_name"):
        return
    steps, traceback = [], error.__traceback__
    while traceback is not None:
        steps.append((traceback.tb_frame, traceback.tb_lineno))
        traceback = traceback.tb_next
    frames = [
        (frame.f_code.co_name, frame.f_code.co_filename, line, _references(frame))
        for frame, line in reversed(steps[:_MOST_FRAMES])
    ]
    records.append((task.get_name(), type(error).__name__, message_of(error), *frames))
    del records[:-_MOST_RECORDS]


def install(module: Any) -> None:
    """`module` is asyncio.base_events or uvloop."""
    loop = getattr(module, "BaseEventLoop", None) or module.Loop
    original = loop.call_exception_handler
    watched = around(original, _before, lambda *_: None)
    if "call_exception_handler" in vars(loop):
        replace(loop, "call_exception_handler", watched)
    else:  # uvloop's is in a base class that cannot be changed
        loop.call_exception_handler = in_disguise(original, watched)
