"""What the waiting side and the serving side both need to know of one process."""

from functools import cached_property

from hangwatch.agent.stacks import event_loops
from hangwatch.agent.stacks.inspection import Inspection
from hangwatch.agent.stacks.readers.sockets import zeromq
from hangwatch.agent.stacks.readers.sockets.descriptors import OwnSockets
from hangwatch.agent.stacks.readers.sockets.holdings import Holdings
from hangwatch.agent.stacks.readers.sockets.keys import Keys
from hangwatch.agent.stacks.variables import LiveThread, own_frames
from hangwatch.agent.system import mappings
from hangwatch.agent.system.connections import End
from hangwatch.model.stack import Thread
from hangwatch.probe.frameworks import is_in, known

# Those through which ranks talk to each other. Their sockets carry no requests.
RANKS_LIBRARIES = (*known("libraries"), *known("service_libraries"))
_STARTING_FRAMES = 4  # those of `threading`, and the function that it runs
_SERVICES = tuple(
    f"/{module.replace('.', '/')}{end}" for module in known("service_threads") for end in "/."
)


def _is_service(thread: Thread) -> bool:
    """Such as a logger's, which every rank may have, and which is always at a socket."""
    frames = own_frames(thread.frames)
    if thread.is_main or any(frame.is_users for frame in frames):
        return False
    return any(is_in(frame.file, _SERVICES) for frame in frames[-_STARTING_FRAMES:])


class Survey:
    def __init__(self, inspection: Inspection, pid: int) -> None:
        self.inspection, self.pid = inspection, pid
        everyone = inspection.threads_of(pid)
        self.threads = [thread for thread in everyone if not _is_service(thread)]
        self.is_python = any(thread.frames for thread in everyone)
        self.sockets, self.keys = OwnSockets(pid), Keys(pid)
        self.heeded: set[End] = set()  # on which somebody waits for a request
        self.read_again: set[End] = set()  # those for which that is the only thing it waits for
        self.heeded_zmq: set[int] = set()  # the handles of those on which somebody waits

    @cached_property
    def holdings(self) -> Holdings | None:
        if interpreter := self.inspection.interpreter(self.pid):
            return Holdings(self.inspection, interpreter)
        return None

    def live(self, thread: Thread) -> LiveThread | None:
        found = self.inspection.live(thread)
        if found is None or not found.calls or not thread.frames:
            return None
        if found.calls[0].frame.function != thread.frames[0].function:
            return None  # it has moved on since its stack was taken
        return found

    def end_of(self, obj: int) -> End | None:
        number = self.holdings.descriptor(obj) if self.holdings else None
        return None if number is None else self.sockets.ends.get(number)

    def ends_behind(self, socket: zeromq.ZmqSocket) -> list[End]:
        return [end for address in socket.addresses for end in self.sockets.at(address)]

    @cached_property
    def zmq_threads(self) -> list[int]:
        names = self.sockets.thread_names.items()
        return [tid for tid, name in names if name.startswith(zeromq.THREAD_NAME)]

    @cached_property
    def zmq_ends(self) -> set[End]:
        return {end for tid in self.zmq_threads for end, _ in self.sockets.awaited_by(tid)}

    @cached_property
    def has_ranks_libraries(self) -> bool:
        files = {f"{each.folder}/{each.name}" for each in mappings.of(self.pid) if each.is_code}
        return any(f"/{library}" in file for file in files for library in RANKS_LIBRARIES)

    def runs_event_loop(self, thread: Thread) -> bool:
        if thread.task:
            return False
        return thread.tid in self._loops or event_loops.may_run_one(thread)

    @cached_property
    def held_up_loops(self) -> list[Thread]:
        """The threads in which a callback keeps all the tasks of its event loop waiting."""
        tids = set()
        for thread in self.threads:
            if (
                thread.task
                and thread.completers
                and thread.completers[0].tid == thread.task.loop_tid
            ):
                tids.add(thread.task.loop_tid)
        return [thread for thread in self.threads if thread.tid in tids]

    @cached_property
    def _loops(self) -> set[int]:
        return {thread.task.loop_tid for thread in self.threads if thread.task}
