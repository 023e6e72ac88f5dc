"""What a rank holds in MPI while others wait: a matched message, or a lock on a window."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from hangwatch.model.operation import ANY, Channel, Communicator, Operation
from hangwatch.model.ranges import parse_ranges
from hangwatch.model.rank import RankState
from hangwatch.probe.flightlog.layout import EXCLUSIVE_LOCK, SHARED_LOCK, TAG_CLASSES

_LOCK_CALLS = ("Win.Lock", "Win.Unlock", "Win.Flush")


class Hold(NamedTuple):
    what: Literal["message", "lock", "epoch"]
    waiter: int
    holders: frozenset[int]


def is_receiving_matched(operation: Operation) -> bool:
    return operation.name.startswith("Message.")


def is_locking(operation: Operation) -> bool:
    return operation.name.startswith(_LOCK_CALLS)


def _takers(comm: Communicator, sender: int, send: Operation) -> list[Channel]:
    return [
        channel
        for channel in comm.channels
        if channel.received and channel.peer in (ANY, sender)
        if channel.tag_class in (ANY, send.tag % TAG_CLASSES)
    ]


def may_hold(receiver: RankState, sender: int, send: Operation) -> bool:
    """Tells whether a rank has matched a message that fits this send, and is receiving none."""
    comm = receiver.communicator(send.comm)
    held = comm is not None and any(channel.held for channel in _takers(comm, sender, send))
    return held and not any(map(is_receiving_matched, receiver.pending))


def surely_holds(theirs: Communicator, sender: int, send: Operation) -> bool:
    """Tells whether what is held is the sender's last message, given that all were matched."""
    first, *others = _takers(theirs, sender, send)
    is_last = not others and first.peer == sender and first.held == first.received
    return is_last and send.mode == "blocking"


def lock_holders(ranks: Mapping[int, RankState], call: Operation) -> frozenset[int]:
    """Returns the ranks with a lock that stands in the way of this call."""
    return frozenset(rank for rank, state in ranks.items() if _is_in_the_way(state, call))


def _is_in_the_way(state: RankState, call: Operation) -> bool:
    # Some libraries only ask for a lock when it is released, so such a rank may not have it yet.
    if any(is_locking(o) and (o.comm, o.peer) == (call.comm, call.peer) for o in state.pending):
        return False
    comm = state.communicator(call.comm)
    conflicting = (EXCLUSIVE_LOCK, SHARED_LOCK) if call.tag == EXCLUSIVE_LOCK else (EXCLUSIVE_LOCK,)
    return any(
        channel.held and channel.tag_class in conflicting
        for channel in (comm.channels if comm else ())
        if ANY in (call.peer, channel.peer) or channel.peer == call.peer
    )


def unsure_members(ranks: Mapping[int, RankState], comm: Communicator) -> frozenset[int]:
    """Returns the members of a window whose locks are not known, as those of a moving rank."""
    members = parse_ranges(comm.members)
    return frozenset(rank for rank in members if rank not in ranks or not ranks[rank].complete)


def hold_among(ranks: Mapping[int, RankState], calls: Mapping[int, Operation]) -> Hold | None:
    """Returns the hold through which a cycle of these calls runs, if there is one."""
    for rank, call in calls.items():
        if call.kind == "send" and call.peer in calls and may_hold(ranks[call.peer], rank, call):
            return Hold("message", rank, frozenset({call.peer}))
        if is_locking(call) and (holders := lock_holders(ranks, call)):
            return Hold("lock", rank, holders)
        if call.name in ("Win.Start", "Win.Wait"):
            return Hold("epoch", rank, frozenset({call.peer}))
    return None
