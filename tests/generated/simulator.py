"""Plays a program on a virtual clock, as some MPI library might, and keeps what happened.

What the standard leaves open is drawn by lot: which members a rooted collective lets leave early,
and whether a transfer goes on while one of its sides is outside MPI.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from random import Random

from tests.generated.program import (
    ANY,
    COLLECTIVES,
    DELAYS,
    HALTS,
    RECEIVES,
    SENDS,
    SIZED,
    SMALL,
    WAITS,
    Call,
    Program,
)

_CALL_S = 0.001
# The parent of each place in a tree whose root is 0: flat, a chain, binary, and two binomials.
_TREES: tuple[Callable[[int], int], ...] = (
    lambda place: 0,
    lambda place: place - 1,
    lambda place: (place - 1) // 2,
    lambda place: place & (place - 1),
    lambda place: place - (1 << place.bit_length() - 1),
)
Steps = Iterator[float | Callable[[], bool]]  # a time to pass, or a condition to wait for


@dataclass(eq=False)
class Act:
    """One call of one rank, or one half of a Sendrecv, as it really went."""

    rank: int
    call: Call
    role: str  # collective, send, receive, wait, finalize, or the name of a delay or halt
    begin: float
    end: float = inf
    peer: int = ANY
    seq: int = 0
    match: "Act | None" = None  # the other end of a message
    parts: "list[Act]" = field(default_factory=list)  # what a wait waits for

    @property
    def is_buffered(self) -> bool:
        """A small send is over at once, whether or not anybody receives it."""
        return self.role == "send" and self.call.nbytes <= SMALL and self.call.name != "Ssend"

    @cached_property
    def signature(self) -> tuple[str, int, int]:
        """What all members of a collective have to agree on."""
        call = self.call
        return call.name, call.peer, call.nbytes if call.name in SIZED else 0


@dataclass
class History:
    program: Program
    acts: list[list[Act]]  # of each rank
    meetings: dict[tuple[int, int], dict[int, Act]]  # by communicator and number, then by rank
    ended: float = 0.0  # the last time that anything happened

    @property
    def hangs(self) -> bool:
        return any(acts[-1].end == inf for acts in self.acts)


def simulate(program: Program, rng: Random) -> History:
    return _Library(program, rng).play()


class _Library:
    def __init__(self, program: Program, rng: Random) -> None:
        self.rng, self.now = rng, 0.0
        self.history = History(program, [[] for _ in program.ranks], {})
        lot = rng.random()
        self.synchronises, self.parent = lot < 0.25, Random(lot).choice(_TREES)
        self.progresses_alone = rng.random() < 0.5
        self.last_inside = [0.0] * program.size  # inf while a rank is inside a call
        self.unmatched: dict[tuple[int, int], list[Act]] = {}  # by communicator and receiver
        self.seqs: Counter[tuple[int, int]] = Counter()
        self.finalizing = 0
        self.needs: dict[Act, list[int]] = {}  # of each collective

    def play(self) -> History:
        players = [self.player(rank) for rank in range(self.history.program.size)]
        alarms = [(0.0, rank) for rank in range(len(players))]
        blocked: dict[int, Callable[[], bool]] = {}
        while alarms:
            self.now, rank = heapq.heappop(alarms)
            step = next(players[rank], None)
            if callable(step):
                blocked[rank] = step
            elif step is not None:
                heapq.heappush(alarms, (self.now + step, rank))
            for rank in [rank for rank, is_ready in blocked.items() if is_ready()]:
                del blocked[rank]
                heapq.heappush(alarms, (self.now + self.rng.uniform(0.1, 1) * _CALL_S, rank))
        self.history.ended = self.now
        return self.history

    def begin(self, rank: int, call: Call, role: str, peer: int = ANY) -> Act:
        act = Act(rank, call, role, self.now, peer=peer)
        self.history.acts[rank].append(act)
        return act

    def player(self, rank: int) -> Steps:
        requests: dict[int, Act] = {}
        for call in self.history.program.ranks[rank]:
            yield _CALL_S
            if call.name in DELAYS:
                delay = self.begin(rank, call, call.name)
                yield call.seconds
                delay.end = self.now
            elif call.name in HALTS:
                self.begin(rank, call, call.name)
                if call.name in ("exit", "raise"):
                    break
                return
            else:
                self.last_inside[rank] = inf
                yield from self.communicate(rank, call, requests)
                self.last_inside[rank] = self.now
        yield _CALL_S
        self.last_inside[rank] = inf
        finalize = self.begin(rank, Call("MPI_Finalize"), "finalize")
        self.finalizing += 1
        yield lambda: self.finalizing == self.history.program.size
        finalize.end = self.now

    def communicate(self, rank: int, call: Call, requests: dict[int, Act]) -> Steps:
        if call.name in WAITS:
            parts = [requests[n] for n in call.requests if requests[n].end == inf]
        else:
            parts = self.post(rank, call)
            if call.requests:
                requests[call.requests[0]] = parts[0]
                return
        ending = []
        if call.name in WAITS or len(parts) > 1:
            ending.append(self.begin(rank, call, "wait"))
            ending[0].parts = parts
        enough = any if call.name == "Waitany" else all
        yield lambda: enough(map(self.can_end, parts))
        ending += [next(filter(self.can_end, parts))] if enough is any else parts
        for act in ending:
            act.end = self.now

    def post(self, rank: int, call: Call) -> list[Act]:
        if call.name in COLLECTIVES:
            act = self.begin(rank, call, "collective", call.peer)
            self.seqs[call.comm, rank] += 1
            act.seq = self.seqs[call.comm, rank]
            self.history.meetings.setdefault((call.comm, act.seq), {})[rank] = act
            self.needs[act] = self.needed_by(act)
            return [act]
        halves = []
        if call.name not in RECEIVES:
            halves.append(self.begin(rank, call, "send", call.peer))
        if call.name not in SENDS:
            halves.append(self.begin(rank, call, "receive", call.source if halves else call.peer))
        for half in halves:
            self.match(half)
        return halves

    def match(self, new: Act) -> None:
        receiver = new.peer if new.role == "send" else new.rank
        queue = self.unmatched.setdefault((new.call.comm, receiver), [])
        for old in queue:
            send, receive = (new, old) if new.role == "send" else (old, new)
            fits = receive.peer in (ANY, send.rank) and receive.call.tag in (ANY, send.call.tag)
            if old.role != new.role and fits:
                old.match, new.match = new, old
                queue.remove(old)
                return
        queue.append(new)

    def attends(self, rank: int, since: float) -> bool:
        return self.progresses_alone or self.last_inside[rank] >= since

    def can_end(self, act: Act) -> bool:
        if act.role == "collective":
            meeting = self.history.meetings[act.call.comm, act.seq]
            for rank in self.needs[act]:
                if rank not in meeting or meeting[rank].signature != act.signature:
                    return False
            if not act.call.requests:
                return True
            present = [meeting[rank] for rank in self.needs[act]]
            whole_at = max((other.begin for other in present), default=0.0)
            return all(self.attends(other.rank, whole_at) for other in present)
        if act.is_buffered or (act.match and act.match.is_buffered):
            return True
        return act.match is not None and self.attends(act.match.rank, act.begin)

    def needed_by(self, act: Act) -> list[int]:
        """A rooted collective goes along a tree. Only large data makes a sender wait."""
        members, call = self.history.program.comms[act.call.comm], act.call
        if self.synchronises or call.peer == ANY:
            return members
        shift = members.index(call.peer)
        tree = members[shift:] + members[:shift]
        own = tree.index(act.rank)

        def path(place: int) -> list[int]:
            return [place, *path(self.parent(place))] if place else [0]

        above, below = path(own), [at for at in range(len(tree)) if own in path(at)]
        needed = below if call.name in ("Reduce", "Gather", "gather") else above
        if call.nbytes > SMALL:
            needed = [*needed, *above[1:2], *(at for at in below if at and self.parent(at) == own)]
        return [tree[place] for place in needed]
