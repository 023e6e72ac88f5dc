"""Sees through the futures by which asyncio passes results on, to those that are really awaited."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import takewhile

from hangwatch.agent.stacks.variables import Call, Interpreter
from hangwatch.agent.system.futures import Futures

ASYNCIO = re.compile(r"/python3[^/]*/asyncio/")

# A future's callback, and its variable for the future whose result the first is to get.
_SOURCES = {"_outer_done_callback": "inner", "_call_check_cancel": "source"}
_NAMES = {"_outer_done_callback": "shield", "_call_check_cancel": "wrap_future"}
_HELPERS = {"_wait": "wait", "_wait_for_one": "as_completed", "_cancel_and_wait": "wait_for"}


def in_asyncio(calls: Sequence[Call]) -> list[Call]:
    """Returns those of the innermost calls that are asyncio's own."""
    return list(takewhile(lambda call: ASYNCIO.search(call.frame.file), calls))


class Awaits:
    def __init__(self, interpreter: Interpreter) -> None:
        self._objects, self._runtime = interpreter.objects, interpreter.runtime
        self._futures = Futures(interpreter.objects)
        self._function_names: dict[int, str] = {}

    def of_task(self, calls: list[Call], future: int) -> list[int]:
        """Returns the unfinished tasks and other futures that a task waits for."""
        if not future:
            return []
        return self.behind(self._named_in(calls) or [future])

    def behind(self, futures: Iterable[int]) -> list[int]:
        """Returns the unfinished futures whose results these only pass on, or else themselves."""
        found, queue = [], list(dict.fromkeys(futures))
        seen = set(queue)
        for future in queue:
            if self._futures.is_done(future):
                continue
            inner = self._sources_of(future)
            if not inner:
                found.append(future)
            queue += [each for each in inner if each not in seen]
            seen.update(inner)
        return found

    def _sources_of(self, future: int) -> list[int]:
        objects = self._objects
        if self._futures.is_task(future):
            return []
        if objects.kind(future) == "_GatheringFuture":
            return objects.items(objects.attribute(future, "_children"))
        for callback in self._futures.callbacks(future):
            if variable := _SOURCES.get(self._name_of(callback)):
                return [objects.closure(callback).get(variable, 0)]
        return []

    def _named_in(self, calls: list[Call]) -> list[int]:
        """Returns the futures of a function that waits for them on a bare future of its own."""
        objects = self._objects
        for call in calls[:1]:
            if call.frame.function in ("__aexit__", "_aexit"):  # asyncio's task group, or anyio's
                return objects.items(objects.attribute(call.variables.get("self", 0), "_tasks"))
        for call in in_asyncio(calls)[:2]:
            function, variables = call.frame.function, call.variables
            if function == "_wait_for_one":
                own = objects.attribute(variables.get("self", 0), "_todo")
                return objects.items(own or self._to_complete.get(variables.get("done", 0), 0))
            if call is calls[0] and function == "_wait":
                return objects.items(variables.get("fs", 0))
            if call is calls[0] and function in ("wait_for", "_cancel_and_wait"):
                awaited = variables.get("fut", 0)
                return [awaited] * objects.is_a(awaited, "Future")
        return []

    @cached_property
    def _to_complete(self) -> dict[int, int]:
        """The futures of each `as_completed` by its queue. Only their callback knows both."""
        found = {}
        seen: set[int] = set()
        for task in self._futures.all_tasks(self._runtime):
            for callback in set(self._futures.callbacks(task)) - seen:
                seen.add(callback)
                if self._name_of(callback) == "_on_completion":
                    variables = self._objects.closure(callback)
                    found[variables.get("done", 0)] = variables.get("todo", 0)
        return found

    def child_process(self, calls: list[Call]) -> int:
        """Returns the pid of the child whose end a task waits for, if it does."""
        for call in in_asyncio(calls):
            if call.frame.routine in (("subprocess.py", "wait"), ("subprocess.py", "communicate")):
                pid = self._objects.attribute(call.variables.get("self", 0), "pid")
                return self._objects.number(pid) or 0
        return 0

    def name(self, calls: list[Call], future: int) -> str:
        """Returns what a task awaits as its source would spell it, such as "Queue.get"."""
        objects = self._objects
        for call in reversed(in_asyncio(calls)):
            function = _HELPERS.get(call.frame.function, call.frame.function)
            owner = objects.kind(call.variables.get("self", 0))
            if function == "to_thread" or (function == "wait_for" and call is not calls[0]):
                continue  # what it awaits in turn says more
            if function == "__aexit__":
                return owner
            if not function.startswith("_"):
                is_method = owner and function != "as_completed"
                return f"{owner}.{function}" if is_method else function
        if not future:
            return ""
        if calls and calls[0].frame.function == "__aexit__" and self._named_in(calls):
            return "TaskGroup"
        if self._futures.is_task(future):
            return "task"
        if objects.kind(future) == "_GatheringFuture":
            return "gather"
        names = map(self._name_of, self._futures.callbacks(future))
        return next((_NAMES[name] for name in names if name in _NAMES), "future")

    def _name_of(self, function: int) -> str:
        objects = self._objects
        code = objects.code_of(function)
        if code not in self._function_names:
            self._function_names[code] = objects.text(objects.attribute(code, "co_name"))
        return self._function_names[code]
