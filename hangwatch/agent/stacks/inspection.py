"""What the readers of waits share while they look into the processes of one dump."""

import time
from functools import cache

from msgspec.structs import replace

from hangwatch.agent.stacks.event_loops import Loop
from hangwatch.agent.stacks.sources import Sources
from hangwatch.agent.stacks.tools import NoStack
from hangwatch.agent.stacks.variables import Interpreter, LiveThread
from hangwatch.model.stack import Dump, Thread


class Inspection:
    """Readers fill in the fields of `threads`, and add to it and to `tasks` and `serves`."""

    def __init__(self, dump: Dump, sources: Sources, deadline: float) -> None:
        self.sources, self.source_of = sources, cache(sources.text)
        self.deadline = deadline
        self.threads = {(each.pid, each.tid): replace(each) for each in dump.threads if each.tid}
        self.pids = list(dict.fromkeys(thread.pid for thread in dump.threads))
        self.tasks: dict[int, list[LiveThread]] = {}  # by pid; each is among `threads` too
        self.loops: dict[int, list[Loop]] = {}  # by pid, if it has any
        self.serves: dict[int, list[str]] = {}  # by pid
        self.caught_up: list[int] = []
        self.gaps: list[str] = []
        self._live_tasks: dict[tuple[int, int], LiveThread] = {}
        self._is_readable = dump.source == "py-spy"
        self._interpreters: dict[int, Interpreter | None] = {}

    def close(self) -> None:
        for interpreter in filter(None, self._interpreters.values()):
            interpreter.objects.close()

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise TimeoutError

    def threads_of(self, pid: int) -> list[Thread]:
        return [thread for thread in self.threads.values() if thread.pid == pid]

    def interpreter(self, pid: int) -> Interpreter | None:
        """Runs py-spy again the first time, so ask only where the stacks give a reason to."""
        self.check_time()
        if pid not in self._interpreters:
            self._interpreters[pid] = None
            if self._is_readable and any(thread.frames for thread in self.threads_of(pid)):
                try:
                    self._interpreters[pid] = Interpreter(pid, self.deadline)
                except (NoStack, OSError):
                    self.check_time()
        return self._interpreters[pid]

    def live(self, thread: Thread) -> LiveThread | None:
        """Returns a thread or task with its variables."""
        if thread.task:
            return self._live_tasks.get((thread.pid, thread.tid))
        own = self.interpreter(thread.pid)
        return next((each for each in own.threads if each.tid == thread.tid), None) if own else None

    def add_task(self, thread: Thread, live: LiveThread) -> None:
        self.threads[thread.pid, thread.tid] = thread
        self._live_tasks[thread.pid, thread.tid] = live
        self.tasks.setdefault(thread.pid, []).append(live)
