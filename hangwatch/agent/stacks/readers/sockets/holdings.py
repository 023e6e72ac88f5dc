"""Finds the sockets that a frame has in hand, by a short walk from its variables."""

import ast
from collections.abc import Iterable, Iterator

from hangwatch.agent.stacks import outlook
from hangwatch.agent.stacks.inspection import Inspection
from hangwatch.agent.stacks.variables import Call, Interpreter, LiveThread, Scope
from hangwatch.agent.system.objects import Objects

_DEEPEST = 4
_MOST_STEPS = 400  # objects whose references one walk follows
_MOST_OBJECTS = 40_000  # the same, in all the walks of a process
# A server's own table of connections is in nobody's hand. It is large, a set, or not keyed by name.
_LONGEST_LIST, _LARGEST_DICT = 8, 16
_PYTHONS_DESCRIPTOR = 16  # in a `socket`
_UV_HANDLE, _UV_DESCRIPTOR = 24, 184  # in uvloop's `UVHandle`, and in libuv's `uv_stream_t`
_GRPC_CALLS = (".Call", ".RPCState")

# What an object is to a walk, by the name of its class or of any base.
_SORTS = {
    **dict.fromkeys(("socket", "_ConnectionBase", "_SelectorTransport", "UVStream"), "descriptor"),
    **dict.fromkeys(("list", "tuple"), "list"),
    "dict": "dict",
    "function": "function",
    # These lead to everything, or to nothing.
    **dict.fromkeys(
        """type module builtin_function_or_method code frame traceback coroutine generator
        Task Future AbstractEventLoop Loop BaseSelector Thread Context Logger Module Tensor ndarray
        set frozenset deque str bytes bytearray int float NoneType""".split(),  # noqa: SIM905
        "",
    ),
}


class Holdings:
    def __init__(self, inspection: Inspection, interpreter: Interpreter) -> None:
        self._inspection, self._interpreter = inspection, interpreter
        self.objects: Objects = interpreter.objects
        self._sorts: dict[int, str] = {}  # by class
        self._referents: dict[int, list[int]] = {}

    def sort_of(self, obj: int) -> str:
        cls = self.objects.word(obj + 8)
        if cls not in self._sorts:
            self._sorts[cls] = self._read_sort(obj)
        return self._sorts[cls]

    def _read_sort(self, obj: int) -> str:
        if not self.objects.is_object(obj):
            return ""
        names = self.objects.class_names(obj)
        if any(name.startswith("zmq.") and name.endswith(".Socket") for name in names):
            return "zmq"
        if any(name.startswith("grpc.") and name.endswith(_GRPC_CALLS) for name in names):
            return "call"
        sorts = (_SORTS.get(name.rpartition(".")[2]) for name in names)
        return next((sort for sort in sorts if sort is not None), "object")

    def descriptor(self, obj: int) -> int | None:
        """Returns that of a socket, a transport or one of multiprocessing's connections."""
        objects = self.objects
        if self.sort_of(obj) != "descriptor":
            return None
        if objects.is_a(obj, "UVStream"):
            handle = objects.word(obj + _UV_HANDLE)
            if objects.word(handle) != obj:  # it has been closed
                return None
            return objects.word(handle + _UV_DESCRIPTOR, 4)
        if objects.is_a(obj, "_ConnectionBase"):
            return objects.number(objects.attribute(obj, "_handle"))
        obj = objects.attribute(obj, "_sock") or obj
        if objects.is_a(obj, "socket"):
            return objects.word(obj + _PYTHONS_DESCRIPTOR, 4)
        return None

    def walk(self, roots: Iterable[int], deepest: int = _DEEPEST) -> Iterator[tuple[int, int]]:
        """Yields each object that may stand for a connection, with its distance; nearest first."""
        distances: dict[int, int] = {}
        queue: list[int] = []

        def arrive(found: Iterable[int], distance: int) -> Iterator[tuple[int, int]]:
            for obj in found:
                if obj not in distances:
                    distances[obj] = distance
                    sort = self.sort_of(obj)
                    if sort in ("descriptor", "zmq", "call"):
                        yield obj, distance
                    elif sort and distance < deepest and len(queue) < _MOST_STEPS:
                        queue.append(obj)

        yield from arrive(roots, 0)
        for obj in queue:
            # Each layer of middleware wraps the function that sends the answer in another.
            step = self.sort_of(obj) != "function"
            yield from arrive(self._referents_of(obj), distances[obj] + step)

    def _referents_of(self, obj: int) -> list[int]:
        if obj not in self._referents and len(self._referents) < _MOST_OBJECTS:
            self._inspection.check_time()
            self._referents[obj] = self._read_referents(obj)
        return self._referents.get(obj, [])

    def _read_referents(self, obj: int) -> list[int]:
        objects, sort = self.objects, self.sort_of(obj)
        if sort == "function":
            return list(objects.closure(obj).values())
        size = objects.word(obj + 16)
        if sort == "list":
            return objects.items(obj) if size <= _LONGEST_LIST else []
        if sort == "dict":
            named = objects.by_name(obj) if size <= _LARGEST_DICT else {}
            return [value for name, value in named.items() if name]
        return objects.referents(obj)

    def in_use(self, thread: LiveThread) -> Iterator[int]:
        """Yields its variables from the outermost frame on, then the globals that it will use."""
        for call in reversed(thread.calls):
            yield from call.variables.values()
        for call in thread.calls:
            if call.frame.is_users:
                scope, view = self.view(thread, call)
                for node in view.ahead:
                    if isinstance(node, ast.Name):
                        yield from scope.meanings(node)

    def on_line(self, thread: LiveThread) -> list[int]:
        """Returns the objects whose methods its innermost line calls."""
        scope, view = self.view(thread, thread.calls[0])
        methods = [call.func for call in view.current if isinstance(call.func, ast.Attribute)]
        return [obj for method in methods for obj in scope.meanings(method.value)]

    def view(self, thread: LiveThread, call: Call) -> tuple[Scope, outlook.Outlook]:
        module = outlook.parsed(self._inspection.source_of(call.frame.file))
        return self._interpreter.scope(thread, call), outlook.outlook_at(module, call.frame.line)
