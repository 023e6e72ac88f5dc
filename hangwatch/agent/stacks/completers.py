"""Names the threads that can end another's wait for a future, thread, event, queue or lock.

py-spy gives the address of each variable, and the process's memory shows what refers to what. A
thread is named only if it has the very object, and its source says that it will set, fill or
release it. Nothing runs in the job, and only thread ids come out.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cache

from msgspec.structs import replace

from hangwatch.agent.stacks import outlook, polled_locks, waits, workers
from hangwatch.agent.stacks.inspection import Inspection
from hangwatch.agent.stacks.variables import Interpreter, LiveThread, Scope, own_frames
from hangwatch.agent.stacks.waits import ObjectWait
from hangwatch.agent.system import holders, mappings
from hangwatch.model.stack import Completer, Dump, Frame, Thread
from hangwatch.probe.code import is_library

# The methods by which each kind of wait is ended.
_ENDED_BY = {
    "futures": ("set_result", "set_exception"),
    "signal": ("set", "notify", "notify_all", "notifyAll"),
    "lock": ("release",),
    "item": ("put", "put_nowait"),
    "room": ("get", "get_nowait"),
    "tasks": ("task_done",),
}
_PLUMBING = re.compile(r"/python3[^/]*/(threading\.py|queue\.py|concurrent/|multiprocessing/)")
_CALLS_FOLLOWED = 2  # how deep, from a function on the stack into those that it has yet to call

Identity = tuple[object, ...]  # of an object, which two processes may share


def add_completers(dump: Dump, inspection: Inspection) -> None:
    """Adds the completers, and the locks that are polled, to the inspection's threads.

    A library's own threads always wait for something, so they are looked at only once a wait leads
    to them. A rank that only sits in a collective therefore costs nothing.
    """
    threads = inspection.threads
    queue = [key for key, thread in threads.items() if _matters(thread, dump)]
    search = _Search(inspection)
    for key in queue:
        thread = threads[key]
        if thread.completers is None and not (thread.requests or thread.task):
            thread.blocker = search.with_polled_lock(thread).blocker
            thread.completers = search.completers(thread)
        following = [(each.pid, each.tid) for each in thread.completers or ()]
        if thread.blocker and thread.completers is None:
            ends = holders.named_in(thread.blocker)
            following = [other for other in threads if other[0] in ends and other[0] != key[0]]
        queue += [other for other in following if other in threads and other not in queue]


def _matters(thread: Thread, dump: Dump) -> bool:
    is_users = any(frame.is_users for frame in own_frames(thread.frames))
    first = dump.threads[0]
    return is_users or bool(thread.serves) or (thread.pid, thread.tid) == (first.pid, first.tid)


class _Search:
    def __init__(self, inspection: Inspection) -> None:
        self._threads, self._source_of = inspection.threads, inspection.source_of
        self._interpreter, self._check_time = inspection.interpreter, inspection.check_time
        self._waits: dict[tuple[int, int], ObjectWait | None] = {}
        self._deeds: dict[tuple[int, int, tuple[str, ...]], set[Identity]] = {}
        self._outlook = cache(self._read_outlook)

    def _read_outlook(self, file: str, line: int) -> outlook.Outlook:
        self._check_time()
        return outlook.outlook_at(outlook.parsed(self._source_of(file)), line)

    def _wait_of(self, interpreter: Interpreter, thread: LiveThread) -> ObjectWait | None:
        key = thread.pid, thread.tid
        if key not in self._waits:
            wait = waits.wait_in_library(interpreter, thread)
            seen = self._threads.get(key)
            if wait is None and thread.calls and seen and waits.may_wait(seen):
                frame = thread.calls[0].frame
                wait = waits.wait_in_c(interpreter, thread, self._outlook(frame.file, frame.line))
            self._waits[key] = wait
        return self._waits[key]

    def with_polled_lock(self, seen: Thread) -> Thread:
        for frame in polled_locks.likely_frames(seen):
            self._check_time()
            loop = polled_locks.loop_that_tries(self._source_of(frame.file), frame.line)
            scope = loop and self._scope_of(seen, frame)
            lock = scope and polled_locks.polled_lock(seen.pid, scope, loop)
            if lock and polled_locks.falls_asleep(seen):
                return replace(seen, blocker=lock)
        return seen

    def _scope_of(self, seen: Thread, frame: Frame) -> Scope | None:
        if own := self._interpreter(seen.pid):
            for thread in own.threads:
                for call in thread.calls_of("", frame.function):
                    if thread.tid == seen.tid:
                        return own.scope(thread, call)
        return None

    def completers(self, seen: Thread) -> tuple[Completer, ...] | None:
        own = waits.may_wait(seen) and self._interpreter(seen.pid)
        if not own:
            return None
        thread = next((thread for thread in own.threads if thread.tid == seen.tid), None)
        wait = thread and self._wait_of(own, thread)
        if thread is None or wait is None:
            return None
        if all(frame.function != wait.call.frame.function for frame in seen.frames):
            return None  # it has moved on since its stack was taken
        found = list(self._workers(own, thread, wait))
        if not found and wait.kind in _ENDED_BY:
            found = self._users(own, thread, wait)
        known = [each for each in dict.fromkeys(found) if (each.pid, each.tid) in self._threads]
        return tuple(sorted(known, key=self._unlikeliness))

    def _unlikeliness(self, completer: Completer) -> tuple[bool, bool]:
        """One that waits for its next item, as an idle worker does, is the least likely."""
        wait = waits.library_wait(self._threads[completer.pid, completer.tid].frames)
        return not completer.exact, wait is not None and wait[1] == "item"

    def _workers(
        self, own: Interpreter, thread: LiveThread, wait: ObjectWait
    ) -> Iterable[Completer]:
        """Returns those that the library itself has tied to the wait."""
        objects = own.objects
        if wait.kind == "futures":
            return workers.of_futures(own, wait.on, self._interpreter)
        if wait.kind == "executor":
            return workers.of_manager(own, thread, self._interpreter)
        if wait.kind == "pool":
            return workers.of_pool(own, wait, self._interpreter)
        if wait.kind == "process":
            pid = objects.number(objects.attribute(wait.on[0], "_popen", "pid")) or 0
            return [Completer(pid, pid, exact=True)]
        if wait.kind == "lock":
            locks = [waits.innermost(own, obj) for obj in wait.on]
            owners = [objects.owner(lock) for lock in locks]
            return [Completer(each.pid, each.tid) for each in own.threads if each.ident in owners]
        if wait.kind not in ("thread", "threads"):
            return []
        found = []
        for other in own.threads:
            for start in other.calls_of("/threading.py", "_bootstrap_inner"):
                started = start.variables.get("self", 0)
                keeps_process = objects.number(objects.attribute(started, "_daemonic")) == 0
                if started in wait.on or (wait.kind == "threads" and keeps_process):
                    found.append(Completer(other.pid, other.tid, exact=True))
        return found

    def _users(self, own: Interpreter, waiter: LiveThread, wait: ObjectWait) -> list[Completer]:
        """Returns the threads that hold the lock or, failing that, will call what ends the wait."""
        wanted = _identities(own, waiter.pid, wait.on)
        pids = [waiter.pid]
        if any(identity[0] == "shared" for identity in wanted):
            pids = list(dict.fromkeys(pid for pid, _ in self._threads))
        methods = _ENDED_BY[wait.kind]
        if any(own.objects.is_a(obj, "Barrier") for obj in wait.on):
            methods = ("wait",)
        holding, willing = [], []
        for interpreter in filter(None, map(self._interpreter, pids)):
            for thread in interpreter.threads:
                other = self._wait_of(interpreter, thread)
                shares = other and wanted & _identities(interpreter, thread.pid, other.on)
                if other and shares and other.kind == wait.kind and thread is not waiter:
                    continue
                # A thread that waits on a condition has let go of its lock.
                is_released = other and shares and other.kind == "signal"
                found = Completer(thread.pid, thread.tid)
                may_hold = wait.kind == "lock" and not is_released
                if may_hold and wanted & self._held_by(interpreter, thread):
                    holding.append(found)
                if thread is not waiter and wanted & self._deeds_of(interpreter, thread, methods):
                    willing.append(found)
        return holding or willing

    def _own_code(
        self, interpreter: Interpreter, thread: LiveThread, words: tuple[str, ...]
    ) -> Iterator[tuple[Scope, outlook.Outlook]]:
        """Yields each frame of the user's, and each of a library's whose file has such a word."""
        pattern = re.compile("|".join(rf"\b{word}\b" for word in words).encode())
        for call in thread.calls:
            file = call.frame.file
            if _PLUMBING.search(file):
                continue
            if not is_library(file) or pattern.search(self._source_of(file)):
                yield interpreter.scope(thread, call), self._outlook(file, call.frame.line)

    def _held_by(self, interpreter: Interpreter, thread: LiveThread) -> set[Identity]:
        held = []
        for scope, view in self._own_code(interpreter, thread, ("with", "acquire")):
            held += [obj for node in view.held for obj in scope.meanings(node)]
        return _identities(interpreter, thread.pid, held)

    def _deeds_of(
        self, interpreter: Interpreter, thread: LiveThread, methods: tuple[str, ...]
    ) -> set[Identity]:
        """Returns the objects on which the thread has yet to call one of these methods."""
        key = thread.pid, thread.tid, methods
        if key not in self._deeds:
            found: list[int] = []
            for scope, view in self._own_code(interpreter, thread, methods):
                found += self._receivers(scope, view.ahead, methods, _CALLS_FOLLOWED)
            self._deeds[key] = _identities(interpreter, thread.pid, found)
        return self._deeds[key]

    def _receivers(
        self, scope: Scope, nodes: list[ast.AST], methods: tuple[str, ...], depth: int
    ) -> Iterator[int]:
        self._check_time()
        # One that will acquire a lock before it releases it does not have it now.
        takes = {ast.unparse(node.value) for node in _attributes(nodes, ("acquire",))}
        for node in _attributes(nodes, methods):
            if node.attr != "release" or ast.unparse(node.value) not in takes:
                yield from scope.meanings(node.value)
        for call in nodes:
            if depth and isinstance(call, ast.Call):
                for inner, function in self._callees(scope, call):
                    body = list(outlook.body_of(function))
                    yield from self._receivers(inner, body, methods, depth - 1)

    def _callees(self, scope: Scope, call: ast.Call) -> Iterator[tuple[Scope, outlook.Function]]:
        """Yields the user's function that is called, with its parameters bound."""
        objects, arguments = scope.objects, list(call.args)
        name = ast.unparse(call.func).rpartition(".")[2]
        for function in scope.meanings(call.func)[:1]:
            names = objects.by_name(objects.attribute(function, "__globals__"))
            file = objects.text(names.get("__file__", 0))
            if is_library(file):
                continue
            found = outlook.functions_named(outlook.parsed(self._source_of(file)), name)
            if len(found) != 1:  # which class's it is cannot be told
                continue
            parameters = [each.arg for each in (*found[0].args.posonlyargs, *found[0].args.args)]
            if isinstance(call.func, ast.Attribute) and parameters[:1] in (["self"], ["cls"]):
                arguments.insert(0, call.func.value)
            given = dict(zip(parameters, arguments, strict=False))
            given.update((each.arg, each.value) for each in call.keywords if each.arg)
            bound = dict.fromkeys(parameters, 0)
            bound.update((key, next(iter(scope.meanings(node)), 0)) for key, node in given.items())
            yield Scope(objects, {**names, **objects.closure(function), **bound}), found[0]


def _attributes(nodes: list[ast.AST], names: tuple[str, ...]) -> list[ast.Attribute]:
    return [node for node in nodes if isinstance(node, ast.Attribute) and node.attr in names]


def _identities(interpreter: Interpreter, pid: int, found: Iterable[int]) -> set[Identity]:
    objects = interpreter.objects
    identities: set[Identity] = set()
    for obj in filter(None, found):
        core = waits.innermost(interpreter, obj)
        if (address := objects.semaphore(core)) and (memory := mappings.at(pid, address)):
            identities.add(("shared", memory.file))
        else:
            identities.add((pid, core))
    return identities
