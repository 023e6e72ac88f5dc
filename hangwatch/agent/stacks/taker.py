"""Takes the stacks of one rank and of its descendants."""

import threading
import time
from collections.abc import Callable, Collection
from itertools import islice

from msgspec.structs import replace

from hangwatch import signalling
from hangwatch.agent.roles import role_of
from hangwatch.agent.stacks import children, debuggers, depth, pyspy
from hangwatch.agent.stacks.readers import cut_short, with_waits
from hangwatch.agent.stacks.sources import Sources
from hangwatch.agent.stacks.tools import NoStack
from hangwatch.agent.system import proc
from hangwatch.agent.system.blockers import blocker_of
from hangwatch.agent.system.members import own_descendants
from hangwatch.agent.system.refusal import other_tracer
from hangwatch.deadline import Deadline
from hangwatch.model.stack import Dump, Frame, StackSource, Thread

_MOST_DESCENDANTS = 64
_SEARCH_S = 4.0
_SEARCH_SHARE = 0.6  # of the time that is left, where the limit for stacks allows more than that
_WIND_UP_S = 0.2

Fallback = Callable[[int, float], list[Thread]]


class StackTaker:
    def __init__(self, pid: int, sources: Sources, main_tid: Callable[[], int] = int) -> None:
        self._pid, self._sources, self._main_tid = pid, sources, main_tid
        self._tracing = threading.Lock()  # a process can have one tracer at a time
        self._search = Deadline(_SEARCH_S)
        self._searched = Dump("none"), 0.0  # the last that was, and when that ended
        self.strangers: Collection[int] = ()  # descendants that are in dumps of their own
        self.last: Dump | None = None
        self.last_at = self.disturbed_at = 0.0

    @property
    def is_tracing(self) -> bool:
        return self._tracing.locked()

    def take(self, deadline: float, fallback: Fallback | None = None) -> Dump:
        """Takes the stacks of the rank and its descendants.

        Without a `fallback` for when ptrace is refused, this does not touch the rank.
        """
        parents = dict(
            islice(own_descendants(self._pid, self.strangers).items(), _MOST_DESCENDANTS)
        )
        for pid in parents:
            self._sources.secrets.include(pid)
        source: StackSource = "none"
        threads: list[Thread] = []
        gaps: list[str] = []
        for pid in (self._pid, *parents):
            found: list[Thread] = []
            origin: StackSource = "py-spy"
            try:
                if pyspy.is_python(pid):
                    found = pyspy.dump(pid, deadline)
                elif pid == self._pid:
                    gaps.append("it is not a Python process")
            except NoStack as error:
                if error.refused and fallback:
                    found, origin = fallback(pid, deadline), "faulthandler"
                    self.disturbed_at = time.monotonic()
                if pid == self._pid:
                    gaps.append(str(error))
            if pid == self._pid and any(thread.frames for thread in found):
                source = origin
                if (main := self._main_tid()) != pid and any(t.tid == main for t in found):
                    found = [replace(thread, main_tid=main) for thread in found]
                    found.sort(key=lambda thread: not thread.is_main)
            if not found and (status := proc.stat(pid)):
                found = [Thread(pid, status.name, tid=pid)]
            threads += map(self._completed, found)
        dump = Dump(source, tuple(threads), parents, tuple(gaps))
        dump.children = tuple(filter(None, map(children.child, parents)))
        dump.roles = {pid: self._sources.secrets.redact(role_of(pid)) for pid in parents}
        if source != "none":
            self.last, self.last_at = dump, time.monotonic()
        return dump

    def with_waits(self, dump: Dump, deadline: float) -> Dump:
        """Returns the dump with what can end each wait. The rank is not touched."""
        if not dump.threads:
            return dump
        # Reading memory can block as reading a file can, and the stacks must not be late for that.
        asked = time.monotonic()
        left = deadline - asked
        self._search.seconds = min(max(_SEARCH_S, _SEARCH_SHARE * left), left)
        due = asked + self._search.seconds - _WIND_UP_S
        try:
            found = self._search.run(lambda: self._search_once(dump, asked, due))
        except TimeoutError:
            return cut_short(dump)
        return replace(found, threads=tuple(map(self._redacted, found.threads)))

    def _search_once(self, dump: Dump, asked: float, due: float) -> Dump:
        """When two jobs ask at once, the second has spent its time waiting for the first."""
        found, ended = self._searched
        if ended < asked or found.source != dump.source:
            found = with_waits(dump, self._sources, due)
            self._searched = found, time.monotonic()
        return found

    def _redacted(self, thread: Thread) -> Thread:
        on = thread.blocker
        return replace(thread, blocker=on and self._sources.secrets.redact_blocker(on))

    def _completed(self, thread: Thread) -> Thread:
        secrets = self._sources.secrets
        blocker = blocker_of(thread.pid, thread.tid) if thread.tid else None
        return replace(
            thread,
            name=secrets.redact(thread.name),
            frames=self._sources.annotate(depth.shortened(thread.frames)),
            blocker=blocker and secrets.redact_blocker(blocker),
        )

    def with_native_frames(self, dump: Dump, deadline: float) -> Dump:
        """Returns the dump with native frames added, where they can be taken.

        This pauses the rank, and makes some of its system calls return EINTR.
        """
        states = {
            proc.read(f"/proc/{self._pid}/task/{tid}/stat").rpartition(")")[2][1:2]
            for tid in proc.threads(self._pid)
        }
        # A tracer fails on a stopped process, and blocks for ever on one in state D.
        if not states or states & {"T", "t", "D", "Z"} or not proc.link(f"/proc/{self._pid}/exe"):
            return dump
        with self._tracing:
            try:
                native = self._native_stacks(dump, deadline)
            except NoStack as error:
                self._release()
                return replace(dump, gaps=(*dump.gaps, f"no native frames: {error}"))
            finally:
                self.disturbed_at = time.monotonic()
        threads = tuple(
            replace(
                thread, native_frames=self._sources.annotate(depth.innermost(native[thread.tid]))
            )
            if thread.tid in native
            else thread
            for thread in dump.threads
        )
        return replace(dump, threads=threads)

    def _native_stacks(self, dump: Dump, deadline: float) -> dict[int, tuple[Frame, ...]]:
        if tracer := other_tracer(self._pid):
            raise NoStack(tracer)
        if dump.source == "py-spy":
            return {t.tid: t.frames for t in pyspy.dump(self._pid, deadline, native=True)}
        return debuggers.native_stacks(self._pid, deadline)

    def _release(self) -> None:
        """Resumes the rank if it is stopped, as a tracer killed while attaching can leave it."""
        time.sleep(0.05)
        status = proc.stat(self._pid)
        if status and status.state == "T":
            signalling.resume(self._pid)
