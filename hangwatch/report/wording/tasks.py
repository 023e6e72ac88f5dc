"""The words for asyncio's tasks."""

import re
from collections.abc import Sequence

from hangwatch.diagnosis import stacks
from hangwatch.model.stack import Dump, Task, Thread, innermost_user_frame

# By `Task.awaits`, where that is not the name of a call in the source.
_AWAITED = {"task": "a task", "future": "a future", "wrap_future": "a thread's future"}


def name(task: Thread) -> str:
    """Gives the name that the program has given it, or else that of its coroutine."""
    if not task.frames or not re.fullmatch(r"Task-\d+", task.name):
        return f"task {task.name}"
    outermost = next((f for f in reversed(task.frames) if f.is_users), task.frames[-1])
    return f"task {outermost.function}()"


def doing(task: Task) -> str:
    if task.error:
        return f"died of {task.error}"
    if task.awaits in _AWAITED:
        return f"waiting for {_AWAITED[task.awaits]}"
    return {"": "ready to run", "sleep": "sleeping"}.get(task.awaits, f"waiting in {task.awaits}")


def awaited(task: Task) -> str:
    return {**_AWAITED, "sleep": "a sleep"}.get(task.awaits, task.awaits)


def raised_at(dead: Thread) -> str:
    frame = innermost_user_frame(dead.frames)
    return f" at {frame.place}" if frame else ""


def advice(trail: Sequence[Thread], dump: Dump) -> str:
    """Says what to do if these lead to a dead task, a blocked loop, or a cycle of tasks."""
    last = trail[-1]
    if last.is_dead:
        return (
            f"fix that exception{raised_at(last)}. Await the task together with whatever waits for "
            "it, as in a TaskGroup or gather, so that its failure ends the wait."
        )
    keys = {(each.pid, each.tid) for each in last.completers or () if not each.is_guess}
    enders = [thread for thread in dump.threads if (thread.pid, thread.tid) in keys]
    if enders and all(_needs_loop_of(last, each) for each in enders):
        return "that call blocks the very event loop that has to end it: use `await` in its place."
    back = next((each for each in enders if any(each is thread for thread in trail)), None)
    if not (back and back.task and last.task):
        return ""
    if back is last:
        return "that task already holds what it waits for: release it first, or take it only once."
    return f"{name(back)} is to end that wait, but waits for this task: change their order."


def _needs_loop_of(waiter: Thread, ender: Thread) -> bool:
    if ender is not waiter:
        return stacks.is_held_up_by(ender, waiter)
    # It has given its own loop a coroutine. Only an executor's future could also lead back to it.
    functions = {frame.function for frame in waiter.frames}
    return "result" in functions and "_worker" not in functions
