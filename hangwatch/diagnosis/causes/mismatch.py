"""collective-mismatch: ranks disagree on the operation, its root, its size or its tensor's name."""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from hangwatch.diagnosis import words
from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.verdicts import culprit_in, verdict
from hangwatch.diagnosis.waits import Wait
from hangwatch.model.operation import ANY, SEQUENCED, Operation
from hangwatch.model.ranges import name_ranks, parse_ranges
from hangwatch.model.rank import RankState
from hangwatch.model.verdict import Confidence, Verdict
from hangwatch.probe.flightlog.layout import CONNECTING, UNNAMED

Calls = Mapping[int, Operation]  # by rank

_SAME = {"barrier": "Barrier", "Clone": "Dup", "Dup_with_info": "Dup", "Idup_with_info": "Idup"}

Sides = list[list[int]]  # the ranks that agree with each other, fewest first


def _same_order(calls: Calls, sides: Sides) -> str:
    return (
        f"every member must call the same collectives in the same order: find the condition that "
        f"takes {name_ranks(sides[0])} to {words.call(calls[sides[0][0]])}, and "
        f"{name_ranks(sides[-1])} to {words.call(calls[sides[-1][0]])}."
    )


def _same_root(calls: Calls, sides: Sides) -> str:
    return f"give {words.call(calls[sides[0][0]])} the same root on every member."


def _same_size(calls: Calls, sides: Sides) -> str:
    odd, usual = calls[sides[0][0]], calls[sides[-1][0]]
    given = f"{name_ranks(sides[0])} gave {words.payload(odd)}, not {words.payload(usual)}"
    if odd.site and usual.site and odd.site.place != usual.site.place:
        return f"{given}. If these are different calls, {_same_order(calls, sides)}"
    if odd.dtype != usual.dtype:
        return f"convert the data to one type before {words.call(odd)}: {given}."
    return (
        f"pad the data to one size before {words.call(odd)}, or drop a short last batch: {given}."
    )


class _Aspect(NamedTuple):
    """Something that the members must agree on."""

    read: Callable[[Operation], Hashable]  # None if it is unknown
    say: Callable[[Operation], str]
    advise: Callable[[Calls, Sides], str]


_ASPECTS = (
    _Aspect(
        lambda op: None if op.name in (UNNAMED, CONNECTING) else _SAME.get(op.name, op.name),
        lambda op: op.name,
        _same_order,
    ),
    _Aspect(
        lambda op: None if op.peer == ANY else op.peer,
        lambda op: f"{op.name} with rank {op.peer} as its root",
        _same_root,
    ),
    _Aspect(
        lambda op: op.nbytes if op.must_match and op.nbytes != ANY else None,
        lambda op: f"{op.name} with {op.nbytes:,} bytes",
        _same_size,
    ),
)


def rule(case: Case) -> Verdict | None:
    stuck_on: dict[
        int, int
    ] = {}  # a communicator, and one rank that is stuck in a collective of it
    for rank, wait in case.waits.items():
        if wait.blocking or wait.call.mode == "queued" or _is_in_thread(wait):
            for need in wait.needs:
                if need.operation.kind in SEQUENCED:
                    stuck_on.setdefault(need.operation.comm, rank)
    for rank, state in case.living.items():
        if rank not in case.waits and (queued := _stands_behind(case, state)):
            stuck_on.setdefault(queued.comm, rank)
    found = (_on_communicator(case, key, rank) for key, rank in stuck_on.items())
    return next((verdict for verdict in found if verdict), None)


def _stands_behind(case: Case, state: RankState) -> Operation | None:
    """Returns a collective whose result a quiet rank may be waiting for, unseen."""
    for operation in state.pending:
        if operation.kind in SEQUENCED and operation.may_have_finished:
            return operation if case.quiet(state) >= case.timeouts.still.seconds else None
    return None


def _is_in_thread(wait: Wait) -> bool:
    """Tells whether the main thread waits for another one, which is inside a call."""
    return wait.call.mode == "blocking" and not wait.call.in_main_thread


def _on_communicator(case: Case, key: int, member: int) -> Verdict | None:
    comm = case.ranks[member].communicator(key)
    by_seq: dict[int, dict[int, Operation]] = {}
    reached = []
    for rank in parse_ranges(comm.members) if comm else ():
        state = case.heard.get(rank)
        theirs = state and state.communicator(key)
        # Until all have come to a stop, the job may still be getting somewhere, and the few that
        # arrived first would be taken for the majority.
        settled = rank in case.waits or rank in case.left or (state and _stands_behind(case, state))
        if not (state and theirs and theirs.exact and settled and case.stood_still(state)):
            return None
        reached.append(theirs.seq)
        for operation in state.recent + state.pending:
            if operation.comm == key and operation.kind in SEQUENCED:
                by_seq.setdefault(operation.seq, {})[rank] = operation
    for seq in sorted(by_seq):
        # Members that are far ahead no longer say what they called.
        forgotten = sum(last >= seq for last in reached) - len(by_seq[seq])
        where = words.as_collective(seq, comm) if comm else ""
        if found := of_calls(case, by_seq[seq], where, forgotten):
            return found
    return None


def of_calls(case: Case, calls: Calls, where: str, unheard: int) -> Verdict | None:
    """Judges the calls under one number. Those of `unheard` more members might tip the vote."""
    for read, say, advise in _ASPECTS:
        sides = _sides(calls, read)
        if len(sides) > 1:
            sure = not unheard or unheard < len(sides[-1]) - len(sides[-2])
            confidence: Confidence = "proven" if sure else "possible"
            return _explain(case, calls, sides, say, where, advise(calls, sides), confidence)
    return None


def of_names(case: Case, calls: Calls, confidence: Confidence) -> Verdict | None:
    """Returns a verdict on a cycle whose ranks have submitted different names, or None.

    Horovod matches tensors by name, so ranks that differ wait for each other.
    """
    sides = _sides(calls, lambda op: (op.name, op.label))
    if len(sides) < 2 or len({(op.kind, op.comm) for op in calls.values()}) > 1:
        return None
    if next(iter(calls.values())).kind != "named":
        return None
    advice = (
        "all ranks must submit the same names. Look for a name or a call that depends on the "
        "rank, or for shards of unequal length."
    )
    return _explain(
        case, calls, sides, lambda op: f'{op.name} of "{op.label}"', "", advice, confidence
    )


def _sides(calls: Calls, read: Callable[[Operation], Hashable]) -> Sides:
    sides: dict[Hashable, list[int]] = {}
    for rank, operation in calls.items():
        sides.setdefault(read(operation), []).append(rank)
    sides.pop(None, None)
    return sorted(sides.values(), key=lambda ranks: (len(ranks), min(ranks)))


def _explain(
    case: Case,
    calls: Calls,
    sides: Sides,
    say: Callable[[Operation], str],
    where: str,
    advice: str,
    confidence: Confidence,
) -> Verdict:
    tie = len(sides[-1]) == len(sides[-2])
    blamed = [rank for side in (sides if tie else sides[:-1]) for rank in side]
    shown = sides if len(sides) <= 3 else [*sides[:2], sides[-1]]
    *odd, usual = (f"{name_ranks(side)} called {say(calls[side[0]])}" for side in shown)
    summary = f"{' and '.join(odd)} where {usual}" + (where and f", {where}")
    culprits = []
    for rank in blamed:
        call = calls[rank]
        doing = "in " if call.duration is None else "called "
        doing += words.operation(call, case.ranks[rank])
        culprits.append(culprit_in(case, rank, call, doing))
    return verdict(case, "collective-mismatch", confidence, summary, advice, culprits)
