"""Finds the workers that run a task of an executor or a pool, or that it is queued behind."""

from collections.abc import Callable, Container, Iterable, Iterator
from functools import lru_cache

from hangwatch.agent.stacks.variables import Interpreter, LiveThread
from hangwatch.agent.stacks.waits import ObjectWait, library_wait
from hangwatch.agent.system.objects import Objects
from hangwatch.model.stack import Completer

Interpreters = Callable[[int], Interpreter | None]  # by pid

_THREADS, _PROCESSES = "/concurrent/futures/thread.py", "/concurrent/futures/process.py"


def of_futures(own: Interpreter, futures: list[int], others: Interpreters) -> Iterator[Completer]:
    yield from _in_threads(own, set(futures))
    objects = own.objects
    for thread in own.threads:
        if manager := _manager(own, thread):
            items, pids = manager
            numbers = {
                objects.number(number)
                for number, item in objects.entries(items)
                if objects.attribute(item, "future") in futures
            }
            if numbers:
                yield from _chosen(_process_tasks(pids, others), numbers)


def of_anyio(own: Interpreter, futures: Container[int]) -> Iterator[Completer]:
    """Its workers, which run FastAPI's plain functions, complete asyncio's futures themselves."""
    for thread in own.threads:
        for call in thread.calls_of("/anyio/_backends/_asyncio.py", "run", "_run_job"):
            if call.variables.get("future", 0) in futures:
                yield Completer(thread.pid, thread.tid, exact=True)


def of_manager(own: Interpreter, thread: LiveThread, others: Interpreters) -> list[Completer]:
    """Returns the busy workers of the executor of processes that this thread manages."""
    _, pids = _manager(own, thread) or (0, [])
    return _chosen(_process_tasks(pids, others), set())


def of_pool(own: Interpreter, wait: ObjectWait, others: Interpreters) -> list[Completer]:
    objects, awaited = own.objects, wait.on[0]
    job = objects.number(objects.attribute(awaited, "_job"))
    workers = objects.attribute(awaited, "_pool")
    workers = objects.attribute(workers, "_pool") or workers  # a result's is the pool itself
    tasks = []
    for worker in objects.items(workers):
        ident = objects.number(objects.attribute(worker, "_ident"))
        found = [(own, thread) for thread in own.threads if thread.ident == ident]
        if other := others(objects.number(objects.attribute(worker, "_popen", "pid")) or 0):
            found = [(other, thread) for thread in other.threads]
        for interpreter, thread in found:
            if variables := _if_busy(thread, "/multiprocessing/pool.py", "worker"):
                tasks.append((thread, interpreter.objects.number(variables.get("job", 0))))
    return _chosen(tasks, {job})


def _in_threads(own: Interpreter, futures: set[int]) -> Iterator[Completer]:
    objects = own.objects
    for thread in own.threads:
        variables = _if_busy(thread, _THREADS, "_worker")
        if not variables:
            continue
        future = objects.attribute(variables.get("work_item", 0), "future")
        queued = _queued(objects, variables.get("work_queue", 0))
        if future in futures:
            yield Completer(thread.pid, thread.tid, exact=True)
        elif futures & queued or futures & _told_by(own, future):
            yield Completer(thread.pid, thread.tid)


@lru_cache(maxsize=8)
def _queued(objects: Objects, queue: int) -> set[int]:
    """Returns the futures in an executor's queue. Each of a thousand tasks may ask for them."""
    return {objects.attribute(item, "future") for item in objects.items(queue)}


def _told_by(own: Interpreter, future: int) -> set[int]:
    """Returns what a future's callbacks have in their closures, such as a future chained to it."""
    objects = own.objects
    callbacks = objects.items(objects.attribute(future, "_done_callbacks"))
    return {obj for callback in callbacks for obj in objects.closure(callback).values()}


def _manager(own: Interpreter, thread: LiveThread) -> tuple[int, list[int]] | None:
    """Returns an executor's unfinished tasks and its workers' pids, from the thread that has them.

    Python 3.8 keeps them in that thread's variables, and later versions in its attributes.
    """
    objects = own.objects
    for call in thread.calls_of(_PROCESSES, "run", "_queue_management_worker"):
        names = own.scope(thread, call).names
        items, processes = (
            names.get(name) or objects.attribute(names.get("self", 0), name)
            for name in ("pending_work_items", "processes")
        )
        return items, [objects.number(pid) or 0 for pid, _ in objects.entries(processes)]
    return None


def _process_tasks(
    pids: list[int], others: Interpreters
) -> Iterator[tuple[LiveThread, int | None]]:
    for worker in filter(None, map(others, pids)):
        for thread in worker.threads:
            if variables := _if_busy(thread, _PROCESSES, "_process_worker"):
                number = worker.objects.attribute(variables.get("call_item", 0), "work_id")
                yield thread, worker.objects.number(number)


def _if_busy(thread: LiveThread, file: str, function: str) -> dict[str, int]:
    """Returns the variables of a worker's loop, unless the thread is no worker or is idle."""
    for loop in thread.calls_of(file, function):
        inner = [call.frame for call in thread.calls[: thread.calls.index(loop)]]
        if library_wait(inner) != (len(inner) - 1, "item"):
            return loop.variables
    return {}


def _chosen(
    tasks: Iterable[tuple[LiveThread, int | None]], wanted: set[int | None]
) -> list[Completer]:
    """Returns the workers that run one of these tasks or, if none does yet, all that are busy."""
    busy = [
        Completer(thread.pid, thread.tid, exact=number is not None and number in wanted)
        for thread, number in tasks
        if number is not None
    ]
    return [worker for worker in busy if worker.exact] or busy
