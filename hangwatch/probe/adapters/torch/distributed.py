"""torch.distributed: the making of process groups.

This runs before `torch.distributed` copies the module's names, so it reaches every way to import.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident

from ... import membership
from ...flightlog.comms import Comm
from ...flightlog.layout import NOTE_RENDEZVOUS
from ...flightlog.sites import site_of
from ...flightlog.writer import log
from ...wrapping import argument, around
from . import collectives, groups, monitor, recorder, side_making, timeouts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_numbered_alike = False  # PyTorch's ranks are the ones that the flight log uses
_turns: Comm | None = None  # numbers the calls of new_group
_rendezvous: list[str] = []  # the address and port of the last init_process_group
_splitting: list[int] = []  # the record of a split that is under way
_HASH_DIGITS = 10  # a group that only its members make is named by a hash, which is longer
_MOST_SHOWN = 4
# NCCL's proxy thread spins while a receive is posted. Only its name tells it from the job's own.
_NAME_THREADS = "NCCL_SET_THREAD_NAME"


def _given(args: tuple[Any, ...], kwargs: dict[str, Any], at: int, name: str) -> int:
    """Returns the rank or size from wherever init_process_group will look, or -1 if nowhere."""
    url = str(argument(args, kwargs, 1, "init_method", None) or "")
    query = dict(pair.partition("=")[::2] for pair in url.partition("?")[2].split("&"))
    found = argument(args, kwargs, at, name, -1), query.get(name), os.environ.get(name.upper())
    return next((int(text) for text in map(str, found) if text.isdecimal()), -1)


def _place(url: str) -> tuple[str, str]:
    """Returns the address and port at which the rank looks for the others, or a file's path."""
    scheme, _, place = url.partition("://")
    if scheme == "env":
        return os.environ.get("MASTER_ADDR", ""), os.environ.get("MASTER_PORT", "")
    address, _, port = place.rpartition(":") if scheme == "tcp" else (place, "", "")
    return address, port


def _begin_init(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    global _numbered_alike
    backend = str(argument(args, kwargs, 0, "backend", ""))
    size, rank = _given(args, kwargs, 3, "world_size"), _given(args, kwargs, 4, "rank")
    if backend == "mpi" and (seat := membership.launcher_seat("openmpi", "hydra", "slurm")):
        rank, size = seat.rank, seat.size
    url = str(argument(args, kwargs, 1, "init_method", None) or "env://").partition("?")[0]
    # Hosts may know the first rank by different names, but its port is the same for all.
    world = os.environ.get("MASTER_PORT", "") if url == "env://" else url.rpartition(":")[2]
    _numbered_alike = (
        backend != "fake"
        and 0 <= rank < size
        and membership.join(rank, size, "_".join(world.split()))
    )
    timeouts.note(argument(args, kwargs, 2, "timeout", None))
    has_store = argument(args, kwargs, 5, "store", None) is not None
    _rendezvous[:] = _place(url) if _numbered_alike and backend != "mpi" and not has_store else ()
    log.note(NOTE_RENDEZVOUS, *_rendezvous)
    side_making.making_own.append(get_ident())
    return membership.Init("init_process_group", site_of(caller), size if _numbered_alike else 1)


def _end_init(init: membership.Init, _result: object, succeeded: bool) -> None:
    side_making.making_own.remove(get_ident())
    init.end(succeeded)


def _is_the_jobs(c10d: Any, caller: FrameType, ranks: Any, store: Any) -> bool:
    """Tells a group of the job's ranks from a second world, as with a rollout server."""
    if get_ident() in side_making.making_own:
        return True
    if not (ranks and c10d.is_initialized()):
        return False
    return caller.f_globals is vars(c10d) or store is c10d._get_default_store()


def _start_turns(everyone: Any) -> None:
    global _turns
    if _turns is not None:
        _turns.free()
    _turns = _comm("new_group", everyone, "the whole job")


def _is_made_by_all(name: str) -> bool:
    return name.isdecimal() and len(name) < _HASH_DIGITS


def _take_turn(name: str, ranks: Any, site: int) -> int | None:
    """Records a `new_group` call as a collective, and returns its record if it counts as one.

    Members find each other by their count of `new_group` calls, so all ranks must make each.
    """
    # A group of one looks for nobody.
    if _turns is None or not _is_made_by_all(name) or len(ranks) < 2:
        return None
    shown = ", ".join(map(str, ranks[:_MOST_SHOWN])) + (", ..." * (len(ranks) > _MOST_SHOWN))
    number = log.words[_turns.seq_at] = int(name)
    return log.begin(log.call(f"new_group([{shown}])", "rooted", "async"), site, _turns.key, number)


def _end(record: int | None, succeeded: bool) -> None:
    if record is not None:
        log.end(record, succeeded)


def _begin_split(name: str, parent: Any, site: int) -> None:
    """Records a wait for all of the parent's members, in the new group or not."""
    if group := groups.by_id.get(id(parent)):
        splits = group.splits
        _splitting.append(log.begin(log.call(name, "init"), site, splits.key, splits.next_seq()))


def _end_split(succeeded: bool) -> None:
    while _splitting:
        log.end(_splitting.pop(), succeeded)


def install(c10d: Any) -> None:
    native = sys.modules["torch._C._distributed_c10d"]
    creation = log.call("new_group", "init")
    may_split = False  # the group that is being made

    def meet(process_group: Any, name: str, comm: Comm, timeout: Any) -> None:
        if isinstance(process_group, native.ProcessGroup):
            # At this level PyTorch adds checks of its own, and more of them on rank 0.
            counted = native.get_debug_level() != native.DebugLevel.DETAIL
            groups.Group(process_group, name, comm, counted, timeout)
            monitor.start()

    def begin_group(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal may_split
        may_split = False
        ranks = argument(args, kwargs, 2, "global_ranks_in_group", ())
        name, site = str(argument(args, kwargs, 5, "group_name", "")), site_of(caller)
        recorder.turn_on()
        if hasattr(native, "ProcessGroupNCCL") and _NAME_THREADS not in os.environ:
            os.putenv(_NAME_THREADS, "1")
        if not _is_the_jobs(c10d, caller, ranks, argument(args, kwargs, 4, "store", None)):
            return None
        side_making.making_own.append(get_ident())
        turn = _take_turn(name, ranks, site)
        # PyTorch also looks for a group to split from where the members then make their own.
        backend = argument(args, kwargs, 3, "backend", None)
        may_split = bool(ranks) and _is_made_by_all(name) and backend == c10d.get_backend()
        if argument(args, kwargs, 1, "group_rank", None) is None:
            _end(turn, True)
            return name, None, (), None
        timeout = argument(args, kwargs, 7, "timeout", None)
        members = list(ranks) or range(argument(args, kwargs, 0, "group_size", 1))
        comm = _comm(name, members, kwargs.get("group_desc") if ranks else "the default group")
        if not ranks:
            _start_turns(members)
            if _rendezvous:
                log.note(NOTE_RENDEZVOUS, *_rendezvous, "reached")
            return name, comm, (), timeout
        # As number 0 it is matched by any member that has come this far.
        record = log.begin(creation, site, comm.key)
        if turn is not None:
            log.awaits(record, turn)
        return name, comm, (turn, record), timeout

    def end_group(token: Any, result: Any, succeeded: bool) -> None:
        name, comm, records, timeout = token
        side_making.making_own.remove(get_ident())
        _end_split(succeeded)
        for record in records:
            _end(record, succeeded)
        if succeeded and comm:
            meet(result[0] if isinstance(result, tuple) else result, name, comm, timeout)

    def choose_source(caller: FrameType, args: tuple[Any, ...], _kwargs: dict[str, Any]) -> Any:
        return (args[0], site_of(caller)) if may_split else None

    def split_if_chosen(token: Any, source: Any, _succeeded: bool) -> None:
        if source is not None:
            _begin_split("new_group", *token)

    def begin_split(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        parent = argument(args, kwargs, 0, "parent_pg", None) or c10d.GroupMember.WORLD
        _begin_split("split_group", parent, site_of(caller))
        return True

    def end_split(_token: object, process_group: Any, succeeded: bool) -> None:
        _end_split(succeeded)
        if isinstance(process_group, native.ProcessGroup):
            name, members = process_group.group_name, c10d.get_process_group_ranks(process_group)
            meet(process_group, name, _comm(name, members, process_group.group_desc), None)

    init, helper = c10d.init_process_group, c10d._new_process_group_helper
    collectives.install(native)
    timeouts.install(native)
    side_making.install(native)
    c10d.init_process_group = around(init, _begin_init, _end_init)
    c10d._new_process_group_helper = around(helper, begin_group, end_group)
    if hasattr(c10d, "split_group"):
        c10d.split_group = around(c10d.split_group, begin_split, end_split)
    if hasattr(c10d, "_get_split_source"):
        c10d._get_split_source = around(c10d._get_split_source, choose_source, split_if_chosen)


def _comm(name: str, members: Any, description: str | None) -> Comm:
    described = description and description != "undefined"
    comm = Comm(str(description) if described else f"group {name[:8]}", f"torch {name}", members)
    if not _numbered_alike:
        comm.disown()
    return comm
