"""Tells what a thread waits for, in the terms of Python's own library."""

import ast
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from hangwatch.agent.stacks.awaits import in_asyncio
from hangwatch.agent.stacks.outlook import Outlook
from hangwatch.agent.stacks.variables import Call, Interpreter, LiveThread, Scope, own_frames
from hangwatch.model.stack import Frame, Thread
from hangwatch.probe.frameworks import is_in, known

Kind = Literal[
    "futures", "executor", "pool", "thread", "threads", "process",
    "signal", "lock", "item", "room", "tasks", "change",
]  # fmt: skip

_LIBRARY = re.compile(
    r"/python3[^/]*/(threading|queue|selectors|concurrent/futures/\w+|multiprocessing/\w+)\.py$"
)
_QUEUE: dict[str, Kind] = {"get": "item", "put": "room", "join": "tasks"}
_LOCK: dict[str, Kind] = {"acquire": "lock", "__enter__": "lock", "wait": "signal"}
# By module and function. The outermost says what the caller asked for, and the rest say how.
_KINDS: dict[str, dict[str, Kind]] = {
    "threading": {**_LOCK, "join": "thread", "_shutdown": "threads"},
    "queue": _QUEUE,
    "concurrent/futures/_base": dict.fromkeys(
        ("result", "exception", "wait", "as_completed"), "futures"
    ),
    "concurrent/futures/process": dict.fromkeys(
        ("wait_result_broken_or_wakeup", "_queue_management_worker"), "executor"
    ),
    "multiprocessing/pool": dict.fromkeys(("wait", "next", "join"), "pool"),
    "multiprocessing/process": {"join": "process"},
    "multiprocessing/queues": _QUEUE,
    "multiprocessing/synchronize": _LOCK,
}
# A lock and a SimpleQueue are written in C, so only the source shows a wait for one.
_IN_C = re.compile(r"^with\b|\.(acquire|get)\(")
_LOCKS = ("lock", "RLock", "SemLock")
_IN_ASYNCIO: dict[str, dict[str, Kind]] = {
    "queues.py": _QUEUE,
    "locks.py": {"acquire": "lock", "wait": "signal"},
}
_PASSING_ON = (("tasks.py", "_wait"), ("tasks.py", "wait_for"))
_CONSTANT = ("int", "float", "str", "NoneType", "module", "type", "function")
_LOADERS = known("loaders")


class ObjectWait(NamedTuple):
    kind: Kind
    on: list[int]  # the objects
    call: Call


def library_wait(frames: Sequence[Frame]) -> tuple[int, Kind] | None:
    """Returns which of the innermost frames is a call that waits, and for what."""
    found = None
    for at, frame in enumerate(frames):
        module = _LIBRARY.search(frame.file)
        if module is None:
            break
        kind = _KINDS.get(module[1], {}).get(frame.function)
        if kind and not (found and kind == "threads"):  # at exit, executors join their own first
            found = at, kind
    return found


def may_wait(thread: Thread) -> bool:
    """Tells from the stack alone whether its variables are worth reading."""
    if library_wait(own_frames(thread.frames)):
        # Every worker of a loader could fill its queue. Their stacks show which one is late.
        caller = next((f.file for f in thread.frames if not _LIBRARY.search(f.file)), "")
        return not is_in(caller, _LOADERS)
    if not thread.frames or thread.blocker is None or thread.blocker.kind != "lock":
        return False
    return bool(_IN_C.search(thread.frames[0].source))


def wait_in_library(interpreter: Interpreter, thread: LiveThread) -> ObjectWait | None:
    found = library_wait([call.frame for call in thread.calls])
    if found is None:
        return None
    call, kind = thread.calls[found[0]], found[1]
    if several := call.variables.get("not_done") or call.variables.get("pending"):
        return ObjectWait(kind, interpreter.objects.items(several), call)
    return ObjectWait(kind, [call.variables.get("self", 0)], call)


def wait_of_task(task: LiveThread) -> ObjectWait | None:
    """Returns its wait for a queue, lock, event or bare future."""
    inside = in_asyncio(task.calls)
    # A condition that has been notified waits for its lock.
    acquiring = [call for call in inside if call.frame.function == "acquire"]
    for call in acquiring or reversed(inside):
        kinds = _IN_ASYNCIO.get(call.frame.file.rpartition("/")[2], {})
        if kind := kinds.get(call.frame.function):
            return ObjectWait(kind, [call.variables.get("self", 0)], call)
    # asyncio's other functions make futures that only the loop completes.
    only_passes_on = all(call.frame.routine in _PASSING_ON for call in inside[:1])
    if task.awaited and task.calls and only_passes_on:
        return ObjectWait("futures", list(task.awaited), task.calls[0])
    return None


def wait_by_polling(scope: Scope, call: Call, outlook: Outlook) -> ObjectWait | None:
    """Returns the wait of a frame that sleeps for as long as some objects stay as they are."""
    names = (node for node in outlook.condition if isinstance(node, ast.Name | ast.Attribute))
    found = [obj for name in names for obj in scope.meanings(name)]
    found = [obj for obj in found if not scope.objects.is_a(obj, *_CONSTANT)]
    return ObjectWait("change", found, call) if found else None


def wait_in_c(interpreter: Interpreter, thread: LiveThread, outlook: Outlook) -> ObjectWait | None:
    """`outlook` is that of its innermost frame."""
    objects, call = interpreter.objects, thread.calls[0]
    scope = interpreter.scope(thread, call)
    locks = list(outlook.entering)
    queues = []
    for each in outlook.current:
        match each.func:
            case ast.Attribute(value, "acquire"):
                locks.append(value)
            case ast.Attribute(value, "get"):
                queues += scope.meanings(value)
    # Of `with a, b:` it may have the first already, so only the last is surely not its own.
    for node in reversed(locks):
        found = scope.meanings(node)
        if found := [obj for obj in found if objects.is_a(innermost(interpreter, obj), *_LOCKS)]:
            return ObjectWait("lock", found, call)
    if queues := [obj for obj in queues if objects.is_a(obj, "SimpleQueue")]:
        return ObjectWait("item", queues, call)
    return None


def innermost(interpreter: Interpreter, obj: int) -> int:
    """Returns the lock inside a condition or any of multiprocessing's objects, or else the object.

    Two processes have copies of such an object, and only that lock's memory in common.
    """
    for name in ("_event", "_rlock", "_cond", "_lock", "_semlock"):
        obj = interpreter.objects.attribute(obj, name) or obj
    return obj
