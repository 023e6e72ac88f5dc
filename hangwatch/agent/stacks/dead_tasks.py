"""Finds the tasks that have died of an exception, with the frames of its traceback."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from hangwatch.agent.stacks.coroutines import Coroutines
from hangwatch.agent.stacks.variables import Call, Interpreter, LiveThread
from hangwatch.agent.system.futures import Futures
from hangwatch.agent.system.objects import Objects
from hangwatch.model.stack import Frame
from hangwatch.probe.code import is_library

_LOST_TASKS = "_hangwatch_probe.process.lost_tasks"
_SURELY_WHOLE = 500  # characters; of a longer text only the start is read
_MOST_DEAD = 256
_MOST_SEARCHED = 50_000


class DeadTask(NamedTuple):
    live: LiveThread
    name: str
    error: str  # not redacted
    is_unseen: bool  # nobody has asked for its exception


def dead_tasks(own: Interpreter, pid: int, living: list[LiveThread]) -> list[DeadTask]:
    """`living` are the threads and tasks whose variables may refer to one."""
    objects, futures = own.objects, Futures(own.objects)
    coroutines = Coroutines(objects)
    tasks = set(futures.all_tasks(own.runtime))
    if objects.version >= 12:  # which lists no eager task that ended at once, and 3.14 none at all
        tasks.update(filter(futures.is_task, islice(_in_reach(objects, living), _MOST_SEARCHED)))
    failed = sorted(filter(futures.exception, tasks), key=futures.is_unseen, reverse=True)
    found = list(_collected(own, pid))
    for task in failed[:_MOST_DEAD]:
        live = LiveThread(pid, -task, 0, coroutines.calls_in(futures.traceback(task)), task)
        # Its own `__str__` would have to run in the job, so its arguments have to do.
        raised = futures.exception(task)
        error = _error(objects, objects.kind(raised), objects.items(objects.word(raised + 24))[:4])
        found.append(DeadTask(live, futures.name(task), error, futures.is_unseen(task)))
    return found


def _in_reach(objects: Objects, living: Iterable[LiveThread]) -> Iterator[int]:
    """Yields the user's variables, their attributes, and the items of either."""
    found: dict[int, None] = {}
    for thread in living:
        found[objects.attribute(thread.future, "_children")] = None
        for call in thread.calls:
            if call.frame.function == "_wait" or not is_library(call.frame.file):
                found.update(dict.fromkeys(call.variables.values()))
    for module in {call.module for t in living for call in t.calls if call.frame.is_users}:
        found.update(dict.fromkeys(objects.by_name(module).values()))
    for obj in filter(None, found):
        is_instance = not objects.is_a(obj, "module", "type", "function")
        for each in (obj, *(objects.own_attributes(obj).values() if is_instance else ())):
            yield each
            pairs = objects.entries(each)
            yield from objects.items(each)[:1024] or (o for pair in pairs[:1024] for o in pair)


def _error(objects: Objects, kind: str, arguments: list[int]) -> str:
    words = []
    for argument in arguments:
        number, text = objects.number(argument), objects.text(argument)
        if len(text.encode()) > _SURELY_WHOLE:  # half a secret would escape redaction
            text = text[: max(0, *map(text.rfind, " \n,"))] + " ..."
        words.append(text.strip() if number is None else str(number))
    return f"{kind}: {', '.join(filter(None, words))}".removesuffix(": ")


def _collected(own: Interpreter, pid: int) -> Iterator[DeadTask]:
    """Yields those that are gone, and of which probe/process/lost_tasks.py has kept a record."""
    objects, module = own.objects, own.runtime.modules.get(_LOST_TASKS, 0)
    for record in objects.items(objects.attribute(module, "records")):
        match objects.items(record):
            case [name, kind, message, *frames]:
                calls = [call for frame in frames for call in _recorded_call(objects, frame)]
                live = LiveThread(pid, -record, 0, calls)
                error = _error(objects, objects.text(kind), [message])
                yield DeadTask(live, objects.text(name), error, is_unseen=True)


def _recorded_call(objects: Objects, frame: int) -> Iterator[Call]:
    match objects.items(frame):
        case [function, file, line, references]:
            place = Frame(objects.text(function), objects.text(file), objects.number(line) or 0)
            variables = {
                name: objects.word(weak + 16) * objects.is_a(weak, "ReferenceType", "weakref")
                for name, weak in objects.by_name(references).items()
            }
            yield Call(place, variables)
