"""A worker: its rank, the thread that runs the training function, and Ray Train's own barriers.

The actor's methods are left alone, since Ray pickles them for processes that may have no probe.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident, get_native_id

from ... import membership
from ...flightlog import layout
from ...flightlog.comms import Comm
from ...flightlog.sites import site_of
from ...flightlog.writer import log
from ...launchers import Seat
from ...process import exits, threads
from ...process.guard import hide_frame, safely
from ...wrapping import around, look_like, replace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from ...wrapping import Function

_EXECUTION = "ray.train.v2._internal.execution"
_RETURNED = log.call("the end of the training function", "finalize")

_workers: Comm | None = None
_runner: object = None  # of the training function; Ray has others


def _join(context: Any, _result: object, succeeded: bool) -> None:
    global _workers, _runner
    ray, place = sys.modules["ray"], context.distributed_context
    actors = ray._private.worker.global_worker.actors.values()
    if not succeeded or not actors or membership.seat is not None:
        return
    # Each attempt has an actor of its own for its barriers.
    attempt = context.get_synchronization_actor()._actor_id.hex()
    membership.take_seat(Seat(f"ray:{attempt}", place.world_rank, place.world_size))
    membership.add_fact("ray", ray.__version__)
    _workers = Comm("Ray Train's workers", "ray", range(place.world_size))
    _runner = context.execution_context.training_thread_runner

    class Farewell(sys.modules[f"{_EXECUTION}.callback"].WorkerCallback):  # type: ignore[misc]
        def before_worker_shutdown(self) -> None:
            safely(_end, None)

    for actor in actors:
        actor._callbacks.append(Farewell())


def _end(error: BaseException | None) -> None:
    """Records the end of the rank. Ray kills the process some time later, whatever happened."""
    if not log.words[layout.AT_EXITED]:
        if error is not None:
            exits.record_failure(error, error.__traceback__)
        exits.record_exit(int(error is not None), None)


def _begin_training() -> None:
    log.words[layout.AT_MAIN_THREAD], log.words[layout.AT_MAIN_TID] = get_ident(), get_native_id()
    # From now on the actor only answers Ray Train's controller, and runs nothing of the user's.
    threads.register(0, os.getpid(), layout.SERVICE_THREAD)
    log.moved()


def _end_training(error: BaseException | None) -> None:
    if _workers is not None:
        log.begin(_RETURNED, layout.SITES, _workers.key)
    _end(error)


def _as_main_thread(target: Function) -> Function:
    def train() -> Any:
        safely(_begin_training)
        try:
            result = target()
        except BaseException as error:
            hide_frame(error)
            safely(_end_training, error)
            raise
        safely(_end_training, None)
        return result

    return look_like(target, train)


def _barrier(original: Function, name: str) -> Function:
    call = log.call(name, "collective")

    def before(caller: FrameType, *_: object) -> int | None:
        if _workers is None:
            return None
        site = site_of(caller)
        log.words[site + 1] += 1
        return log.begin(call, site, _workers.key, _workers.next_seq())

    return around(original, before, lambda record, _result, succeeded: log.end(record, succeeded))


def _follow_runner(cls: Any) -> None:
    original = cls.run

    def run(self: Any, target: Function) -> Any:
        if self is _runner:
            target = safely(_as_main_thread, target) or target
        return original(self, target)

    replace(cls, "run", look_like(original, run))


def install(module: Any) -> None:
    if module.__name__.endswith(".thread_runner"):
        _follow_runner(module.ThreadRunner)
    elif module.__name__.endswith(".collective_impl"):
        for name in ("barrier", "broadcast_from_rank_zero"):
            replace(module, name, _barrier(getattr(module, name), f"ray.train.collective.{name}"))
    else:
        cls, meet = module.TrainContext, "_sync_checkpoint_dir_name_across_ranks"
        replace(cls, meet, _barrier(getattr(cls, meet), "ray.train.report"))
        replace(cls, "__post_init__", around(cls.__post_init__, lambda _, args, __: args[0], _join))
