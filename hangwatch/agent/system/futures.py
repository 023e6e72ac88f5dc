"""Reads asyncio's futures and tasks from memory. See Modules/_asynciomodule.c in Python's source.

Their fields are not members, so `Objects.attribute` finds only those of the classes in Python.
"""

from collections.abc import Iterator

from hangwatch.agent.system.objects import Objects
from hangwatch.agent.system.runtime import Runtime

_FUTURE, _TASK = "_asyncio.Future", "_asyncio.Task"
_LOOP, _FIRST_CALLBACK, _CALLBACKS, _EXCEPTION, _TRACEBACK = 16, 24, 40, 48, 56
_WEAK_LIST = 208  # in a type
_THREAD_STATE_WORDS = 160  # the list of its tasks is among these
_MOST_TASKS = 1 << 17
_MOST_WORDS = 8 * _MOST_TASKS  # of a set, whose slots have two each and are mostly empty


class Futures:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._sizes: dict[int, tuple[int, int]] = {}

    def all_tasks(self, runtime: Runtime) -> Iterator[int]:
        """Yields the tasks of all loops. Since Python 3.14, those that have ended are left out."""
        objects = self._objects
        module = runtime.modules.get("asyncio.tasks", 0)
        for name in ("_all_tasks", "_scheduled_tasks"):
            for reference in objects.items(objects.attribute(module, name, "data"), _MOST_WORDS):
                yield objects.word(reference + 16)
        if objects.version >= 14:
            size = objects.word(objects.attribute(module, "_CTask") + 32)
            for state in runtime.thread_states():
                yield from self._listed_in(state, size - 16)

    def _listed_in(self, state: int, node_at: int) -> Iterator[int]:
        objects = self._objects
        for at, node in enumerate(objects.words(state, _THREAD_STATE_WORDS)):
            if node and objects.word(node + 8) == state + 8 * at:  # it points back at the head
                for _ in range(_MOST_TASKS):
                    if not self.is_task(node - node_at):
                        break
                    yield node - node_at
                    node = objects.word(node)

    def _is_in_c(self, future: int) -> bool:
        return _FUTURE in self._objects.class_names(future)

    def is_task(self, obj: int) -> bool:
        objects = self._objects
        names = objects.class_names(obj)
        return _TASK in names or ("Task" in names and bool(objects.attribute(obj, "_fut_waiter")))

    def _offsets(self, future: int) -> tuple[int, int]:
        """Returns those of its state, and of the fields that a task adds."""
        objects = self._objects
        cls = objects.word(future + 8)
        if cls not in self._sizes:
            size = objects.base_size(future, _FUTURE)
            if objects.version >= 13:
                self._sizes[cls] = size - 8, size + 8
            else:
                self._sizes[cls] = objects.word(cls + _WEAK_LIST) - 24, size
        return self._sizes[cls]

    def _field(self, future: int, name: str, offset: int) -> int:
        objects = self._objects
        if self._is_in_c(future):
            return objects.word(future + offset)
        found = objects.attribute(future, name)
        return found * (objects.kind(found) != "NoneType")

    def is_done(self, future: int) -> bool:
        """This and `callbacks` know the futures of `concurrent` too."""
        objects = self._objects
        if self._is_in_c(future):
            return objects.word(future + self._offsets(future)[0], 4) != 0
        return objects.text(objects.attribute(future, "_state")).startswith(("FINI", "CANCEL"))

    def callbacks(self, future: int) -> list[int]:
        objects = self._objects
        pairs = objects.items(self._field(future, "_callbacks", _CALLBACKS))
        found = [callback for pair in pairs for callback in objects.items(pair)[:1]]
        if self._is_in_c(future):
            return list(filter(None, [objects.word(future + _FIRST_CALLBACK), *found]))
        return found + objects.items(objects.attribute(future, "_done_callbacks"))

    def loop(self, future: int) -> int:
        return self._field(future, "_loop", _LOOP)

    def exception(self, future: int) -> int:
        return self._field(future, "_exception", _EXCEPTION)

    def traceback(self, future: int) -> int:
        """Returns its exception's, which grows each time that somebody awaits it."""
        objects = self._objects
        kept = self._field(future, "_exception_tb", _TRACEBACK)
        if objects.kind(kept) == "traceback":
            return kept
        return objects.word(self.exception(future) + 32 + 8 * (objects.version >= 11))

    def is_unseen(self, future: int) -> bool:
        """Tells whether it has an exception for which nobody has asked."""
        objects = self._objects
        if not self._is_in_c(future):
            return bool(objects.number(objects.attribute(future, "_Future__log_traceback")))
        flag_at = self._offsets(future)[0] + 4 + 2 * (objects.version >= 14)
        return bool(objects.word(future + flag_at, 1) & 1)

    def waiter(self, task: int) -> int:
        """Returns the future on which it waits, if it is neither running nor ready to."""
        return self._field(task, "_fut_waiter", self._offsets(task)[1])

    def coroutine(self, task: int) -> int:
        return self._field(task, "_coro", self._offsets(task)[1] + 8)

    def name(self, task: int) -> str:
        name = self._field(task, "_name", self._offsets(task)[1] + 16)
        return self._objects.text(name) or f"Task-{self._objects.number(name) or 0}"
