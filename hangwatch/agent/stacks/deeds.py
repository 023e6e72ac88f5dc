"""Works out from a thread's or task's source what it holds, and what it has yet to do to what."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cache

from hangwatch.agent.stacks import outlook, waits
from hangwatch.agent.stacks.inspection import Inspection
from hangwatch.agent.stacks.variables import Interpreter, LiveThread, Scope
from hangwatch.agent.system import mappings
from hangwatch.agent.system.objects import Objects
from hangwatch.probe.code import is_library

Identity = tuple[object, ...]  # of an object, which two processes may share
Methods = tuple[str, ...]

_PLUMBING = re.compile(
    r"/python3[^/]*/(threading\.py|queue\.py|concurrent/|multiprocessing/|asyncio/)"
)
_CALLS_FOLLOWED = 2  # how deep, from a function on the stack into those that it has yet to call
_MOST_CONTENTS = 4096


class Deeds:
    def __init__(self, inspection: Inspection) -> None:
        self._source_of, self._check_time = inspection.source_of, inspection.check_time
        # Thousands of tasks stand on the same few lines.
        self.outlook, self._may_use = cache(self._read_outlook), cache(self._read_may_use)
        self._body, self._contents = cache(self._read_body), cache(_contents)

    def _read_outlook(self, file: str, line: int) -> outlook.Outlook:
        self._check_time()
        return outlook.outlook_at(outlook.parsed(self._source_of(file)), line)

    def _read_may_use(self, file: str, words: Methods) -> bool:
        if _PLUMBING.search(file):
            return False
        pattern = "|".join(rf"\b{word}\b" for word in words).encode()
        return not is_library(file) or bool(re.search(pattern, self._source_of(file)))

    def _own_code(
        self, interpreter: Interpreter, thread: LiveThread, words: Methods
    ) -> Iterator[tuple[Scope, outlook.Outlook, int]]:
        """Yields each frame of the user's, and each of a library's whose file has such a word.

        With it comes how far its calls are to be followed.
        """
        self._check_time()
        for call in thread.calls:
            file = call.frame.file
            if self._may_use(file, words):
                depth = 0 if thread.tid < 0 and is_library(file) else _CALLS_FOLLOWED
                yield interpreter.scope(thread, call), self.outlook(file, call.frame.line), depth

    def held(self, interpreter: Interpreter, thread: LiveThread) -> list[int]:
        frames = self._own_code(interpreter, thread, ("with", "acquire"))
        return [obj for scope, view, _ in frames for n in view.held for obj in scope.meanings(n)]

    def receivers(
        self, interpreter: Interpreter, thread: LiveThread, methods: Methods
    ) -> list[int]:
        """Returns the objects on which it has yet to call one of these methods."""
        found: list[int] = []
        for scope, view, depth in self._own_code(interpreter, thread, methods):
            for inner, nodes in self._ahead(scope, view.ahead, depth):
                # One that will acquire a lock before it releases it does not have it now.
                takes = {ast.unparse(node.value) for node in _attributes(nodes, ("acquire",))}
                for node in _attributes(nodes, methods):
                    if node.attr != "release" or ast.unparse(node.value) not in takes:
                        found += inner.meanings(node.value)
        return found

    def in_store(self, interpreter: Interpreter, thread: LiveThread, methods: Methods) -> set[int]:
        """Returns what is in the queues, lists and dictionaries of one that takes requests in turn.

        It calls such a method on whatever it takes next, so no name stands for the receiver yet.
        """
        found: set[int] = set()
        for scope, view, depth in self._own_code(interpreter, thread, methods):
            parts = list(self._ahead(scope, view.ahead, depth))
            if any(_has_varying_receiver(nodes, methods) for _, nodes in parts):
                for inner, nodes in parts:
                    names = (n for n in nodes if isinstance(n, ast.Name | ast.Attribute))
                    for obj in {obj for name in names for obj in inner.meanings(name)}:
                        found |= self._contents(inner.objects, obj)
        return found

    def has_unknown_receiver(
        self, interpreter: Interpreter, thread: LiveThread, methods: Methods
    ) -> bool:
        """Tells whether the user's code in it is to call one of them on who knows what."""
        for call in thread.calls:
            if not is_library(call.frame.file):
                scope = interpreter.scope(thread, call)
                nodes = _attributes(self.outlook(call.frame.file, call.frame.line).ahead, methods)
                if any(not scope.meanings(node.value) for node in nodes):
                    return True
        return False

    def _ahead(
        self, scope: Scope, nodes: list[ast.AST], depth: int
    ) -> Iterator[tuple[Scope, list[ast.AST]]]:
        """Yields these nodes, and those of the user's functions that they call."""
        self._check_time()
        yield scope, nodes
        for call in nodes:
            if depth and isinstance(call, ast.Call):
                for inner, body in self._callees(scope, call):
                    yield from self._ahead(inner, body, depth - 1)

    def _read_body(self, file: str, name: str) -> tuple[list[str], list[ast.AST]] | None:
        """Returns the parameters and nodes of a function of the user's."""
        if is_library(file):
            return None
        found = outlook.functions_named(outlook.parsed(self._source_of(file)), name)
        if len(found) != 1:  # which class's it is cannot be told
            return None
        parameters = [each.arg for each in (*found[0].args.posonlyargs, *found[0].args.args)]
        return parameters, list(outlook.body_of(found[0]))

    def _callees(self, scope: Scope, call: ast.Call) -> Iterator[tuple[Scope, list[ast.AST]]]:
        """Yields the user's function that is called, with its parameters bound."""
        objects, arguments = scope.objects, list(call.args)
        for function in scope.meanings(call.func)[:1]:
            names = objects.by_name(objects.attribute(function, "__globals__"))
            name = getattr(call.func, "attr", getattr(call.func, "id", ""))
            found = names and self._body(objects.text(names.get("__file__", 0)), name)
            if not found:
                continue
            parameters, body = found
            if isinstance(call.func, ast.Attribute) and parameters[:1] in (["self"], ["cls"]):
                arguments.insert(0, call.func.value)
            given = dict(zip(parameters, arguments, strict=False))
            given.update((each.arg, each.value) for each in call.keywords if each.arg)
            bound = dict.fromkeys(parameters, 0)
            bound.update((key, next(iter(scope.meanings(node)), 0)) for key, node in given.items())
            yield Scope(objects, {**names, **objects.closure(function), **bound}), body


def _attributes(nodes: list[ast.AST], names: Methods) -> list[ast.Attribute]:
    return [node for node in nodes if isinstance(node, ast.Attribute) and node.attr in names]


def _has_varying_receiver(nodes: list[ast.AST], methods: Methods) -> bool:
    # An event's `set` takes no argument, but a gauge's does.
    with_arguments = {node.func for node in nodes if isinstance(node, ast.Call) and node.args}
    ending = (n for n in _attributes(nodes, methods) if n.attr != "set" or n not in with_arguments)
    receivers = [part for node in ending for part in ast.walk(node.value)]
    names = (node for node in nodes if isinstance(node, ast.Name))
    assigned = {name.id for name in names if receivers and isinstance(name.ctx, ast.Store)}
    return any(isinstance(n, ast.Call) or getattr(n, "id", "") in assigned for n in receivers)


def _contents(objects: Objects, container: int) -> set[int]:
    """Returns the futures and events among its items, or in them, as in `(prompt, future)`."""

    def items(obj: int) -> list[int]:
        return objects.items(obj) or [value for _, value in objects.entries(obj)]

    if objects.is_a(container, "Queue"):
        container = objects.attribute(container, "_queue") or objects.attribute(container, "queue")
    found = set(items(container)[:_MOST_CONTENTS])
    for item in list(found):
        found.update(items(item)[:16] or objects.own_attributes(item).values())
    return {obj for obj in found if objects.is_a(obj, "Future", "Event", "Condition")}


def identities(interpreter: Interpreter, pid: int, found: Iterable[int]) -> set[Identity]:
    objects = interpreter.objects
    known: set[Identity] = set()
    for obj in filter(None, found):
        core = waits.innermost(interpreter, obj)
        if (address := objects.semaphore(core)) and (memory := mappings.at(pid, address)):
            known.add(("shared", memory.file))
        else:
            known.add((pid, core))
    return known
