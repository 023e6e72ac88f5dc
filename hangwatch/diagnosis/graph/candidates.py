"""Chooses, among the threads that might end a wait, the one that best explains a stall."""

from collections.abc import Iterable
from functools import cached_property

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.graph.edges import Certainty, Edge, ThreadNode, edge_to
from hangwatch.diagnosis.stdlib_waits import stdlib_wait
from hangwatch.diagnosis.view import JobView
from hangwatch.model.stack import Thread

_HARD_BLOCKERS = ("pipe", "file", "flush", "file-lock", "child", "terminal", "signal")
# How well a thread's own state explains a stall.
AT_REST, PAUSED, LOCKED, DEAD, BLOCKED, BUSY, STOPPED = range(7)
_LONGEST_WAY = 32  # from task to task


class Candidates:
    """The threads of a rank and its descendants, as one of them that waits sees the others."""

    def __init__(self, view: JobView, waiter: ThreadNode) -> None:
        self._waiter, self._dump = waiter, view.dumps[waiter.rank]
        self.thread = self._dump.threads[waiter.index]
        state = view.ranks[waiter.rank]
        self.is_busy = state.life != "stopped" and not view.is_idle(state)
        self._ticking = state.activity.ticking if state.activity else ()
        self._of_tasks: dict[int, int] = {}

    @cached_property
    def _by_id(self) -> dict[tuple[int, int], Thread]:
        return {(thread.pid, thread.tid): thread for thread in self._dump.threads}

    def completers(self, waiter: Thread, guessed: bool = False) -> list[Thread]:
        """Returns those that the agent has found can end a wait, or else has only guessed."""
        keys = [(c.pid, c.tid) for c in waiter.completers or () if c.is_guess == guessed]
        return [self._by_id[key] for key in keys if key in self._by_id]

    def tasks(self) -> list[Thread]:
        """Returns the user's tasks on the loop that it runs."""
        own = self.thread.pid, self.thread.tid
        found = (t for t in self._dump.threads if t.task and (t.pid, t.task.loop_tid) == own)
        return list(filter(stacks.works_for_user, found))

    def is_stopped(self, thread: Thread) -> bool:
        return bool(stacks.stopped_by(thread, self._dump))

    def workers(self) -> list[Thread]:
        """Returns those of its own process and below that could be at work for the user."""
        return [
            other
            for other in self._dump.threads[1:]
            if not other.task
            if other is not self.thread and stacks.is_below(other.pid, self.thread.pid, self._dump)
            if stacks.works_for_user(other) or (other.is_main and self.is_stopped(other))
        ]

    def suspicion(self, thread: Thread) -> int:
        on = thread.blocker
        if self.is_stopped(thread):
            return STOPPED
        if thread.task:
            return self._suspicion_of_task(thread, 0)
        if on and on.kind == "running":
            return BUSY if self.is_busy else PAUSED
        if stacks.in_queue(thread) and not stacks.is_fetching(thread):
            return AT_REST  # it waits for work, or for room
        if on and on.kind in _HARD_BLOCKERS:
            return BLOCKED
        if on and on.kind == "lock" and not on.timed:
            return LOCKED
        return PAUSED

    def _precedence(self, thread: Thread) -> tuple[int, bool]:
        return self.suspicion(thread), not thread.task or stacks.works_for_user(thread)

    def _suspicion_of_task(self, task: Thread, depth: int) -> int:
        """A task is as suspect as the most suspect of those that it waits for."""
        if task is self.thread:
            return AT_REST  # a way that only leads back explains nothing
        if id(task) not in self._of_tasks:
            # Tasks that wait for each other come round to this again.
            self._of_tasks[id(task)] = _own_suspicion(task)
            if depth < _LONGEST_WAY and (others := self.completers(task)) and not task.requests:
                self._of_tasks[id(task)] = max(
                    self._suspicion_of_task(other, depth + 1)
                    if other.task
                    else self.suspicion(other)
                    for other in others
                )
        return self._of_tasks[id(task)]

    def best(self, threads: list[Thread], certainty: Certainty, least: int = PAUSED) -> list[Edge]:
        """Returns an edge to the most suspect of these, if it is suspect enough."""
        # A logger is not what it waits for, unless it has asked for some thread's end.
        steady = [other for other in threads if other.tid not in self._ticking]
        if not steady and stacks.awaits_result(self.thread):
            steady = threads
        suspects = [other for other in steady if self.suspicion(other) >= least]
        # Two workers that both wait must not be taken to wait for each other.
        if self._waiter.index:
            suspects = [other for other in suspects if not stacks.awaits_worker(other)] or suspects
        return self.any_of(suspects, certainty)[:1]

    def any_of(self, threads: Iterable[Thread], certainty: Certainty) -> list[Edge]:
        """Returns an edge to each of these, the most suspect first."""
        places = {id(thread): index for index, thread in enumerate(self._dump.threads)}
        ordered = sorted(threads, key=self._precedence, reverse=True)
        nodes = (ThreadNode(self._waiter.rank, places[id(thread)]) for thread in ordered)
        return [edge_to(node, certainty, is_optional=len(ordered) > 1) for node in nodes]


def _own_suspicion(task: Thread) -> int:
    wait = stdlib_wait(task)
    if task.is_dead:
        return DEAD
    if task.awaits_request or (wait and wait.awaits == "sleep"):
        return AT_REST
    if task.requests:
        return BLOCKED
    if wait and wait.awaits == "set" and not stacks.works_for_user(task):
        return AT_REST  # `create_task(stop.wait())`, which is raced against the work
    if wait is None or wait.awaits == "producer":  # it is ready to run, or has nothing to do
        return PAUSED
    return LOCKED
