"""For one unfinished operation: which ranks have not yet done their part."""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

from hangwatch.model.evidence import Evidence
from hangwatch.model.operation import ANY, SEQUENCED, Communicator, Operation
from hangwatch.model.ranges import parse_ranges
from hangwatch.model.rank import RankState
from hangwatch.probe.layout import TAG_CLASSES

NOBODY: frozenset[int] = frozenset()


class Need(NamedTuple):
    operation: Operation
    ranks: frozenset[int]  # empty: everyone has, and the data is on its way
    every: bool  # it cannot finish without each of them; otherwise any one might be enough
    exact: bool  # fit for a proof


def _tag_class(tag: int) -> int:
    return ANY if tag == ANY else tag % TAG_CLASSES


def _fits(wanted: int, found: int) -> bool:
    return wanted in (ANY, found)


class Needs:
    """Ranks in the same collective get the same set object, which keeps large jobs linear."""

    def __init__(self, evidence: Evidence) -> None:
        self._size = evidence.size
        # The ranks whose flight logs can be believed.
        self._known = {
            rank: state
            for rank, state in evidence.ranks.items()
            if state.probed and rank not in evidence.silent
        }
        self._missing: dict[object, tuple[frozenset[int], bool]] = {}

    @cached_property
    def everyone(self) -> frozenset[int]:
        return frozenset(range(self._size))

    def of(self, state: RankState, operation: Operation) -> Need:
        comm = state.communicator(operation.comm)
        if comm is None or operation.kind == "external":
            return Need(operation, self.everyone, every=False, exact=False)
        if operation.kind == "receive":
            return self._of_receive(state, operation, comm)
        if operation.kind == "send":
            return self._of_send(state, operation, comm)
        key = (
            comm.key,
            operation.kind,
            operation.seq,
            operation.label if operation.kind == "named" else "",
        )
        if key not in self._missing:
            self._missing[key] = self._find_missing(operation, comm)
        missing, exact = self._missing[key]
        if state.rank in missing:
            missing, exact = missing - {state.rank}, False
        return Need(operation, missing, operation.kind != "rooted", exact and comm.exact)

    def _find_missing(
        self, operation: Operation, comm: Communicator
    ) -> tuple[frozenset[int], bool]:
        missing, exact = set(), True
        for member in parse_ranges(comm.members):
            state = self._known.get(member)
            theirs = state.communicator(comm.key) if state else None
            if state is None or not _has_posted(state, theirs, operation):
                missing.add(member)
                # No entry usually means "not there yet", but it may have been dropped long ago.
                if state and state.complete and operation.kind != "init":
                    exact &= theirs is not None and theirs.exact
        return frozenset(missing), exact

    @cached_property
    def _sent(self) -> dict[tuple[int, int], Counter[tuple[int, int]]]:
        """For each communicator and destination, the messages begun, by sender and tag class."""
        sent: dict[tuple[int, int], Counter[tuple[int, int]]] = {}
        for rank, state in self._known.items():
            for comm in state.communicators:
                for channel in comm.channels:
                    if channel.sent:
                        inbox = sent.setdefault((comm.key, channel.peer), Counter())
                        inbox[rank, channel.tag_class] += channel.sent
        return sent

    def unreceived(self, state: RankState, comm: Communicator, source: int, tag: int) -> int:
        """At most how many messages that fit have been sent to this rank and not yet received."""
        inbox = self._sent.get((comm.key, state.rank), Counter())

        def surplus(peer: int, tag_class: int) -> int:
            sent = sum(n for (p, t), n in inbox.items() if _fits(peer, p) and _fits(tag_class, t))
            return sent - sum(
                channel.received
                for channel in comm.channels
                if _fits(peer, channel.peer) and _fits(tag_class, channel.tag_class)
            )

        # A wildcard receive does not say what it took, so only the wider totals count it.
        return min(surplus(p, t) for p in {source, ANY} for t in {_tag_class(tag), ANY})

    def _counts_are_exact(self, ranks: frozenset[int], key: int) -> bool:
        if (ranks, key) not in self._missing:
            # A rank that is still moving sends no counts, but it is part of no proof either.
            states = (self._known.get(rank) for rank in ranks)
            comms = (state.communicator(key) for state in states if state and state.complete)
            self._missing[ranks, key] = ranks, all(comm and comm.exact for comm in comms)
        return self._missing[ranks, key][1]

    def _of_receive(self, state: RankState, operation: Operation, comm: Communicator) -> Need:
        peers = parse_ranges(comm.members) if operation.peer == ANY else frozenset({operation.peer})
        if self.unreceived(state, comm, operation.peer, operation.tag) <= 0:
            exact = comm.exact and self._counts_are_exact(peers, comm.key)
            return Need(operation, peers, every=False, exact=exact)
        # The surplus may be for another receive, or have gone to a wildcard.
        rivals = sum(o.kind == "receive" and o.comm == comm.key for o in state.pending) > 1
        wildcards = any(ANY in (c.peer, c.tag_class) and c.received for c in comm.channels)
        return Need(operation, peers if rivals or wildcards else NOBODY, every=False, exact=False)

    def _of_send(self, state: RankState, operation: Operation, comm: Communicator) -> Need:
        peers = frozenset({operation.peer}) if operation.peer != ANY else self.everyone
        receiver = self._known.get(operation.peer)
        theirs = receiver.communicator(comm.key) if receiver else None
        if receiver is None or theirs is None:
            return Need(operation, peers, every=False, exact=False)
        expects = any(
            other.kind == "receive"
            and other.comm == comm.key
            and _fits(other.peer, state.rank)
            and _fits(other.tag, operation.tag)
            for other in receiver.pending
        )
        if expects or self.unreceived(receiver, theirs, state.rank, operation.tag) <= 0:
            return Need(operation, NOBODY, every=False, exact=False)
        # Of several requests in one wait, this may be a small message that left long ago.
        buffered = operation.mode != "blocking" and _has_other_parts(state, operation)
        return Need(
            operation, peers, every=False, exact=comm.exact and theirs.exact and not buffered
        )


def _has_other_parts(state: RankState, operation: Operation) -> bool:
    return sum(other.awaited_by == operation.awaited_by for other in state.pending) > 1


def _has_posted(state: RankState, comm: Communicator | None, operation: Operation) -> bool:
    if operation.mode == "queued" and any(other.is_callback for other in state.pending):
        return False  # its engine has not come as far as its program has
    if operation.kind in SEQUENCED:
        raised = any(
            o.failed and (o.comm, o.seq) == (operation.comm, operation.seq) for o in state.recent
        )
        return comm is not None and comm.seq >= operation.seq and not (raised and state.exit)
    if operation.kind == "finalize":
        return state.life == "gone" or any(
            o.kind == "finalize" for o in state.pending + state.recent
        )
    if any(other.kind == "join" for other in state.pending):
        return True
    if operation.mode == "queued" and comm is not None:
        # An engine does not say when an operation ends, so this one may be older than `recent`.
        unfinished = [other.tag for other in state.pending if other.comm == comm.key]
        if operation.tag < min(unfinished, default=comm.seq + 1):
            return True
    return any(
        (other.kind, other.comm, other.label) == (operation.kind, operation.comm, operation.label)
        and other.seq >= operation.seq
        for other in state.pending + state.recent
    )
