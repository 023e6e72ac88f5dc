"""Decides on operations whose end nothing reports, from what the other ranks have begun."""

from collections.abc import Mapping

from msgspec.structs import replace

from hangwatch.diagnosis.deaths import timed_out
from hangwatch.model.operation import Operation
from hangwatch.model.ranges import parse_ranges
from hangwatch.model.rank import RankState
from hangwatch.model.timeouts import Timeouts


def settled(ranks: Mapping[int, RankState], timeouts: Timeouts) -> Mapping[int, RankState]:
    """Counts each such operation as queued if a rank has yet to do its part, and else drops it."""
    # A rank with a signature has none, and is quicker to pass over.
    unsure = [state for state in ranks.values() if not state.signature and _has_any(state)]
    if not unsure:
        return ranks
    counts = _Counts(ranks, timeouts)
    found = dict(ranks)
    for state in unsure:
        pending, recent = (counts.settle(state, each) for each in (state.pending, state.recent))
        found[state.rank] = replace(state, pending=pending, recent=recent)
    return found


def _has_any(state: RankState) -> bool:
    operations = state.pending + state.recent if state.exit else state.pending
    return any(operation.unconfirmed for operation in operations)


class _Counts:
    def __init__(self, ranks: Mapping[int, RankState], timeouts: Timeouts) -> None:
        self._ranks, self._timeouts = ranks, timeouts
        self._least: dict[int, int] = {}  # by communicator: what all of its members have begun

    def settle(self, state: RankState, operations: tuple[Operation, ...]) -> tuple[Operation, ...]:
        kept = []
        for operation in operations:
            if not operation.unconfirmed:
                kept.append(operation)
            elif operation.is_unseen_work:
                if timed_out(state, self._timeouts) is not None:
                    kept.append(operation)
            elif self._lacks_a_rank(state, operation):
                kept.append(replace(operation, mode="queued"))
        return tuple(kept)

    def _lacks_a_rank(self, state: RankState, operation: Operation) -> bool:
        comm = state.communicator(operation.comm)
        if comm is None or not comm.exact:
            return False
        if operation.kind == "receive":
            sender = self._ranks.get(operation.peer)
            theirs = sender.communicator(comm.key) if sender and sender.complete else None
            received = sum(c.received for c in comm.channels if c.peer == operation.peer)
            sent = sum(c.sent for c in theirs.channels if c.peer == state.rank) if theirs else 0
            return theirs is not None and sent < received
        if comm.key not in self._least:
            members = (self._ranks.get(rank) for rank in parse_ranges(comm.members))
            views = (member.communicator(comm.key) for member in members if member)
            self._least[comm.key] = min((view.seq for view in views if view), default=comm.seq)
        return self._least[comm.key] < operation.seq
