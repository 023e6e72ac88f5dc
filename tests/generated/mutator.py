"""Plants one fault in a legal program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random

from tests.generated.program import (
    ANY,
    HALTS,
    PLAIN_COLLECTIVES,
    ROOTED,
    SIZED,
    SMALL,
    WAITS,
    Call,
    Program,
)

_UNUSED_TAG = 99


@dataclass(frozen=True)
class Fault:
    name: str
    rank: int
    call: Call  # the one that was changed, or put in


# Given the rank's calls from some point on: what takes the place of the first two, or None.
Edit = Callable[[Call, Call, Program], Sequence[Call] | None]


def _wrong_operation(call: Call, after: Call, _program: Program) -> Sequence[Call] | None:
    other = Call("Allreduce" if call.name == "Barrier" else "Barrier", call.comm, nbytes=SMALL)
    return (other, after) if call.name in PLAIN_COLLECTIVES else None


def _wrong_root(call: Call, after: Call, program: Program) -> Sequence[Call] | None:
    if call.name not in ROOTED:
        return None
    members = program.comms[call.comm]
    return replace(call, peer=members[members.index(call.peer) - 1]), after


def _wrong_size(call: Call, after: Call, _program: Program) -> Sequence[Call] | None:
    return (replace(call, nbytes=call.nbytes // 2), after) if call.name in SIZED else None


def _wrong_tag(call: Call, after: Call, _program: Program) -> Sequence[Call] | None:
    return (replace(call, tag=_UNUSED_TAG), after) if call.tag != ANY else None


def _without(*names: str) -> Edit:
    return lambda call, after, _program: (after,) if call.name in names else None


def _swapped(call: Call, after: Call, _program: Program) -> Sequence[Call] | None:
    blocking = (*PLAIN_COLLECTIVES, "Send", "Ssend", "Recv", "Sendrecv")
    return (after, call) if call != after and {call.name, after.name} <= {*blocking} else None


_EDITS: dict[str, Edit] = {
    "wrong operation": _wrong_operation,
    "wrong root": _wrong_root,
    "wrong size": _wrong_size,
    "wrong tag": _wrong_tag,
    "skipped collective": _without(*PLAIN_COLLECTIVES),
    "skipped send": _without("Send", "Ssend"),
    "skipped receive": _without("Recv"),
    "swapped calls": _swapped,
}
FAULTS = (*_EDITS, *HALTS)


def mutate(program: Program, name: str, rng: Random) -> tuple[Program, Fault] | None:
    """None if the program has no place for this fault. The result need not hang."""
    places = [(rank, at) for rank, calls in enumerate(program.ranks) for at in range(len(calls))]
    rng.shuffle(places)
    for rank, at in places:
        calls = [*program.ranks[rank], Call("sleep")]
        if name in HALTS:
            # A rank that left with a request open would free its buffer under MPI's hands.
            if name in ("exit", "raise") and _has_open_requests(calls[at:]):
                continue
            fault, new = Fault(name, rank, Call(name)), (Call(name), *calls[at : at + 2])
        elif (edited := _EDITS[name](calls[at], calls[at + 1], program)) is not None:
            fault, new = Fault(name, rank, calls[at]), (*edited,)
        else:
            continue
        ranks = list(program.ranks)
        ranks[rank] = [*calls[:at], *new, *calls[at + 2 :]]
        return Program(program.comms, ranks), fault
    return None


def _has_open_requests(rest: list[Call]) -> bool:
    started = {request for call in rest if call.name not in WAITS for request in call.requests}
    return any(request not in started for call in rest for request in call.requests)
