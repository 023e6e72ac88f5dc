"""Turns the NCCL calls that only its trace has seen into operations like any other."""

from collections.abc import Mapping

from msgspec.structs import replace

from hangwatch.diagnosis.nccl import Group, groups_of, unfinished
from hangwatch.model.nccl import NcclComm, NcclOperation
from hangwatch.model.operation import Communicator, Operation, OperationKind
from hangwatch.model.rank import RankState

_KINDS: dict[str, OperationKind] = {
    "Send": "send",
    "Recv": "receive",
    "Broadcast": "rooted",
    "Reduce": "rooted",
}


def with_direct_calls(ranks: Mapping[int, RankState]) -> dict[int, RankState]:
    """Adds the NCCL calls that no adapter saw to each rank's operations and communicators."""
    direct = [state for state in ranks.values() if state.nccl and state.nccl.direct]
    groups = groups_of(ranks) if direct else {}
    return {**ranks, **{state.rank: _with_calls(state, groups) for state in direct}}


def _with_calls(state: RankState, groups: Mapping[int, Group]) -> RankState:
    assert state.nccl is not None
    # A process with several GPUs in a communicator has come as far as the last of them.
    slowest: dict[int, NcclComm] = {}
    for comm in sorted(state.nccl.comms, key=lambda comm: (comm.seq, -len(unfinished(comm)))):
        slowest.setdefault(comm.hash, comm)
    comms, calls = [], []
    for comm in slowest.values():
        group = groups[comm.hash]
        key = comm.hash // 2 + 1 if group.members else 0
        if key:
            channels = tuple(replace(c, peer=group.rank_at(c.peer)) for c in comm.messages)
            name = f"NCCL communicator {comm.hash:#x}"
            comms.append(Communicator(key, name, group.members, comm.seq, comm.exact, channels))
        calls += [_call(op, key, group) for op in comm.operations]
    calls.sort(key=lambda call: call.index)
    return replace(
        state,
        communicators=(*state.communicators, *comms),
        pending=(*state.pending, *(call for call in calls if call.duration is None)),
        recent=(*state.recent, *(call for call in calls if call.duration is not None)),
        complete=state.complete and state.nccl.complete,
    )


def _call(op: NcclOperation, key: int, group: Group) -> Operation:
    duration = op.duration
    # NCCL does not report this one's end. It is taken to last while any member is behind.
    if duration is None and not op.launched and (not key or op.seq <= group.passed):
        duration = 0.0
    return Operation(
        index=op.index,
        name=op.name,
        kind=_KINDS.get(op.name, "collective"),
        mode="queued",
        comm=key,
        seq=op.seq,
        peer=group.rank_at(op.peer),
        nbytes=op.nbytes,
        must_match=bool(op.seq),
        dtype=op.dtype,
        age=op.age,
        duration=duration,
    )
