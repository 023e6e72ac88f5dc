"""Adds asyncio's tasks to a process's threads, with the tasks and threads that each awaits."""

import time
from collections import Counter
from functools import cache
from itertools import takewhile

from msgspec.structs import replace

from hangwatch.agent.stacks import crowds, event_loops, workers
from hangwatch.agent.stacks.awaits import Awaits, in_asyncio
from hangwatch.agent.stacks.coroutines import Coroutines
from hangwatch.agent.stacks.event_loops import Loop
from hangwatch.agent.stacks.inspection import Inspection
from hangwatch.agent.stacks.variables import Call, Interpreter, LiveThread
from hangwatch.agent.system.futures import Futures
from hangwatch.model.stack import Completer, Task, Thread

_SHARE = 0.4  # of the time that is left; the other readers need the rest
_ALIKE, _MOST = 512, 2048  # how many tasks they are given to look at
_FOLLOWED = 8  # of those that one awaits; the rest take their turn


def read(inspection: Inspection, pid: int) -> None:
    has_loop = any(map(event_loops.may_run_one, inspection.threads_of(pid)))
    if has_loop and (own := inspection.interpreter(pid)):
        _Reading(inspection, pid, own).add_tasks()


def few_of(threads: list[Thread]) -> list[Thread]:
    """Leaves out the tasks that only repeat others, and that no reader has anything to say of."""
    if not any(thread.task for thread in threads):
        return threads
    looks = {(t.pid, t.tid): (t.pid, t.frames, t.task or t.tid, bool(t.requests)) for t in threads}
    targets = {(t.pid, t.tid): [(c.pid, c.tid) for c in t.completers or ()] for t in threads}
    wanted = [(t.pid, t.tid) for t in threads if not t.task or t.serves or t.requests]
    kept = crowds.chosen(looks, targets, wanted)
    found = []
    for thread in threads:
        if (thread.pid, thread.tid) in kept:
            left = thread.completers and tuple(
                each for each in thread.completers if (each.pid, each.tid) in kept
            )
            found.append(replace(thread, completers=left))
    return found


class _Reading:
    def __init__(self, inspection: Inspection, pid: int, own: Interpreter) -> None:
        self._inspection, self._pid, self._own = inspection, pid, own
        self._threads = inspection.threads_of(pid)
        self._futures, self._awaits = Futures(own.objects), Awaits(own)
        self._coroutines = Coroutines(own.objects)
        self._annotate = cache(inspection.sources.annotate)
        self._loops: dict[int, Loop] = {}  # this and the next two by address
        self._tasks: dict[int, LiveThread] = {}
        self._awaited: dict[int, list[int]] = {}  # the tasks that each awaits

    def _loop_at(self, address: int) -> Loop:
        if address not in self._loops:
            self._loops[address] = event_loops.loop_at(address, self._own, self._threads)
        return self._loops[address]

    def add_tasks(self) -> None:
        now = time.monotonic()
        due = now + _SHARE * (self._inspection.deadline - now)
        everyone = list(self._futures.all_tasks(self._own.runtime))
        mains = self._main_futures(everyone)
        first = [each for found in mains.values() for each in found[:_FOLLOWED]]
        if unread := self._read_tasks([*first, *self._in_turn(everyone, due)][::-1], due):
            self._inspection.gaps.append(f"time ran out with {unread:,} of asyncio's tasks unread")
        looks = {at: tuple(call.frame for call in live.calls) for at, live in self._tasks.items()}
        kept = crowds.chosen(looks, self._awaited, looks.keys() & first, _ALIKE, _MOST)
        self._tasks = {at: live for at, live in self._tasks.items() if at in kept}
        for live in self._tasks.values():
            self._inspection.check_time()
            self._inspection.add_task(self._thread_of(live), live)
        for thread in self._own.threads:  # a loop may have no task yet
            for call in thread.calls_of("/asyncio/base_events.py", "run_forever"):
                self._loop_at(call.variables.get("self", 0))
        self._inspection.loops[self._pid] = list(self._loops.values())
        for address, awaited in mains.items():
            tid = self._loops[address].tid
            if not self._loops[address].is_held_up:
                found = tuple(each for each in self._completers(awaited) if each.tid != tid)
                self._inspection.threads[self._pid, tid].completers = found or None

    def _main_futures(self, everyone: list[int]) -> dict[int, list[int]]:
        """Returns what each loop waits for that is run only until something is done."""
        by_loop: dict[int, list[int]] = {}
        for task in everyone:
            by_loop.setdefault(self._futures.loop(task), []).append(task)
        found = {}
        threads = {thread.tid: thread for thread in self._own.threads if thread.tid}
        for address, tasks in by_loop.items():
            thread = threads.get(self._loop_at(address).tid)
            if thread and (main := event_loops.main_future(self._own, thread, tasks)):
                found[address] = self._awaits.behind([main])
        return found

    def _in_turn(self, tasks: list[int], due: float) -> list[int]:
        """Puts one from each place before a second from any, in case the time runs out."""
        if len(tasks) < _MOST:
            return tasks
        halfway = (time.monotonic() + due) / 2
        counts, turns = Counter[tuple[int, int]](), {}
        for task in takewhile(lambda _: time.monotonic() < halfway, tasks):
            place = self._coroutines.outer_place(self._futures.coroutine(task))
            counts[place] += 1
            turns[task] = counts[place]
        return sorted(tasks, key=lambda task: turns.get(task, _ALIKE))

    def _read_tasks(self, stack: list[int], due: float) -> int:
        """Follows each wait before it takes the next task. Returns how many were left unread."""
        futures, seen, parts = self._futures, set(), set()
        while stack and time.monotonic() < due:
            task = stack.pop()
            if task in seen or not futures.is_task(task) or futures.is_done(task):
                continue
            seen.add(task)
            loop = self._loop_at(futures.loop(task))
            coroutine, future = futures.coroutine(task), futures.waiter(task)
            calls = self._coroutines.calls_of(coroutine)
            if not future and self._coroutines.is_running(coroutine):
                # Its thread's stack stands for it.
                stays = loop.is_held_up or any(c.frame.routine in loop.stays_in for c in calls)
                self._loops[loop.address] = loop._replace(running=task, is_held_up=stays)
                continue
            awaited = self._awaits.of_task(calls, future)
            if inner := self._timed_part(calls, awaited):
                parts.add(awaited[0])
                calls, future = inner + calls, futures.waiter(awaited[0])
                awaited = self._awaits.of_task(calls, future)
            tasks = self._awaited[task] = list(filter(futures.is_task, awaited))
            others = tuple(set(awaited).difference(tasks))
            self._tasks[task] = LiveThread(self._pid, -task, 0, calls, task, future, others)
            stack += tasks[:_FOLLOWED]
        for part in parts.difference(*self._awaited.values()):
            self._tasks.pop(part, None)
        return len(set(stack) - seen)

    def _timed_part(self, calls: list[Call], awaited: list[int]) -> list[Call]:
        """Before Python 3.12, `wait_for` makes a task even of `queue.get()`. Returns its frames.

        On their own they would have no line of the user's.
        """
        futures = self._futures
        if len(awaited) != 1 or not any(
            c.frame.function == "wait_for" for c in in_asyncio(calls[:1])
        ):
            return []
        if not (futures.is_task(awaited[0]) and futures.waiter(awaited[0])):
            return []
        inner = self._coroutines.calls_of(futures.coroutine(awaited[0]))
        return [] if any(call.frame.is_users for call in inner) else inner

    def _thread_of(self, live: LiveThread) -> Thread:
        loop = self._loop_at(self._futures.loop(live.task))
        name = self._inspection.sources.secrets.redact(self._futures.name(live.task))
        frames = self._annotate(tuple(call.frame for call in live.calls))
        task = Task(loop.tid, self._awaits.name(live.calls, live.future))
        completers = self._completers([*self._awaited[live.task], *live.awaited])
        child = self._awaits.child_process(live.calls)
        if (child, child) in self._inspection.threads:
            completers = (Completer(child, child, exact=True),)
        if loop.is_held_up:
            completers = (Completer(self._pid, loop.tid, exact=True),)
        return Thread(self._pid, name, frames, live.tid, completers=completers or None, task=task)

    def _completers(self, awaited: list[int]) -> tuple[Completer, ...]:
        found, in_threads = [], []
        running = {loop.running: loop.tid for loop in self._loops.values()}
        for future in awaited:
            if future in self._tasks:
                found.append(Completer(self._pid, -future, exact=True))
            elif future in running:
                found.append(Completer(self._pid, running[future], exact=True))
            elif self._own.objects.attribute(future, "_condition"):
                in_threads.append(future)
        if awaited and not found:
            found += workers.of_anyio(self._own, awaited)
        if in_threads:
            found += workers.of_futures(self._own, in_threads, self._inspection.interpreter)
        threads = self._inspection.threads
        known = (each for each in found if each.tid < 0 or (each.pid, each.tid) in threads)
        return tuple(dict.fromkeys(known))
