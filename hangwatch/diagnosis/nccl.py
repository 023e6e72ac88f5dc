"""Joins the ranks' NCCL traces. A process knows its own place in a communicator, and no other's."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from hangwatch.model.nccl import NcclComm, NcclOperation
from hangwatch.model.operation import ANY
from hangwatch.model.ranges import format_ranges
from hangwatch.model.rank import RankState
from hangwatch.probe.members import folded


class Group:
    """One communicator, as all of its members see it."""

    def __init__(self) -> None:
        self.places: dict[int, tuple[int, NcclComm]] = {}  # by its own ranks: the job's, and a view

    def rank_at(self, place: int) -> int:
        return self.places[place][0] if place in self.places else ANY

    @cached_property
    def members(self) -> str:
        """Its ranks in the job, as ranges. Empty unless every one has a trace."""
        is_whole = all(comm.size == len(self.places) for _, comm in self.places.values())
        return folded(format_ranges(rank for rank, _ in self.places.values())) if is_whole else ""

    @cached_property
    def passed(self) -> int:
        """The last collective that every member has called, and that none is known to be in."""
        return min(
            min((op.seq - 1 for op in unfinished(comm) if op.seq), default=comm.seq)
            for _, comm in self.places.values()
        )

    def inside_and_behind(self) -> tuple[frozenset[int], frozenset[int]]:
        """Returns the ranks whose GPUs are in a collective, and those that have only queued it."""
        heads = [
            (rank, work[0]) for rank, comm in self.places.values() if (work := unfinished(comm))
        ]
        begun = {op.seq for _, op in heads if op.begun and op.seq}
        inside = frozenset(rank for rank, op in heads if op.begun and op.seq)
        return inside, frozenset(rank for rank, op in heads if op.seq in begun) - inside

    def stopped_links(self) -> Iterator[tuple[int, int]]:
        """Yields sender and receiver where one waits for data that the other has sent."""
        sent = {
            (place, link.peer, link.lane): link.sent
            for place, (_, comm) in self.places.items()
            for link in comm.links
        }
        for place, (rank, comm) in self.places.items():
            for link in comm.links if any(op.begun for op in unfinished(comm)) else ():
                if link.received < min(link.expected, sent.get((link.peer, place, link.lane), 0)):
                    yield self.rank_at(link.peer), rank


def groups_of(ranks: Mapping[int, RankState]) -> dict[int, Group]:
    """Returns the communicators, by their hashes."""
    groups: dict[int, Group] = {}
    for rank, state in ranks.items():
        for comm in state.nccl.comms if state.nccl else ():
            if comm.hash not in groups:
                groups[comm.hash] = Group()
            groups[comm.hash].places[comm.rank] = rank, comm
    return groups


def unfinished(comm: NcclComm) -> list[NcclOperation]:
    """Returns the operations that the GPU was given, and has not ended."""
    return [op for op in comm.operations if op.launched and op.duration is None]


def work_of(state: RankState) -> list[tuple[NcclComm, NcclOperation]]:
    """Returns the unfinished operations of all of a rank's communicators, oldest first."""
    comms = state.nccl.comms if state.nccl else ()
    work = [(comm, op) for comm in comms for op in unfinished(comm)]
    return sorted(work, key=lambda item: item[1].index)


def hidden_work(state: RankState) -> str:
    """Names an earlier operation that the GPU may still be in, since NCCL does not report it."""
    assert state.nccl is not None
    first = work_of(state)[0][1].index
    names = [
        operation.name
        for comm in state.nccl.comms
        for operation in comm.operations
        if not operation.launched and operation.duration is None and operation.index < first
    ]
    if not state.nccl.direct:  # the framework knows what has ended
        pending = {operation.name.replace("_", "").lower() for operation in state.pending}
        names = [name for name in names if name.lower() in pending]
    return next(reversed(names), "")
