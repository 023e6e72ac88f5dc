"""Futures, threads, events, queues and locks wait for the thread that should complete them."""

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.graph.candidates import BLOCKED, LOCKED, Candidates
from hangwatch.diagnosis.graph.edges import Certainty, Edge, EndedNode, ThreadNode, edge_to
from hangwatch.diagnosis.graph.source import Source, thread_of
from hangwatch.diagnosis.stdlib_waits import StdlibWait, stdlib_wait
from hangwatch.model.rank import RankState
from hangwatch.model.stack import Blocker, Dump, Thread

_BETWEEN_PROCESSES = tuple(
    f"/multiprocessing/{name}.py" for name in ("queues", "connection", "synchronize")
)


class StdlibWaits(Source):
    def of_thread(self, node: ThreadNode) -> list[Edge]:
        thread = thread_of(self.view, node)
        if thread is None:
            return []
        state, dump = self.view.ranks[node.rank], self.view.dumps[node.rank]
        candidates = Candidates(self.view, node)
        # An idle loop can be caught as it wakes for a timer.
        awaits_task = any(each.tid < 0 for each in thread.completers or ())
        if stacks.is_running(thread) and (candidates.is_busy or not awaits_task):
            return []
        enders = candidates.completers(thread)
        if enders and all(stacks.is_held_up_by(each, thread) for each in enders):
            return []  # it blocks their loop, so the fault is on its own line
        if edges := _to_completers(candidates):
            return edges
        guesses = _guess(candidates)
        ended = _ended(state, dump, thread)
        # A live thread is the better guess, unless the agent found that none has what is awaited.
        has_looked = thread.completers is not None
        if ended and (not guesses or (has_looked and ended.what in ("thread", "task"))):
            is_sure = ended.what == "worker"
            return [edge_to(ended, Certainty.LIKELY if is_sure else Certainty.GUESS)]
        return guesses


def _to_completers(candidates: Candidates) -> list[Edge]:
    waiter = candidates.thread
    completers, found = waiter.completers or (), candidates.completers(waiter)
    if not found:
        return candidates.any_of(candidates.completers(waiter, guessed=True), Certainty.GUESS)[:1]
    # A timer, or any other task, may yet cancel what a loop waits for.
    has_loop = any(thread.task for thread in (waiter, *found))
    has_loop |= waiter.blocker == Blocker("socket")
    if len(found) == len(completers) and all(each.exact for each in completers) and not has_loop:
        return candidates.any_of(found, Certainty.EXACT)
    return candidates.any_of(found, Certainty.FIRM)


def _guess(candidates: Candidates) -> list[Edge]:
    thread = candidates.thread
    on = thread.blocker
    if stacks.in_loader(thread) or thread.task:
        return []
    # A loop that is run for ever waits for no task in particular.
    is_free = thread.is_main and not (thread.requests or thread.awaits_request)
    if is_free and on and on.kind == "socket" and (tasks := candidates.tasks()):
        return candidates.best(tasks, Certainty.GUESS, least=LOCKED)
    if stacks.awaits_worker(thread) or (on and on.kind == "child"):
        workers = candidates.workers()
        if stacks.in_thread_queue(thread):  # no process can fill it
            workers = [other for other in workers if other.pid == thread.pid]
        return candidates.best(workers, Certainty.GUESS)
    if on and on.kind == "lock" and thread.completers is None:
        # Any thread could have the lock, so only one that is stuck in its own right is believed.
        workers = [other for other in candidates.workers() if other.pid == thread.pid]
        return candidates.best(workers, Certainty.GUESS, least=BLOCKED)
    return []


def _ended(state: RankState, dump: Dump, waiter: Thread) -> EndedNode | None:
    """Returns the rank's worker, thread or task that has ended, if the wait may be for it."""
    if waiter.pid != state.pid or state.life == "stopped":
        return None
    wait, on = stdlib_wait(waiter), waiter.blocker
    if wait and (lost := _lost_process(state, dump, waiter, wait)):
        return lost
    # The death of a thread would have ended a wait for its end.
    is_open = on and on.kind in ("lock", "sleep") and not (wait and wait.name == "Thread.join")
    if state.thread_failure and (is_open or (wait and wait.awaits == "producer")):
        return EndedNode(state.rank, "thread")
    if state.failed_task and not waiter.task and wait and wait.name in ("Queue.get", "Event.wait"):
        frames = (f for thread in dump.threads if thread is not waiter for f in thread.frames)
        if not any(f.function == "run" and f.file.endswith("/futures/thread.py") for f in frames):
            return EndedNode(state.rank, "task")  # and no other is running that might end it
    return None


def _lost_process(
    state: RankState, dump: Dump, waiter: Thread, wait: StdlibWait
) -> EndedNode | None:
    files = [frame.file for frame in stacks.library_frames(waiter)]
    in_pool = any(file.endswith("/multiprocessing/pool.py") for file in files)
    if state.lost_worker and in_pool and _pool_is_idle(dump):
        return EndedNode(state.rank, "worker", state.lost_worker.pid)
    if not any(file.endswith(_BETWEEN_PROCESSES) for file in files):
        return None
    if state.dropped_item and wait.awaits == "producer":
        return EndedNode(state.rank, "feeder")
    for child in dump.children:  # one that has not been joined yet, so the program does not know
        if (child.signal or child.status) and dump.parents.get(child.pid) == state.pid:
            return EndedNode(state.rank, "child", child.pid)
    return None


def _pool_is_idle(dump: Dump) -> bool:
    """Tells whether there are workers of a pool, and each asks for its next task."""
    asking = []
    for thread in dump.threads:
        frames = stacks.own_frames(thread)
        for at, frame in enumerate(frames):
            if frame.function == "worker" and frame.file.endswith("/multiprocessing/pool.py"):
                asking.append(at > 0 and frames[at - 1].function == "get")
    return bool(asking) and all(asking)
