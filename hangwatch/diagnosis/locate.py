"""Follows a stuck rank into the thread or child process that is really stuck."""

from collections.abc import Sequence

from hangwatch.model.rank import RankState
from hangwatch.model.stack import Dump, Frame, Thread, innermost_user_frame

# Library functions whose whole purpose is to wait for another thread or process.
_AWAITS_WORKER = {"join", "_shutdown", "result", "as_completed", "_wait_for_tstate_lock"}
_LOADERS = ("/data/dataloader.py", "/mxnet/io/io.py")
_WORKER_LIBRARIES = ("/multiprocessing/", "/concurrent/", "/subprocess.py", *_LOADERS)
_FETCHES = ("fetch", "_worker_fn")  # in PyTorch's loader, and in Gluon's
_PREFETCHES = ("prefetch_func", "get_index", "next_sample")  # in MXNet's iterator, and in Keras's
_ENGINES = ("-packages/mxnet/", "-packages/tensorflow/")
# What an engine's thread is doing, by a function on its stack. The last is tf.data's.
_ENGINE_PHASES = {"forward": "forward", "backward": "backward", "generator_py_func": "data"}
_HARD_BLOCKERS = ("pipe", "file", "flush", "file-lock", "child", "terminal", "signal")


def own_frames(thread: Thread) -> Sequence[Frame]:
    """A forked child's stack ends in its parent's frames, which say nothing about the child."""
    for at, frame in enumerate(thread.frames):
        if frame.function == "_bootstrap" and "/multiprocessing/" in frame.file:
            return thread.frames[:at]
    return thread.frames


def _library_frames(thread: Thread) -> Sequence[Frame]:
    """Those that the innermost line of the user's code has called."""
    frames = own_frames(thread)
    return frames[: next((at for at, f in enumerate(frames) if f.is_users), len(frames))]


def _in_queue(thread: Thread) -> bool:
    return any(
        frame.file.endswith(("/queue.py", "/queues.py")) for frame in _library_frames(thread)
    )


def _awaits_worker(thread: Thread) -> bool:
    return _in_queue(thread) or any(
        frame.function in _AWAITS_WORKER or any(part in frame.file for part in _WORKER_LIBRARIES)
        for frame in _library_frames(thread)
    )


def awaits_worker(dump: Dump | None) -> bool:
    """Whether the main thread is in a call that waits for another thread or process."""
    return dump is not None and any(map(_awaits_worker, dump.threads[:1]))


def _works_for_user(thread: Thread) -> bool:
    """A loader's worker does so even when the data set is a library's, such as ImageFolder."""
    return any(f.is_users or f.function in _FETCHES for f in own_frames(thread))


def _is_fetching(thread: Thread) -> bool:
    """A loader has asked it for a batch."""
    frames = own_frames(thread)
    return any(f.function in _FETCHES + _PREFETCHES and not f.is_users for f in frames)


def _is_below(pid: int | None, ancestor: int, dump: Dump) -> bool:
    for _ in dump.parents:  # a bundle's table may have a loop in it
        if pid not in (ancestor, None):
            pid = dump.parents.get(pid or 0)
    return pid == ancestor


def _in_wrapper(thread: Thread) -> bool:
    """An engine's thread has called the probe, which has called the user's code."""
    outermost_user = max((at for at, f in enumerate(thread.frames) if f.is_users), default=0)
    callers = thread.frames[outermost_user:]
    return not thread.is_main and any("/hangwatch/probe/" in frame.file for frame in callers)


def _suspicion(thread: Thread, busy: bool) -> int:
    """How well the thread's own state explains the stall."""
    kind = thread.blocker.kind if thread.blocker else "unknown"
    if kind == "running":
        return 4 if busy else 1
    if _in_queue(thread) and not _is_fetching(thread):
        return 0  # it waits for work, or for room
    if kind in _HARD_BLOCKERS:
        return 3
    return 2 if kind == "lock" and thread.blocker and not thread.blocker.timed else 1


def _awaitable(thread: Thread, workers: list[Thread], dump: Dump) -> list[Thread]:
    files = [frame.file for frame in _library_frames(thread)]
    below = [other for other in workers if _is_below(other.pid, thread.pid, dump)]
    if any(file.endswith(_LOADERS) for file in files):
        return list(filter(_is_fetching, below)) or below
    in_library = any(part in file for file in files for part in _WORKER_LIBRARIES)
    if not in_library and any(file.endswith("/queue.py") for file in files):
        return [other for other in below if other.pid == thread.pid]  # no process can fill it
    return below


def _next(
    thread: Thread, dump: Dump, seen: list[Thread], busy: bool, engine: bool
) -> Thread | None:
    on = thread.blocker
    others = [other for other in dump.threads if not any(other is old for old in seen)]
    if on is not None and on.kind == "running" and not engine:
        return None
    workers = [other for other in others if _works_for_user(other)]
    if engine and (calling_back := [other for other in workers if _in_wrapper(other)]):
        return max(calling_back, key=lambda other: _suspicion(other, busy))
    holder = None
    if on is not None and on.holder and on.holder.pid != thread.pid:
        holder = next((o for o in others if o.pid == on.holder.pid and o.is_main), None)
        # A pool's result pipe has the same other end in every worker.
        if holder and (not holder.frames or not _awaits_worker(thread) or on.kind == "child"):
            return holder
    if engine or _awaits_worker(thread) or (on is not None and on.kind == "child"):
        least = 1
        workers = _awaitable(thread, workers, dump)
    elif on is not None and on.kind == "lock":
        # Any thread could have the lock, so only one that is stuck in its own right is believed.
        least, workers = 3, [other for other in workers if other.pid == thread.pid]
    else:
        return None
    best = max(workers, key=lambda other: _suspicion(other, busy), default=None)
    return best if best and _suspicion(best, busy) >= least else None


def _awaits_engine(state: RankState, main: Thread) -> bool:
    """A callback alone does not show this: an engine also prefetches while nobody waits for it."""
    in_library = any(part in frame.file for frame in _library_frames(main) for part in _ENGINES)
    return any(o.kind == "local" and (in_library or not o.is_callback) for o in state.pending)


def trail(state: RankState, dump: Dump | None, busy: bool = False) -> list[Thread]:
    """The main thread, then each that the one before waits for."""
    if dump is None or not dump.threads:
        return []
    found = [dump.threads[0]]
    engine = _awaits_engine(state, found[0])
    while following := _next(found[-1], dump, found, busy, engine and len(found) == 1):
        found.append(following)
    return found


def frame_of(threads: Sequence[Thread]) -> Frame | None:
    """The user's innermost line in the last thread of a trail that has one."""
    for thread in reversed(threads):
        if frame := innermost_user_frame(own_frames(thread)):
            return frame
    # The whole program may be an installed package.
    frames = [frame for thread in threads[:1] for frame in thread.frames]
    installed = (f for f in frames if "-packages/" in f.file and "/hangwatch/" not in f.file)
    return next(installed, None)


def in_callback(state: RankState, dump: Dump | None) -> bool:
    """The rank is inside an operation, but in the user's own code: a reduction, or a __del__."""
    frames = dump.threads[0].frames if dump and dump.threads and not dump.age else ()
    if state.exit and state.exit.orderly:
        return innermost_user_frame(frames) is not None
    wrapper = next((at for at, f in enumerate(frames) if "/hangwatch/probe/" in f.file), 0)
    return innermost_user_frame(frames[:wrapper]) is not None


def engine_is_opaque(state: RankState) -> bool:
    """It waits for an engine that may be stuck in its own work, or in communication."""
    return (
        any(operation.kind == "local" for operation in state.pending)
        and any(operation.mode == "queued" for operation in state.pending)
        and not any(operation.is_callback for operation in state.pending)
    )


def phase_of(state: RankState, threads: Sequence[Thread] = ()) -> str | None:
    # An engine runs the work on a thread of its own, long after the main thread has moved on.
    if len(threads) > 1 and threads[-1].pid == state.pid:
        for frame in own_frames(threads[-1]):
            if frame.function in _ENGINE_PHASES:
                return _ENGINE_PHASES[frame.function]
    for operation in sorted(state.pending, key=lambda operation: not operation.is_callback):
        if operation.kind == "local" and operation.phase:
            return operation.phase
    if state.phase:
        return state.phase
    functions = {frame.function for thread in threads[:1] for frame in thread.frames}
    if state.has_left or "_shutdown" in functions:
        return "shutdown"
    began = state.progress.steps or any(o.kind != "init" for o in state.pending + state.recent)
    if state.probed and not began:
        return "startup" if state.size > 1 else None
    calls = (o for o in state.pending if o.mode == "blocking" and o.in_main_thread)
    return "communication" if any(call.kind != "local" for call in calls) else None
