"""What an agent says of its rank in each heartbeat."""

from typing import Literal

from msgspec import field

from hangwatch.model.base import Record
from hangwatch.model.operation import Communicator, Operation
from hangwatch.model.profile import Profile
from hangwatch.model.stack import Blocker, Frame

Life = Literal[
    "running",
    "stopped",
    "exiting",  # its program has ended, and the process is still there
    "gone",
]

# Phases in `Progress` that have a meaning of their own.
DATA = "data"
COMMUNICATION = "communication"  # includes every blocking call that waits for other ranks
DEVICE = "device"  # waiting for the rank's own GPU or engine
OTHER = "other"  # what is in no phase


class Activity(Record):
    """How a rank that records nothing, with its threads and children, spends its time."""

    blocker: Blocker  # of the main thread
    cpu: float = 0.0  # in cores
    read_rate: float = 0.0  # in bytes a second
    write_rate: float = 0.0
    network_rate: float = 0.0  # of the whole host
    idle_for: float = 0.0  # since the last sign of work, CPU included
    frozen_for: float = 0.0  # since data moved, memory grew, or the stack was somewhere new
    stayed_for: float = 0.0  # the same, counting only a new function of the user's, and no new line
    may_wake: bool = False  # what it waits on can end by itself: a sleep, a socket, a flush


class Failure(Record):
    """An exception that nothing caught."""

    type: str
    message: str
    frames: tuple[Frame, ...] = ()  # innermost first
    thread: str = ""  # empty for the main thread

    @property
    def text(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


class Exit(Record):
    """How a rank ended."""

    age: float
    orderly: bool = False  # the interpreter ran its exit handlers, or the program called Abort
    status: int | None = None
    signal: str = ""
    frames: tuple[Frame, ...] = ()  # where the signal struck, or exit was called
    failure: Failure | None = None
    out_of_memory: bool = False  # the kernel counted an OOM kill as it died
    at: float = 0.0  # on its host's clock, to order that host's ends; 0 if it was not seen to end
    memory_limit: int = 0  # of its cgroup, in bytes; 0 for none


class Progress(Record):
    """Counters that only grow."""

    operations: int = 0
    steps: int = 0
    samples: int = 0
    phase_seconds: dict[str, float] = {}  # of the main thread
    seconds: float = 0.0  # for which the rank has been watched
    nbytes: int = 0  # that its operations carried
    cpu: float = 0.0  # of all its threads, in seconds
    running: float = 0.0  # of the main thread alone
    queued: float = 0.0  # in which the main thread waited for a core
    collecting: float = 0.0  # in the garbage collector


class RankState(Record):
    world: str  # tells apart the jobs that one command starts
    rank: int
    size: int  # of the world; 0 when unknown
    host: str
    pid: int
    life: Life = "running"
    probed: bool = True  # False: watched from outside, through /proc and stacks alone
    joined: bool = False  # has initialised a communication library
    marker: int = 0  # changes whenever the rank makes progress
    quiet_for: float = 0.0  # since the marker changed
    progress: Progress = field(default_factory=Progress)
    loop: str = ""  # the line whose calls count as steps, in a job that marks none
    profile: Profile | None = None  # for a few heartbeats after it was taken
    phase: str | None = None
    module: str = ""  # whose forward pass is running
    section_timeout: float = 0.0
    memory: int = 0  # resident bytes, last seen alive
    pending: tuple[Operation, ...] = ()
    recent: tuple[Operation, ...] = ()  # finished ones, oldest first
    communicators: tuple[Communicator, ...] = ()
    complete: bool = True  # False: some operations may be missing, so nothing can be proved
    polling: bool = False  # keeps testing for a request or a message
    free_threads: int = 0  # threads that could still communicate, and are in no blocking call
    activity: Activity | None = None
    stopped_by: str = ""
    thread_failure: Failure | None = None
    exit: Exit | None = None
    warnings: tuple[str, ...] = ()

    @property
    def has_left(self) -> bool:
        """It will begin no further operation."""
        return self.life in ("exiting", "gone") or any(o.kind == "finalize" for o in self.pending)

    @property
    def has_failed(self) -> bool:
        end = self.exit
        if end is None:
            return False
        vanished = self.probed and not end.orderly and end.status is None
        return bool(end.failure or end.signal or end.status or vanished)

    def communicator(self, key: int) -> Communicator | None:
        for comm in self.communicators:  # a generator would double the time of a large diagnosis
            if comm.key == key:
                return comm
        return None
