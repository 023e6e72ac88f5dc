"""Names the threads and tasks that can end a wait for a future, thread, event, queue or lock.

py-spy gives the address of each variable, and the process's memory shows what refers to what. One
is named only if it has the very object, and its source says that it will set, fill or release it.
Nothing runs in the job, and only thread ids and the exceptions of dead tasks come out.
"""

from collections import Counter, deque
from collections.abc import Iterable
from functools import cache
from typing import Literal

from msgspec.structs import replace

from hangwatch.agent.stacks import polled_locks, waits, workers
from hangwatch.agent.stacks.awaits import Awaits, in_asyncio
from hangwatch.agent.stacks.dead_tasks import DeadTask, dead_tasks
from hangwatch.agent.stacks.deeds import Deeds, Identity, Methods, identities
from hangwatch.agent.stacks.inspection import Inspection
from hangwatch.agent.stacks.variables import Interpreter, LiveThread, Scope, own_frames
from hangwatch.agent.stacks.waits import ObjectWait
from hangwatch.agent.system import holders
from hangwatch.model.stack import Completer, Dump, Frame, Task, Thread

# The methods by which each kind of wait is ended.
_ENDED_BY = {
    "futures": ("set_result", "set_exception"),
    "signal": ("set", "notify", "notify_all", "notifyAll"),
    "lock": ("release",),
    "item": ("put", "put_nowait"),
    "room": ("get", "get_nowait"),
    "tasks": ("task_done",),
}
_MOST_ALIKE = 8  # of the tasks that stand on the same line, and could all end one wait
_LONGEST_ERROR = 300

Tie = Literal["holds", "will end", "was given", "has in store"]  # of a thread to an object


def add_completers(dump: Dump, inspection: Inspection) -> None:
    """Adds the completers, and the locks that are polled, to the inspection's threads.

    A library's own threads always wait for something, so they are looked at only once a wait leads
    to them. A rank that only sits in a collective therefore costs nothing. Each wait is followed
    to its end before the next, in case the time runs out.
    """
    threads = inspection.threads
    queue = deque(key for key, thread in threads.items() if _matters(thread, dump))
    search, seen = _Search(inspection), set()
    while queue:
        key = queue.popleft()
        if key in seen or key not in threads:
            continue
        seen.add(key)
        thread = threads[key]
        if thread.completers is None and not thread.requests:
            thread.blocker = search.with_polled_lock(thread).blocker
            thread.completers = search.completers(thread)
        following = [(each.pid, each.tid) for each in thread.completers or ()]
        if thread.blocker and thread.completers is None:
            ends = holders.named_in(thread.blocker)
            following = [other for other in threads if other[0] in ends and other[0] != key[0]]
        queue.extendleft(reversed(following))


def _matters(thread: Thread, dump: Dump) -> bool:
    is_users = any(frame.is_users for frame in own_frames(thread.frames))
    first = dump.threads[0]
    return is_users or bool(thread.serves) or (thread.pid, thread.tid) == (first.pid, first.tid)


class _Search:
    def __init__(self, inspection: Inspection) -> None:
        self._inspection, self._deeds = inspection, Deeds(inspection)
        self._threads, self._source_of = inspection.threads, inspection.source_of
        self._interpreter, self._check_time = inspection.interpreter, inspection.check_time
        self._waits: dict[tuple[int, int], ObjectWait | None] = {}
        self._tied, self._dead = cache(self._find_tied), cache(self._find_dead)
        self._remains: dict[tuple[int, Methods], tuple[set[Identity], set[Identity], bool]] = {}

    def _wait_of(self, interpreter: Interpreter, thread: LiveThread) -> ObjectWait | None:
        key = thread.pid, thread.tid
        if thread.task and key not in self._waits:
            self._waits[key] = waits.wait_of_task(thread)
        if key not in self._waits:
            wait = waits.wait_in_library(interpreter, thread)
            seen = self._threads.get(key)
            if wait is None and thread.calls and seen and waits.may_wait(seen):
                frame = thread.calls[0].frame
                view = self._deeds.outlook(frame.file, frame.line)
                wait = waits.wait_in_c(interpreter, thread, view)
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
        own = (seen.task or waits.may_wait(seen)) and self._interpreter(seen.pid)
        thread = self._inspection.live(seen) if own else None
        if not own or thread is None:
            return None
        wait = self._wait_of(own, thread)
        if wait is None:
            return self._of_poller(own, thread, seen)
        if all(frame.function != wait.call.frame.function for frame in seen.frames):
            return None  # it has moved on since its stack was taken
        found = list(self._workers(own, thread, wait))
        if not found and wait.kind in _ENDED_BY:
            found = self._users(own, thread, wait)
            found += self._dead_users(own, thread, wait, has_others=bool(found))
        known = [each for each in dict.fromkeys(found) if (each.pid, each.tid) in self._threads]
        return tuple(sorted(known, key=self._unlikeliness))

    def _of_poller(
        self, own: Interpreter, thread: LiveThread, seen: Thread
    ) -> tuple[Completer, ...] | None:
        """A task that sleeps in a loop may be waiting for what a dead one was to change."""
        callers = thread.calls[len(in_asyncio(thread.calls)) :]
        if not (seen.task and seen.task.awaits == "sleep" and callers and self._dead(seen.pid)):
            return None
        view = self._deeds.outlook(callers[0].frame.file, callers[0].frame.line)
        wait = waits.wait_by_polling(own.scope(thread, callers[0]), callers[0], view)
        return tuple(self._dead_users(own, thread, wait, has_others=False) if wait else ()) or None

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
            return self._of_futures(own, thread, wait)
        if wait.kind == "executor":
            return workers.of_manager(own, thread, self._interpreter)
        if wait.kind == "pool":
            return workers.of_pool(own, wait, self._interpreter)
        if wait.kind == "process":
            pid = objects.number(objects.attribute(wait.on[0], "_popen", "pid")) or 0
            return [Completer(pid, pid, exact=True)]
        if wait.kind == "lock" and not thread.task:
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

    def _of_futures(
        self, own: Interpreter, waiter: LiveThread, wait: ObjectWait
    ) -> list[Completer]:
        if waiter.task:
            return []  # the reader of tasks has looked
        found = list(workers.of_futures(own, wait.on, self._interpreter))
        loops = self._inspection.loops.get(waiter.pid)
        if found or not loops:
            return found
        for future in Awaits(own).behind(wait.on):
            if (waiter.pid, -future) in self._threads:
                found.append(Completer(waiter.pid, -future, exact=True))
            for loop in loops:
                if loop.has_in_hand(own.objects, future):
                    found.append(Completer(waiter.pid, loop.tid, exact=True))
        return found

    def _users(self, own: Interpreter, waiter: LiveThread, wait: ObjectWait) -> list[Completer]:
        """Returns those that hold the lock or, failing that, will call what ends the wait."""
        wanted = identities(own, waiter.pid, wait.on)
        pids = [waiter.pid]
        if any(identity[0] == "shared" for identity in wanted):
            pids = list(dict.fromkeys(pid for pid, _ in self._threads))
        methods = _methods(own, wait)
        ties: list[Tie] = ["will end"]
        if wait.kind == "lock":
            ties.insert(0, "holds")
        elif wait.kind in ("futures", "signal"):
            ties.append("has in store")
        if wait.kind == "futures" and waiter.task:
            ties.insert(1, "was given")
        for tie in ties:
            tied = [self._tied(pid, tie, methods) for pid in pids]
            threads = (each for table in tied for key in wanted for each in table.get(key, ()))
            found = [t for t in threads if self._can_end(t, tie, waiter, wait, wanted)]
            if found:
                return [Completer(each.pid, each.tid) for each in found]
        return []

    def _can_end(
        self,
        thread: LiveThread,
        tie: Tie,
        waiter: LiveThread,
        wait: ObjectWait,
        wanted: set[Identity],
    ) -> bool:
        if thread is waiter and tie != "holds":
            return False
        interpreter = self._interpreter(thread.pid)
        other = interpreter and self._wait_of(interpreter, thread)
        if not (interpreter and other and wanted & identities(interpreter, thread.pid, other.on)):
            return True
        if tie == "holds" and (thread is waiter or thread.task):
            return other.kind != "signal"
        # One that waits on a condition has let go of its lock.
        return other.kind != wait.kind and not (tie == "holds" and other.kind == "signal")

    def _find_tied(self, pid: int, tie: Tie, methods: Methods) -> dict[Identity, list[LiveThread]]:
        """Returns a process's threads and tasks by each object to which they have that tie."""
        own = self._interpreter(pid)
        if own is None:
            return {}
        found: dict[Identity, list[LiveThread]] = {}
        alike = Counter[tuple[Identity, tuple[Frame, ...]]]()
        for thread in (*own.threads, *self._inspection.tasks.get(pid, ())):
            objects: Iterable[int]
            if tie == "holds":
                objects = self._deeds.held(own, thread)
            elif tie == "will end":
                objects = self._deeds.receivers(own, thread, methods)
            elif tie == "was given":
                objects = self._given_to(own, thread)
            else:
                objects = self._deeds.in_store(own, thread, methods)
            for key in identities(own, pid, objects):
                place = key, tuple(call.frame for call in thread.calls)
                alike[place] += 1
                if not thread.task or alike[place] <= _MOST_ALIKE:
                    found.setdefault(key, []).append(thread)
        return found

    def _given_to(self, own: Interpreter, thread: LiveThread) -> list[int]:
        """A thread with no loop has a use for one of asyncio's futures only if it is to end it."""
        loops = self._inspection.loops.get(thread.pid, ())
        if thread.task or any(loop.tid == thread.tid for loop in loops):
            return []
        found = (obj for call in thread.calls for obj in call.variables.values())
        return [obj for obj in found if "_asyncio.Future" in own.objects.class_names(obj)]

    def _find_dead(self, pid: int) -> list[DeadTask]:
        own = pid in self._inspection.loops and self._interpreter(pid)
        if not own:
            return []
        return dead_tasks(own, pid, [*own.threads, *self._inspection.tasks.get(pid, ())])

    def _dead_users(
        self, own: Interpreter, waiter: LiveThread, wait: ObjectWait, has_others: bool
    ) -> list[Completer]:
        """Returns the dead tasks that were to end the wait or, if nobody else can, may have been.

        One whose exception was seen has most likely been replaced, if anybody can end it.
        """
        wanted, methods = identities(own, waiter.pid, wait.on), _methods(own, wait)
        sure, possible = [], []
        for dead in self._dead(waiter.pid):
            ends, has, may_end = self._remains_of(own, dead.live, methods)
            # `with` and `finally` will have let go of a lock.
            if wanted & ends and wait.kind != "lock" and (dead.is_unseen or not has_others):
                sure.append(dead)
            elif wanted & ends or (wait.kind != "lock" and (wanted & has or may_end)):
                possible += [dead] * (dead.is_unseen and not has_others)
        chosen = (sure or possible)[:_MOST_ALIKE]
        return [Completer(*self._add_dead(dead), is_guess=not sure) for dead in chosen]

    def _remains_of(
        self, own: Interpreter, dead: LiveThread, methods: Methods
    ) -> tuple[set[Identity], set[Identity], bool]:
        """Returns what it was to call these methods on, what it had, and if that may not be all."""
        if (dead.tid, methods) not in self._remains:
            deeds, ends, may_end = self._deeds, [], False
            if methods:
                ends = deeds.receivers(own, dead, methods)
                # Any dictionary has a `get`.
                may_end = "get" not in methods and deeds.has_unknown_receiver(own, dead, methods)
            if "set_result" in methods or "set" in methods:
                ends += deeds.in_store(own, dead, methods)
            has = [obj for call in dead.calls for obj in call.variables.values()]
            found = identities(own, dead.pid, ends), identities(own, dead.pid, has), may_end
            self._remains[dead.tid, methods] = found
        return self._remains[dead.tid, methods]

    def _add_dead(self, dead: DeadTask) -> tuple[int, int]:
        sources, key = self._inspection.sources, (dead.live.pid, dead.live.tid)
        if key not in self._threads:
            frames = sources.annotate(call.frame for call in dead.live.calls)
            error = " ".join(sources.secrets.redact(dead.error).split())
            task = Task(error=error[:_LONGEST_ERROR])
            name = sources.secrets.redact(dead.name)
            self._threads[key] = Thread(key[0], name, frames, key[1], completers=(), task=task)
        return key


def _methods(own: Interpreter, wait: ObjectWait) -> Methods:
    if any(own.objects.is_a(obj, "Barrier") for obj in wait.on):
        return ("wait",)
    return _ENDED_BY.get(wait.kind, ())
