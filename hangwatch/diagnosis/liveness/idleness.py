"""Tells whether anything could end a rank's wait. Only positive evidence says no."""

from hangwatch.diagnosis import stacks
from hangwatch.model.rank import WORKING_CORES
from hangwatch.model.sample import ProcessSample, Sample, ThreadSample
from hangwatch.model.stack import Dump, Thread
from hangwatch.probe.frameworks import is_in, known

_SERVICES, _ON_DEMAND, _DISPLAYS = (
    tuple(f"/{module.replace('.', '/')}{end}" for module in known(column) for end in "/.")
    for column in ("service_threads", "on_demand", "displays")
)
_SHARED = {*_SERVICES, *known("data")} - {*_DISPLAYS}  # whose threads a call may wait for
_RUNTIME_WAITS = known("runtime_waits")
_GIL_WAKES_PER_S = 20  # a thread that wants the GIL asks every 5 ms, if it gets a core


def may_wake(before: Sample, now: Sample, dump: Dump | None) -> bool:
    """Follows every wait to the processes that could end it, and looks at all of their threads."""
    threads = {thread.tid: thread for thread in dump.threads} if dump else {}
    if now.main.role == "calling":
        return _may_communicate(before, now, threads)
    return _any_may_wake([now.pid], set(), before, now, threads)


def _may_communicate(before: Sample, now: Sample, threads: dict[int, Thread]) -> bool:
    """Tells whether a thread could still make the call that frees a rank from its operation."""
    wakers: list[int] = []
    for tid, thread in now.processes[now.pid].threads.items():
        if thread.role == "user":
            if not _is_parked(now.pid, tid, before, now, threads):
                return True
            wakers += thread.wakers or ()
    return _any_may_wake(wakers, {now.pid}, before, now, threads)


def _any_may_wake(
    queue: list[int], seen: set[int], before: Sample, now: Sample, threads: dict[int, Thread]
) -> bool:
    for pid in queue:
        if pid in seen:
            continue
        seen.add(pid)
        process = now.processes.get(pid)
        if process is None or not process.is_whole or process.awaits_signal:
            return True
        main = threads.get(now.main_tid if pid == now.pid else pid)
        aside = _unasked(process, threads, main)
        for tid, thread in process.threads.items():
            if tid not in aside and _counts(thread, threads.get(tid), main):
                if not _is_parked(pid, tid, before, now, threads):
                    return True
                queue += thread.wakers or ()
    return False


def _unasked(process: ProcessSample, threads: dict[int, Thread], main: Thread | None) -> set[int]:
    """Returns a runtime's native threads, unless some thread may be waiting for what they bring.

    They tick and talk for ever, to keep their connections.
    """
    if main is None or not main.frames:
        return set()
    own = set()
    for tid, thread in process.threads.items():
        stack = threads.get(tid)
        if thread.is_runtimes:
            if stack and stack.frames:  # it runs a call for the job
                return set()
            own.add(tid)
        elif thread.role == "calling":
            return set()
        elif _counts(thread, stack, main):
            inside = stacks.library_frames(stack) if stack else ()
            if thread.in_runtime or any(is_in(frame.file, _RUNTIME_WAITS) for frame in inside):
                return set()
    return own


def _counts(thread: ThreadSample, stack: Thread | None, main: Thread | None) -> bool:
    """Tells whether a thread could be at work for the job.

    A library's thread that ticks by itself is so only in the user's code, or while the main thread
    is in that library, as for a flush.
    """
    if thread.role == "calling":
        return False  # whom it waits for is the operation's to say
    frames = stacks.own_frames(stack) if stack and not stack.is_main else ()
    libraries: tuple[str, ...] = ()
    if thread.role == "service":
        # A library that is installed outside site-packages looks like the user's own code. So does
        # one that is the job's command, as in `vllm serve`, though it has started this thread.
        claimed = [frame.file for frame in frames if frame.own]
        libraries = (*_SERVICES, *claimed[-1:])
    if any(frame.is_users and not is_in(frame.file, libraries) for frame in frames):
        return True
    # The outermost library is the one that owns the thread; any may log a line.
    owner = next((f.file for f in reversed(frames) if is_in(f.file, _SERVICES)), "")
    if is_in(owner, _ON_DEMAND) or not (owner or thread.role == "service"):
        return True
    inside = stacks.library_frames(main) if main else ()
    paths = tuple(path for path in _SHARED if any(path in frame.file for frame in inside))
    return any(is_in(frame.file, paths) for frame in frames)


def _is_parked(pid: int, tid: int, before: Sample, now: Sample, threads: dict[int, Thread]) -> bool:
    """Tells whether a thread will do nothing until another thread or process lets it."""
    thread = now.processes[pid].threads[tid]
    earlier = before.processes[pid].threads.get(tid) if pid in before.processes else None
    on = thread.blocker
    if on is None or earlier is None:
        return False
    wakes, span = thread.wakes - earlier.wakes, now.at - before.at
    # On a busy machine, one that asks for the GIL is often caught in the queue for a core.
    is_between = on.kind == "running" and thread.ran - earlier.ran < WORKING_CORES * span
    if (is_between or (on.kind == "lock" and on.timed)) and wakes >= _GIL_WAKES_PER_S * span:
        return any(
            other.pid == pid and other.has_gil and other.blocker and other.blocker.is_endless
            for other in threads.values()
        )
    if thread.wakers is None:
        return False
    if not on.timed:
        return on.is_endless and not wakes
    return on.kind in ("lock", "pipe") and tid in threads and stacks.only_checks_in(threads[tid])
