"""The methods of ProcessGroup, in which every function of torch.distributed ends."""

from __future__ import annotations

from ...flightlog.layout import ANY, AT_SIZE, CHANNEL_RECEIVED, CHANNEL_SENT, CONNECTING
from ...flightlog.sites import site_of
from ...flightlog.writer import log
from ...wrapping import argument, around
from ..engines import in_main_thread
from ..records import Call
from . import (
    backends,
    graphs,
    groups,
    methods,
    sharded,
    side_groups,
    side_making,
    sizes,
    transfers,
    works,
)
from .tensors import measure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Callable

    from ...wrapping import Function

# The name that users know; the kind; and the position of the input, counting `self`. Methods that
# can be matched with each other share a name.
_COLLECTIVES: dict[str, tuple[str, str, int]] = {
    "allreduce": ("all_reduce", "collective", 1),
    "allreduce_coalesced": ("all_reduce", "collective", 1),
    "broadcast": ("broadcast", "rooted", 1),
    "reduce": ("reduce", "rooted", 1),
    "gather": ("gather", "rooted", 2),
    "scatter": ("scatter", "rooted", 1),
    "barrier": ("barrier", "collective", 0),
}
for _name, _kind, _methods in (
    ("all_gather", "collective", "allgather _allgather_base all_gather_single allgather_coalesced"),
    ("all_gather", "collective", "all_gather_single_coalesced allgather_into_tensor_coalesced"),
    ("reduce_scatter", "collective", "reduce_scatter _reduce_scatter_base reduce_scatter_single"),
    ("reduce_scatter", "collective", "reduce_scatter_single_coalesced"),
    ("reduce_scatter", "collective", "reduce_scatter_tensor_coalesced"),
    ("all_to_all", "rooted", "alltoall alltoall_base all_to_all_single"),
):
    _COLLECTIVES.update(dict.fromkeys(_methods.split(), (_name, _kind, 2)))
_HAVE_ROOTS = ("broadcast", "reduce", "gather", "scatter")
_ALWAYS_EVEN = ("all_reduce", "broadcast", "reduce")


def _input(args: tuple[Any, ...], at: int) -> Any:
    """Returns the first tensor of an argument if it is a plain, dense one, and otherwise None."""
    found: Any = args[at] if 0 < at < len(args) else None
    while isinstance(found, (list, tuple)) and found:
        found = found[0]
    return found if sizes.is_plain(found) else None


def _size(tensor: Any) -> tuple[int, int]:
    return (ANY, 0) if tensor is None else measure(tensor)


def _job_rank(group: groups.Group, rank: object) -> int:
    peers = group.comm.peers
    return peers[rank] if isinstance(rank, int) and 0 <= rank < len(peers) else ANY


def _begin(call: int, site: int, tensor: Any, *details: int, label: str = "") -> int:
    record = log.begin_async(call, site, *details)
    if tensor is not None:
        log.label(record, label, tensor.shape)
    elif label:
        log.label(record, label)
    if backends.unwatched:
        backends.unwatched.note_thread()
    return record


def _after(token: Any, work: Any, succeeded: bool) -> None:
    if type(token) is side_groups.Call:
        token.hand_over(work, succeeded)
        return
    group, process_group, enqueued, is_collective, operation = token
    group.leave(process_group, enqueued, is_collective)
    if not succeeded:
        group.comm.lose_count()  # it may have been refused before it was sent
        group.last_failed = group.seq * is_collective
    if operation is not None:
        operation.hand_over(work, succeeded)


def _after_waiting(token: Any, work: Any, succeeded: bool) -> None:
    wait, rest = token
    if wait is not None:
        log.end(wait, succeeded)
    _after(rest, work, succeeded)


def _collective(method: str, original: Function) -> Function:
    name, kind, at = _COLLECTIVES[method]
    # Each is indexed by whether the members' sizes must match.
    calls = Call(name, kind), Call(name, kind, must_match=True)
    connecting = log.call(name, "init"), log.call(name, "init", must_match=True)
    agreed_size = sizes.rule_for(method)
    has_root, gathers = name in _HAVE_ROOTS, name == "all_gather"

    def before(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        group = groups.by_id.get(id(args[0]))
        if group is None:
            return side_groups.begin(args[0], "collective")
        root = ANY
        if has_root:
            options = kwargs.get("opts", kwargs.get("root", args[-1]))
            root = _job_rank(group, getattr(options, "rootRank", options))
        enqueued = group.enter(args[0], True)
        site, seq = site_of(caller), group.seq
        log.words[site + 1] += 1
        tensor = _input(args, at)
        nbytes, dtype = _size(tensor)
        agreed = ANY if tensor is None else agreed_size(args, at, nbytes, group.is_nccl)
        must_match = agreed != ANY or (tensor is None and name in _ALWAYS_EVEN)
        call, shaped = calls[must_match], tensor
        if agreed not in (ANY, nbytes):
            nbytes, shaped = agreed, None  # the first tensor's shape would not show what differs
        details = group.comm.key, seq, root, ANY, nbytes, dtype
        group.calls.append((seq, (call, (site, *details))))
        # NCCL connects the members in their first call, which takes minutes in a large job.
        is_first = group.is_nccl and group.is_first() and (tensor is None or tensor.is_cuda)
        label = sharded.module_of(caller) if gathers else ""
        begun = connecting[must_match] if is_first else call.blocking
        record = _begin(begun, site, shaped, *details, label=label)
        return group, args[0], enqueued, True, works.Unfinished(record, call, site)

    return around(original, before, _after)


def _message(name: str, kind: str, has_peer: bool, original: Function) -> Function:
    call, is_send = Call(name, kind), kind == "send"
    connecting = log.call(CONNECTING, "init")

    def before(caller: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        group = groups.by_id.get(id(args[0]))
        peer_name = "dstRank" if is_send else "srcRank"
        member = argument(args, kwargs, 2, peer_name, ANY) if has_peer else ANY
        if group is None:
            aside = side_groups.begin(args[0], "message", member)
            return aside and (None, aside)
        peer = _job_rank(group, member)
        device = transfers.device_of(args[1]) if group.device and len(args) > 1 else None
        tag = argument(args, kwargs, 2 + has_peer, "tag", 0) if device is None else 0  # NCCL's way
        tag = tag if isinstance(tag, int) and 0 <= tag < 2**31 else ANY
        counter = group.comm.channel(peer, tag) + (CHANNEL_SENT if is_send else CHANNEL_RECEIVED)
        if is_send:
            log.words[counter] += 1
        site = site_of(caller)
        tensor = _input(args, 1)
        details = group.comm.key, 0, peer, tag, *_size(tensor)
        is_batched = device is not None and group.is_batching
        record = _begin(call.handed_over if is_batched else call.blocking, site, tensor, *details)
        # In a batch the call waits for no peer, but the group's first one connects all members.
        is_new = not group.has_batched
        wait = log.begin(connecting, site, group.comm.key) if is_batched and is_new else None
        operation: works.Handled | None
        if device is None:
            operation = works.Unfinished(record, call, site, 0 if is_send else counter)
        else:
            entry = f"{name} {group.rank}{'->' if is_send else '<-'}{member}"
            message = transfers.Message(record, call, details, counter, entry)
            operation = _add_to_transfer(group, message, peer, site, device)
        return wait, (group, args[0], group.enter(args[0], False), False, operation)

    return around(original, before, _after_waiting)


def _add_to_transfer(
    group: groups.Group, message: transfers.Message, peer: int, site: int, device: int
) -> transfers.Transfer | None:
    """Returns the transfer that the call's handle will stand for. A batch's comes at its end."""
    transfer, backend = group.batch, group.device
    assert backend is not None
    # The recorder with events numbers a batch as one. None records what a graph captures.
    is_numbered = (transfer is None or not backend.has_events) and not graphs.is_capturing()
    if transfer is None:
        # PyTorch has a stream for a group's batches, and one for each peer or the same again.
        lane = group.name, peer if backend.has_pairs and not group.is_batching else ANY
        transfer = transfers.Transfer(lane, site, device, group.is_batching)
    if is_numbered:
        group.add_transfer(transfer)
    transfer.messages.append(message)
    if message.is_receive:
        group.last_receives[peer] = transfer, message
    if not group.is_batching:
        return transfer
    group.batch, group.has_batched = transfer, True
    return None


def _start_batch(original: Function) -> Function:
    def before(_caller: FrameType, args: tuple[Any, ...], _kwargs: dict[str, Any]) -> None:
        group = groups.by_id.get(id(args[0]))
        if group is not None:
            if group.batch is not None:  # an exception kept it from its end
                group.batch.end(False)
            group.is_batching, group.batch = True, None

    return around(original, before, _after)


def _end_batch(original: Function) -> Function:
    def before(caller: FrameType, args: tuple[Any, ...], _kwargs: dict[str, Any]) -> Any:
        group = groups.by_id.get(id(args[0]))
        if group is None:
            return None
        batch, group.batch, group.is_batching = group.batch, None, False
        # The call itself blocks until peers that are new to each other have connected.
        wait = None if batch is None else batch.block(site_of(caller))
        return wait, (group, args[0], group.enter(args[0], False), False, batch)

    return around(original, before, _after_waiting)


def _uncounted(call: Call, original: Function) -> Function:
    """Wraps what is no collective, but may move PyTorch's count."""

    def before(caller: FrameType, args: tuple[Any, ...], _kwargs: dict[str, Any]) -> Any:
        group = groups.by_id.get(id(args[0]))
        if group is None:
            return None
        site = site_of(caller)
        operation = works.Unfinished(_begin(call.blocking, site, None, group.comm.key), call, site)
        return group, args[0], group.enter(args[0], False), False, operation

    return around(original, before, _after)


def _store_wait(name: str, original: Function) -> Function:
    """Wraps a wait for a store's key, to record it as an operation.

    Any rank might set the key. From outside this would look like a server that is stuck.
    """
    call = log.call(name, "external")

    def before(caller: FrameType, args: tuple[Any, ...], _kwargs: object) -> int | None:
        has_peers = groups.by_id and log.words[AT_SIZE] > 1 and in_main_thread()
        if not has_peers or not args or side_making.is_aside(args[0]):
            return None
        return log.begin(call, site_of(caller))

    return around(original, before, lambda record, _result, succeeded: log.end(record, succeeded))


def install(native: Any) -> None:
    from functools import partial

    wraps: dict[str, Callable[[Function], Function]] = {
        "send": partial(_message, "send", "send", True),
        "recv": partial(_message, "recv", "receive", True),
        "recv_anysource": partial(_message, "recv", "receive", False),
        "monitored_barrier": partial(_uncounted, Call("monitored_barrier", "external")),
        "_start_coalescing": _start_batch,
        "_end_coalescing": _end_batch,
        **{method: partial(_collective, method) for method in _COLLECTIVES},
    }
    methods.wrap(native.Store, {n: partial(_store_wait, f"store.{n}") for n in ("get", "wait")})
    methods.wrap(native.Work, works.WRAPS)
    methods.wrap(native.ProcessGroup, wraps)
    # Only a side group is called as a bare back end: PyTorch calls the others from C++.
    of_backends = (*_COLLECTIVES, "send", "recv", "recv_anysource")
    methods.wrap(native.Backend, {name: wraps[name] for name in of_backends})
