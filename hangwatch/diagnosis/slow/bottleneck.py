"""What holds a job's steps back, as data."""

from typing import Literal, NamedTuple

from hangwatch.model.profile import Cores, DiskWait, Gpu
from hangwatch.model.speed import Loss
from hangwatch.model.stack import Blocker, Frame
from hangwatch.model.verdict import Cause


class BusyLoader(NamedTuple):
    workers: int  # 0: it has only threads
    has_spare_core: bool


class BlockedLoader(NamedTuple):
    blocker: Blocker


class HeldBackGpu(NamedTuple):
    gpu: Gpu
    host: str


LoaderLimit = DiskWait | BusyLoader | BlockedLoader | Literal["no-workers", "line", "unprofiled"]
RankLimit = LoaderLimit | HeldBackGpu | Blocker | Literal["collecting"]


class CoreShortage(NamedTuple):
    kind: Literal["quota", "binding", "own-threads", "other-processes"]
    cores: Cores
    ranks_on_host: int


class IdleDevices(NamedTuple):
    kind: Literal["gpus", "engine-threads"]
    number: int
    busy: float  # the mean share of the time


class Contention(NamedTuple):
    shortage: CoreShortage | None  # None: there is no profile
    main_queued: float | None  # seconds a step; None if mostly other threads wait for a core
    queued_share: float  # of the extra time
    is_spinning: bool


class Dispatch(NamedTuple):
    devices: IdleDevices


class Straggling(NamedTuple):
    cost: float  # as a share of the job's time
    limit: RankLimit | None


class SlowInput(NamedTuple):
    limit: LoaderLimit


class SlowExchange(NamedTuple):
    nbytes: float  # that a step carries
    grown_from: float | None  # the same before the loss, if that was much less
    is_spinning: bool


class HeldUp(NamedTuple):
    """Time that neither a heavier step nor a named cause explains."""

    limit: RankLimit


Mechanism = (
    Contention
    | Dispatch
    | Straggling
    | SlowInput
    | SlowExchange
    | HeldUp
    | Literal["taking-turns", "own-work"]
)


class LostTime(NamedTuple):
    """Who loses the time, and where."""

    loss: Loss
    losers: list[int]
    waiters: list[int]
    phase: str
    seconds: float  # a step, in that phase
    frame: Frame | None
    is_collecting: bool  # much of it goes to the garbage collector
    idle_gpus: IdleDevices | None


class Bottleneck(NamedTuple):
    cause: Cause
    mechanism: Mechanism
    lost: LostTime
    is_crowded: bool  # a want of cores may be all that there is to it
