"""The methods of ProcessGroup, in which every function of torch.distributed ends."""

from __future__ import annotations

import sys

from ...layout import ANY, AT_SIZE, CHANNEL_RECEIVED, CHANNEL_SENT
from ...log import log
from ...sites import site_of
from ...wrapping import argument, around
from ..engines import in_main_thread
from ..records import Call
from . import groups, works
from .tensors import measure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from ...wrapping import Function

# The name that users know; the kind; the position of the input, counting `self`; and whether its
# size must be the same on all members. Methods that can be matched with each other share a name.
_COLLECTIVES: dict[str, tuple[str, str, int, bool]] = {
    "allreduce": ("all_reduce", "collective", 1, True),
    "allreduce_coalesced": ("all_reduce", "collective", 1, False),
    "broadcast": ("broadcast", "rooted", 1, True),
    "reduce": ("reduce", "rooted", 1, True),
    "gather": ("gather", "rooted", 2, False),
    "scatter": ("scatter", "rooted", 1, False),
    "barrier": ("barrier", "collective", 0, False),
}
for _name, _kind, _methods in (
    ("all_gather", "collective", "allgather _allgather_base all_gather_single allgather_coalesced"),
    ("all_gather", "collective", "all_gather_single_coalesced allgather_into_tensor_coalesced"),
    ("reduce_scatter", "collective", "reduce_scatter _reduce_scatter_base reduce_scatter_single"),
    ("reduce_scatter", "collective", "reduce_scatter_single_coalesced"),
    ("reduce_scatter", "collective", "reduce_scatter_tensor_coalesced"),
    ("all_to_all", "rooted", "alltoall alltoall_base all_to_all_single"),
):
    _COLLECTIVES.update(dict.fromkeys(_methods.split(), (_name, _kind, 2, False)))
_HAVE_ROOTS = ("broadcast", "reduce", "gather", "scatter")


def _input(args: tuple[Any, ...], at: int) -> Any:
    """None for a subclass too, since asking it anything would run the user's code."""
    found: Any = args[at] if 0 < at < len(args) else None
    while isinstance(found, (list, tuple)) and found:
        found = found[0]
    torch = sys.modules["torch"]
    is_plain = type(found) in (torch.Tensor, torch.nn.Parameter)
    return found if is_plain and found.layout == torch.strided and not found.is_nested else None


def _size(tensor: Any) -> tuple[int, int]:
    return (ANY, 0) if tensor is None else measure(tensor)


def _job_rank(group: groups.Group, rank: object) -> int:
    peers = group.comm.peers
    return peers[rank] if isinstance(rank, int) and 0 <= rank < len(peers) else ANY


def _begin(call: Call, site: int, tensor: Any, *details: int) -> int:
    # The call itself can block: NCCL connects its members in the first one.
    record = log.begin_async(call.blocking, site, *details)
    if tensor is not None:
        log.label(record, "", tensor.shape)
    return record


def _after(token: Any, work: Any, succeeded: bool) -> None:
    group, process_group, enqueued, is_collective, operation = token
    group.leave(process_group, enqueued, is_collective)
    if not succeeded:
        group.comm.lose_count()  # it may have been refused before it was sent
    if operation is not None:
        operation.hand_over(work, succeeded)


def _collective(original: Function, name: str, kind: str, at: int, must_match: bool) -> Function:
    call = Call(name, kind, must_match)
    has_root = name in _HAVE_ROOTS

    def before(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        group = groups.by_id.get(id(args[0]))
        if group is None:
            return None
        root = ANY
        if has_root:
            options = kwargs.get("opts", kwargs.get("root", args[-1]))
            root = _job_rank(group, getattr(options, "rootRank", options))
        enqueued = group.enter(args[0], True)
        site, seq = site_of(caller), group.seq
        log.words[site + 1] += 1
        tensor = _input(args, at)
        details = group.comm.key, seq, root, ANY, *_size(tensor)
        group.calls.append((seq, (call.queued, site, *details)))
        record = _begin(call, site, tensor, *details)
        return group, args[0], enqueued, True, works.Unfinished(record, call, site)

    return around(original, before, _after)


def _message(original: Function, name: str, kind: str, has_peer: bool = True) -> Function:
    call = Call(name, kind)

    def before(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        group = groups.by_id.get(id(args[0]))
        if group is None:
            return None
        peer_name = "dstRank" if kind == "send" else "srcRank"
        peer = _job_rank(group, argument(args, kwargs, 2, peer_name, ANY)) if has_peer else ANY
        tag = argument(args, kwargs, 2 + has_peer, "tag", 0)
        tag = tag if isinstance(tag, int) and 0 <= tag < 2**31 else ANY
        channel = group.comm.channel(peer, tag)
        if kind == "send":
            log.words[channel + CHANNEL_SENT] += 1
        site = site_of(caller)
        tensor = _input(args, 1)
        record = _begin(call, site, tensor, group.comm.key, 0, peer, tag, *_size(tensor))
        counter = channel + CHANNEL_RECEIVED if kind == "receive" else 0
        operation = works.Unfinished(record, call, site, counter)
        return group, args[0], group.enter(args[0], False), False, operation

    return around(original, before, _after)


def _uncounted(original: Function, call: Call | None = None) -> Function:
    """For what is no collective, but may move PyTorch's count."""

    def before(caller: FrameType, args: tuple[Any, ...], _kwargs: dict[str, Any]) -> Any:
        group = groups.by_id.get(id(args[0]))
        if group is None:
            return None
        operation = None
        if call is not None:
            site = site_of(caller)
            operation = works.Unfinished(_begin(call, site, None, group.comm.key), call, site)
        return group, args[0], group.enter(args[0], False), False, operation

    return around(original, before, _after)


def _store_wait(original: Function, name: str) -> Function:
    """Any rank might set the key. From outside this would look like a server that is stuck."""
    call = log.call(name, "external")

    def before(caller: FrameType, *_: object) -> int | None:
        has_peers = groups.by_id and log.words[AT_SIZE] > 1 and in_main_thread()
        return log.begin(call, site_of(caller)) if has_peers else None

    return around(original, before, lambda record, _result, succeeded: log.end(record, succeeded))


def _replace(cls: Any, wrappers: dict[str, Function]) -> None:
    originals = {name: cls.__dict__[name] for name in wrappers}

    # C++ would take a wrapper for a Python subclass's override, and the two would recur for ever.
    def spare_subclass(subclass: Any, /, **options: Any) -> None:
        super(cls, subclass).__init_subclass__(**options)
        for name, original in originals.items():
            if getattr(subclass, name) is wrappers[name]:
                setattr(subclass, name, original)

    cls.__init_subclass__ = classmethod(spare_subclass)
    for name, wrapper in wrappers.items():
        setattr(cls, name, wrapper)


def install(native: Any) -> None:
    cls = native.ProcessGroup
    wrappers = {
        "send": _message(cls.send, "send", "send"),
        "recv": _message(cls.recv, "recv", "receive"),
        "recv_anysource": _message(cls.recv_anysource, "recv", "receive", has_peer=False),
        "monitored_barrier": _uncounted(
            cls.monitored_barrier, Call("monitored_barrier", "external")
        ),
        "_start_coalescing": _uncounted(cls._start_coalescing),
        "_end_coalescing": _uncounted(cls._end_coalescing),
    }
    for method, details in _COLLECTIVES.items():
        if method in cls.__dict__:  # versions differ in which forms they have
            wrappers[method] = _collective(getattr(cls, method), *details)
    store = native.Store
    _replace(store, {n: _store_wait(getattr(store, n), f"store.{n}") for n in ("get", "wait")})
    _replace(native.Work, works.wrappers(native.Work))
    _replace(cls, wrappers)
