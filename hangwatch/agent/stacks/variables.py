"""Works out which objects the names in a thread's source stand for. No value is kept."""

import ast
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hangwatch.agent.stacks import pyspy
from hangwatch.agent.stacks.tools import NoStack
from hangwatch.agent.system import proc
from hangwatch.agent.system.objects import VERSIONS, Objects
from hangwatch.agent.system.runtime import Runtime
from hangwatch.model.stack import Frame

# In the path of its library or of its program. A build without the GIL has a "t" there.
_VERSION = re.compile(r"/(?:lib|lib64|bin)/python3\.(\d+)/")
_MOST_MEANINGS = 256


class Call(NamedTuple):
    """A frame with its variables."""

    frame: Frame
    variables: dict[str, int]
    module: int = 0  # the dictionary of its globals, if that is known


class LiveThread(NamedTuple):
    """A thread, or one of asyncio's tasks."""

    pid: int
    tid: int
    ident: int
    calls: list[Call]  # innermost first, and without those that a forked child has from its parent
    task: int = 0  # the task itself
    future: int = 0  # on which the task waits
    # Those behind that one, as behind a `gather`, that are not tasks and have no result yet.
    awaited: tuple[int, ...] = ()

    def calls_of(self, file: str, *functions: str) -> Iterator[Call]:
        for call in self.calls:
            if call.frame.function in functions and call.frame.file.endswith(file):
                yield call


class Interpreter:
    """One process's threads and objects."""

    def __init__(self, pid: int, deadline: float) -> None:
        """Raises NoStack or OSError if they cannot be read."""
        found = pyspy.variables(pid, deadline)
        files = " ".join(frame.file for thread, _, _ in found for frame in thread.frames)
        if "/python3." not in files:  # it runs nothing but the user's own code
            files = proc.link(f"/proc/{pid}/exe") + "/"
        version = _VERSION.search(files)
        if version is None or int(version[1]) not in VERSIONS:
            raise NoStack("the layout of its objects is not known")
        self.objects = Objects(pid, int(version[1]))
        self.runtime = Runtime(pid, self.objects)
        self._functions: dict[int, list[int]] = {}
        self.threads = []
        for thread, ident, variables in found:
            count = len(own_frames(thread.frames))
            calls = [
                Call(frame, {name: self.objects.content(obj) for name, obj in named.items()})
                for frame, named in zip(thread.frames[:count], variables, strict=False)
            ]
            self.threads.append(LiveThread(pid, thread.tid, ident, calls))

    def scope(self, thread: LiveThread, call: Call) -> "Scope":
        if call.module:
            return Scope(self.objects, {**self.objects.by_name(call.module), **call.variables})
        names = {**self._globals_of(call.frame.file), **self._cells(thread, call), **call.variables}
        return Scope(self.objects, names)

    def _globals_of(self, file: str) -> dict[str, int]:
        objects = self.objects
        parts = file.removesuffix(".py").removesuffix("/__init__").split("/")
        names = [".".join(parts[at:]) for at in range(len(parts))]
        for name in ("__main__", *names):
            found = objects.by_name(
                objects.attribute(self.runtime.modules.get(name, 0), "__dict__")
            )
            path = objects.text(found.get("__file__", 0))
            if found and os.path.basename(path) == os.path.basename(file):
                return found
        return {}

    def _cells(self, thread: LiveThread, call: Call) -> dict[str, int]:
        """Returns the variables that a frame shares with other functions, which py-spy leaves out.

        They are in the closure of its own function, which a caller has in hand, and of those that
        it has made.
        """
        objects = self.objects
        found: dict[str, int] = {}
        for holder in reversed(thread.calls[thread.calls.index(call) :]):
            for function in self._functions_in(holder):
                code = objects.code_of(function)
                file = objects.text(objects.attribute(code, "co_filename"))
                name = objects.text(objects.attribute(code, "co_name"))
                is_related = holder is call or name == call.frame.function
                if is_related and os.path.basename(file) == os.path.basename(call.frame.file):
                    found.update(objects.closure(function))
        return found

    def _functions_in(self, call: Call) -> list[int]:
        """Returns those in its variables, and those that a thread or task there is to run."""
        if id(call) not in self._functions:
            objects, held = self.objects, list(call.variables.values())
            held += [objects.attribute(obj, name) for obj in held for name in ("_target", "fn")]
            held += [inner for obj in held for inner in objects.closure(obj).values()]
            self._functions[id(call)] = list(filter(objects.code_of, held))
        return self._functions[id(call)]


def own_frames(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """Returns the frames up to the one that started the thread or process."""
    for at, frame in enumerate(frames):
        if frame.function == "_bootstrap" and "/multiprocessing/" in frame.file:
            return frames[: at + 1]
    return frames


def _dotted(node: ast.Attribute) -> str:
    return f"{getattr(node.value, 'id', '')}.{node.attr}"


class Scope(NamedTuple):
    objects: Objects
    names: Mapping[str, int]

    def meanings(self, node: ast.expr) -> list[int]:
        """Returns the objects that an expression such as `self.queues[index]` may stand for."""
        found = []
        if isinstance(node, ast.Name):
            found = [self.names.get(node.id, 0)]
        elif isinstance(node, ast.Attribute) and (dotted := _dotted(node)) in self.names:
            found = [self.names[dotted]]  # of a task that is gone, whose `self` may be gone too
        elif isinstance(node, ast.Attribute):
            found = [self.objects.attribute(obj, node.attr) for obj in self.meanings(node.value)]
        elif isinstance(node, ast.Subscript):
            key = self._key(node.slice)
            found = [item for obj in self.meanings(node.value) for item in self._items(obj, key)]
        return list(filter(None, found))[:_MOST_MEANINGS]

    def _key(self, node: ast.expr) -> object:
        if isinstance(node, ast.Constant):
            return node.value
        return next(map(self._as_key, self.meanings(node)), None)

    def _as_key(self, obj: int) -> object:
        return self.objects.text(obj) or self.objects.number(obj)

    def _items(self, container: int, key: object) -> list[int]:
        """Returns the item with that key, or all of them if the key is not known."""
        pairs = self.objects.entries(container)
        keyed = [(self._as_key(each), value) for each, value in pairs]
        keyed += enumerate(self.objects.items(container))
        return [value for each, value in keyed if key in (None, each)]
