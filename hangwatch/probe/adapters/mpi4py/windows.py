"""The locks and epochs of windows.

Post and Start, and Complete and Wait, pair up as a send and its receive do, and are recorded as
such. A library may put off the waiting until the epoch's end, so a receive lasts until then.
"""

from __future__ import annotations

from ...flightlog import layout
from ...flightlog.layout import ANY, CHANNEL_HELD, CHANNEL_RECEIVED, CHANNEL_SENT
from ...flightlog.sites import site_of
from ...flightlog.writer import log
from ...wrapping import argument
from . import registry, requests
from .calls import hooks, is_nobody, job_rank

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from ...flightlog.comms import Comm
    from .calls import Wrap, Wrappers
    from .requests import Part

# By a window's key and the tag awaited: the peers of an open epoch, and the receives from them.
_epochs: dict[tuple[int, int], tuple[list[int], list[Part]]] = {}
_locks: dict[tuple[int, int], int] = {}  # by a window's key and the target: the lock's tag


def _comm_of(window: Any) -> Comm:
    return registry.owner_of("Win", window)


def _peers(comm: Comm, window: Any, group: Any) -> list[int]:
    """Returns a group's ranks in the job. Raises LookupError if MPI is about to refuse it."""
    if not isinstance(group, registry.mpi.Group) or not group:
        raise LookupError
    members = window.Get_group()
    try:
        ranks = registry.mpi.Group.Translate_ranks(group, list(range(group.Get_size())), members)
    finally:
        members.Free()
    return [job_rank(comm, rank) for rank in ranks]


def _tell(comm: Comm, peers: list[int], tag: int) -> None:
    for peer in peers:
        log.count(comm.channel(peer, tag) + CHANNEL_SENT)


def _await(call: int, site: int, comm: Comm, tag: int) -> int:
    wait = log.begin(call, site)
    for record, _ in _epochs.get((comm.key, tag), ((), ()))[1]:
        log.awaits(wait, record)
    return wait


def _close(comm: Comm, tag: int, succeeded: bool) -> None:
    requests.finish(_epochs.pop((comm.key, tag), ((), ()))[1], succeeded)
    if not succeeded:
        comm.lose_count()


def _opening(name: str, tag: int, awaited_name: str) -> Wrap:
    """Returns the wrap for Post or Start. `tag` is what the epoch needs from each peer."""
    call, part = log.call(name, "wait-all"), log.call(awaited_name, "receive", "async")

    def before(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        comm, site = _comm_of(args[0]), site_of(caller)
        if (comm.key, tag) in _epochs:  # MPI will refuse a second
            return None
        peers = _peers(comm, args[0], argument(args, kwargs, 1, "group", None))
        parts = [
            (
                log.begin_async(part, site, comm.key, 0, peer, tag),
                comm.channel(peer, tag) + CHANNEL_RECEIVED,
            )
            for peer in peers
        ]
        _epochs[comm.key, tag] = peers, parts
        if tag == layout.POSTED:
            return comm, _await(call, site, comm, tag)
        _tell(comm, peers, layout.POSTED)
        return comm, None

    def after(token: tuple[Comm, int | None], _result: object, succeeded: bool) -> None:
        comm, wait = token
        if wait is not None:
            log.end(wait, succeeded)
        if not succeeded:
            _close(comm, tag, False)

    return hooks(before, after)


def _closing(name: str, tag: int) -> Wrap:
    """Returns the wrap for Complete or Wait, which close an epoch."""
    call = log.call(name, "wait-all")

    def before(caller: FrameType, args: tuple[Any, ...], _kwargs: object) -> tuple[Comm, int]:
        comm = _comm_of(args[0])
        if tag == layout.POSTED:
            _tell(comm, _epochs[comm.key, tag][0], layout.COMPLETED)
        return comm, _await(call, site_of(caller), comm, tag)

    def after(token: tuple[Comm, int], _result: object, succeeded: bool) -> None:
        _close(token[0], tag, succeeded)
        log.end(token[1], succeeded)

    return hooks(before, after)


def _after_test(comm: Comm, is_over: Any, _succeeded: bool) -> None:
    if is_over:
        _close(comm, layout.COMPLETED, True)
    else:
        log.polled()


def _passive(name: str) -> Wrap:
    """Returns the wrap for Lock, Unlock or Flush, any of which may wait for the lock."""
    call = log.call(f"Win.{name}", "external")
    locks, unlocks = name.startswith("Lock"), name.startswith("Unlock")

    def before(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        comm, target = _comm_of(args[0]), ANY
        if not name.endswith("_all"):
            rank = argument(args, kwargs, 1, "rank", None)
            if is_nobody(rank):
                return None
            target = job_rank(comm, rank)
        tag = _locks.get((comm.key, target), layout.SHARED_LOCK)
        if name == "Lock":
            shared = argument(args, kwargs, 2, "lock_type", None) == registry.mpi.LOCK_SHARED
            tag = layout.SHARED_LOCK if shared else layout.EXCLUSIVE_LOCK
        return log.begin(call, site_of(caller), comm.key, 0, target, tag), comm, target, tag

    def after(token: tuple[int, Comm, int, int], _result: object, succeeded: bool) -> None:
        record, comm, target, tag = token
        if succeeded and (locks or unlocks):
            log.words[comm.channel(target, tag) + CHANNEL_HELD] = locks
            if locks:
                _locks[comm.key, target] = tag
            else:
                _locks.pop((comm.key, target), None)
        log.end(record, succeeded)

    return hooks(before, after)


def wrappers() -> Wrappers:
    found: Wrappers = {
        ("Win", "Post"): _opening("Win.Post", layout.COMPLETED, "Win.Wait"),
        ("Win", "Start"): _opening("Win.Start", layout.POSTED, "Win.Start"),
        ("Win", "Complete"): _closing("Win.Complete", layout.POSTED),
        ("Win", "Wait"): _closing("Win.Wait", layout.COMPLETED),
        ("Win", "Test"): hooks(lambda _caller, args, _kwargs: _comm_of(args[0]), _after_test),
    }
    for name in ("Lock", "Unlock", "Flush", "Flush_local"):
        for form in (name, f"{name}_all"):
            found["Win", form] = _passive(form)
    return found
