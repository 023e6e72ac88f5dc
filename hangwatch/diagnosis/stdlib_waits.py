"""Says in which of the standard library's waits a thread is."""

from typing import Literal, NamedTuple

from hangwatch.diagnosis import stacks
from hangwatch.model.stack import Thread

Awaited = Literal[
    "producer", "consumer", "task-done", "task", "child", "pipe", "release", "thread", "logging",
    "notify", "set", "parties", "result", "sleep", "stream",
]  # fmt: skip


class StdlibWait(NamedTuple):
    name: str
    awaits: Awaited


def _rows(
    file: str, owner: str, functions: str, awaits: Awaited
) -> dict[tuple[str, str], StdlibWait]:
    return {(file, f): StdlibWait(f"{owner}.{f}", awaits) for f in functions.split()}


# By the end of the file's path, and the function. Stacks do not say which class that is of.
_WAITS = {
    **_rows("/queue.py", "Queue", "get", "producer"),
    **_rows("/queue.py", "Queue", "put", "consumer"),
    **_rows("/queue.py", "Queue", "join", "task-done"),
    **_rows("/multiprocessing/queues.py", "Queue", "get", "producer"),
    **_rows("/multiprocessing/queues.py", "Queue", "put join_thread", "consumer"),
    **_rows("/multiprocessing/queues.py", "Queue", "join", "task-done"),
    **_rows("/multiprocessing/pool.py", "Pool", "map starmap apply join", "task"),
    **_rows("/multiprocessing/pool.py", "AsyncResult", "get wait", "task"),
    ("/multiprocessing/pool.py", "next"): StdlibWait("Pool.imap", "task"),
    **_rows("/multiprocessing/process.py", "Process", "join", "child"),
    **_rows("/multiprocessing/connection.py", "Connection", "recv recv_bytes", "pipe"),
    **_rows("/multiprocessing/connection.py", "Connection", "send send_bytes", "pipe"),
    ("/multiprocessing/synchronize.py", "__enter__"): StdlibWait("Lock.acquire", "release"),
    **_rows("/threading.py", "Thread", "join", "thread"),
    **_rows("/threading.py", "Semaphore", "acquire", "release"),
    **_rows("/concurrent/futures/_base.py", "Future", "result exception", "task"),
    **_rows("/concurrent/futures/_base.py", "futures", "wait as_completed", "task"),
    ("/concurrent/futures/_base.py", "result_iterator"): StdlibWait("Executor.map", "task"),
    **_rows("/concurrent/futures/thread.py", "Executor", "shutdown", "task"),
    **_rows("/concurrent/futures/process.py", "Executor", "shutdown", "task"),
    **_rows("/logging/__init__.py", "logging.Handler", "acquire", "logging"),
}
# Three classes have a `wait`. The function that it has called tells them apart.
_SIGNALS = ("/threading.py", "/multiprocessing/synchronize.py")
_WAITS_BY_CALLEE = {
    "": StdlibWait("Condition.wait", "notify"),
    "wait": StdlibWait("Event.wait", "set"),
    "_wait": StdlibWait("Barrier.wait", "parties"),
}
# By `Task.awaits`.
_AWAITS: dict[str, Awaited] = {
    "Queue.get": "producer",
    "Queue.put": "consumer",
    "Queue.join": "task-done",
    "Event.wait": "set",
    "Barrier.wait": "parties",
    "future": "result",
    "sleep": "sleep",
    **dict.fromkeys(("Condition.wait", "Condition.wait_for"), "notify"),
    **dict.fromkeys(("Lock.acquire", "Semaphore.acquire", "BoundedSemaphore.acquire"), "release"),
    **dict.fromkeys(("task", "gather", "wait", "wait_for", "shield", "as_completed"), "task"),
    **dict.fromkeys(("TaskGroup", "wrap_future"), "task"),
    **dict.fromkeys(("Process.wait", "Process.communicate"), "child"),
}


def stdlib_wait(thread: Thread) -> StdlibWait | None:
    """Returns the outermost of the standard library's waits below the user's line."""
    if thread.task:
        name = thread.task.awaits
        return StdlibWait(name, _AWAITS.get(name, "stream")) if name else None
    if thread.blocker and not thread.blocker.needs_another:
        return None
    frames = stacks.library_frames(thread)
    callees = ["", *(frame.function for frame in frames)]
    for frame, callee in reversed(list(zip(frames, callees, strict=False))):
        if frame.function == "wait" and frame.file.endswith(_SIGNALS):
            return _WAITS_BY_CALLEE.get(callee)
        for (file, function), wait in _WAITS.items():
            if function == frame.function and frame.file.endswith(file):
                return wait
    return None
