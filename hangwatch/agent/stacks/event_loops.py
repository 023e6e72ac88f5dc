"""Tells which threads run an event loop, until what, and whether something is holding it up."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hangwatch.agent.stacks.awaits import ASYNCIO
from hangwatch.agent.stacks.variables import Interpreter, LiveThread, own_frames
from hangwatch.agent.system import mappings, syscalls
from hangwatch.agent.system.futures import Futures
from hangwatch.agent.system.objects import Objects
from hangwatch.model.stack import Blocker, Frame, Thread


class Loop(NamedTuple):
    address: int
    tid: int = 0  # none if it is not running
    is_held_up: bool = False  # by a task or callback that does not return
    # The functions that its thread was in at two looks. A loop that has work is often caught at
    # it, but seldom twice at the same.
    stays_in: frozenset[tuple[str, str]] = frozenset()
    running: int = 0  # the task that its thread is in

    def has_in_hand(self, objects: Objects, future: int) -> bool:
        """Tells whether it runs that task, or is held up before it can make one for that future."""
        if future == self.running or not self.is_held_up:
            return future == self.running
        queues = [objects.attribute(self.address, "_ready"), *objects.fields(self.address)]
        handles = (
            h for queue in queues if objects.is_a(queue, "deque") for h in objects.items(queue)
        )
        callbacks = (field for handle in handles for field in objects.fields(handle))
        return any(future == objects.closure(callback).get("future") for callback in callbacks)


def may_run_one(thread: Thread) -> bool:
    """Tells without a look at its variables. uvloop has no frames of Python's."""
    if any(ASYNCIO.search(frame.file) for frame in own_frames(thread.frames)):
        return True
    return mappings.may_be_inside(thread.pid, thread.tid, "uvloop")


def loop_at(address: int, own: Interpreter, threads: Sequence[Thread]) -> Loop:
    """`threads` are as they were when the stacks were taken, a moment before `own` was read."""
    objects = own.objects
    ident = objects.number(objects.attribute(address, "_thread_id"))
    is_uvloop = any(name.startswith("uvloop.") for name in objects.class_names(address))
    idents = objects.fields(address) if is_uvloop else [ident or 0]
    live = next((each for each in own.threads if each.ident and each.ident in idents), None)
    seen = next((each for each in threads if live and each.tid == live.tid), None)
    if live is None or seen is None:
        return Loop(address)
    frames = [call.frame for call in live.calls]
    stays_in = frozenset({f.routine for f in frames} & {f.routine for f in seen.frames})
    if is_uvloop:
        is_held_up = bool(frames) and frames[0].routine in stays_in and _waits_elsewhere(seen)
    else:
        is_held_up = _callback_in(frames) in stays_in
    return Loop(address, seen.tid, is_held_up, stays_in)


def _callback_in(frames: Sequence[Frame]) -> tuple[str, str] | None:
    """Returns the function that asyncio's innermost loop has called, unless that is to wait."""
    called = None
    for frame in frames:
        if frame.function == "_run_once":
            return None
        if frame.function == "_run" and ASYNCIO.search(frame.file):
            return called or frame.routine
        called = frame.routine
    return None


def _waits_elsewhere(seen: Thread) -> bool:
    """Tells whether a thread was blocked, and is so now, in anything but a loop's own wait."""
    if seen.blocker in (None, Blocker("running"), Blocker("socket")):
        return False
    call = syscalls.current(seen.pid, seen.tid)
    # One that waits for the GIL does so with a timeout.
    return (
        call.state != "R" and call.name != "epoll" and seen.blocker != Blocker("lock", timed=True)
    )


def main_future(own: Interpreter, thread: LiveThread, tasks: Iterable[int]) -> int:
    """Returns the future until whose end a thread runs its loop. `tasks` are those of that loop."""
    objects, futures = own.objects, Futures(own.objects)
    for call in thread.calls_of(".py", "run_until_complete"):
        if found := call.variables.get("future"):
            return found
    for call in thread.calls_of("/asyncio/runners.py", "run"):
        if found := call.variables.get("task"):
            return found
    if any(thread.calls_of("/asyncio/base_events.py", "run_forever")):
        return 0
    # uvloop keeps it in C, and has given it a callback that stops the loop.
    seen: set[int] = set()
    queue = list(tasks)
    for future in queue:
        for callback in set(futures.callbacks(future)) - seen:
            seen.add(callback)
            if objects.kind(callback) == "cython_function_or_method":
                if any("run_until_complete" in objects.text(f) for f in objects.fields(callback)):
                    return future
            elif outer := objects.closure(callback).get("outer"):  # that of a `gather`
                queue.append(outer)
    return 0
