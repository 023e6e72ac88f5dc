"""collective-mismatch: ranks disagree on the operation, its root, its size or its tensor's name."""

from collections.abc import Callable, Hashable, Mapping

from hangwatch.diagnosis import words
from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.verdicts import culprit_in, verdict
from hangwatch.model.operation import ANY, SEQUENCED, Operation
from hangwatch.model.ranges import name_ranks, parse_ranges
from hangwatch.model.verdict import Confidence, Verdict

Calls = Mapping[int, Operation]  # by rank

_SAME = {"barrier": "Barrier", "Clone": "Dup", "Dup_with_info": "Dup", "Idup_with_info": "Idup"}

# What members must agree on: how to read it (None: unknown), how to say it, and what to check.
_ASPECTS: tuple[tuple[Callable[[Operation], Hashable], Callable[[Operation], str], str], ...] = (
    (
        lambda op: _SAME.get(op.name, op.name),
        lambda op: op.name,
        "every member must call the same collectives in the same order. Look for a condition on "
        "the rank around that call.",
    ),
    (
        lambda op: None if op.peer == ANY else op.peer,
        lambda op: f"{op.name} with rank {op.peer} as its root",
        "every member must name the same root.",
    ),
    (
        lambda op: op.nbytes if op.must_match and op.nbytes != ANY else None,
        lambda op: f"{op.name} with {op.nbytes:,} bytes",
        "every member must give the same amount of data. Look for a short last batch, or a "
        "shape or type that depends on the rank.",
    ),
)


def rule(case: Case) -> Verdict | None:
    stuck_on: dict[
        int, int
    ] = {}  # a communicator, and one rank that is stuck in a collective of it
    for rank, wait in case.waits.items():
        if wait.blocking or wait.call.mode == "queued":
            for need in wait.needs:
                if need.operation.kind in SEQUENCED:
                    stuck_on.setdefault(need.operation.comm, rank)
    found = (_on_communicator(case, key, rank) for key, rank in stuck_on.items())
    return next((verdict for verdict in found if verdict), None)


def _on_communicator(case: Case, key: int, witness: int) -> Verdict | None:
    comm = case.ranks[witness].communicator(key)
    by_seq: dict[int, dict[int, Operation]] = {}
    reached = []
    for rank in parse_ranges(comm.members) if comm else ():
        state = case.heard.get(rank)
        theirs = state and state.communicator(key)
        # Until all have come to a stop, the job may still be getting somewhere, and the few that
        # arrived first would be taken for the majority.
        settled = rank in case.waits or rank in case.left
        if not (state and theirs and theirs.exact and settled and case.stood_still(state)):
            return None
        reached.append(theirs.seq)
        for operation in state.recent + state.pending:
            if operation.comm == key and operation.kind in SEQUENCED:
                by_seq.setdefault(operation.seq, {})[rank] = operation
    for seq in sorted(by_seq):
        for read, say, advice in _ASPECTS:
            sides = _sides(by_seq[seq], read)
            if len(sides) > 1 and comm:
                where = f"as collective #{seq:,} on {comm.name}"
                # Members that are far ahead no longer say what they called, and might tip the vote.
                forgotten = sum(last >= seq for last in reached) - len(by_seq[seq])
                sure = not forgotten or forgotten < len(sides[-1]) - len(sides[-2])
                confidence: Confidence = "proven" if sure else "possible"
                return _explain(case, by_seq[seq], sides, say, where, advice, confidence)
    return None


def of_names(case: Case, calls: Calls, confidence: Confidence) -> Verdict | None:
    """For a cycle: Horovod matches tensors by name, so ranks that differ wait for each other."""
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


def _sides(calls: Calls, read: Callable[[Operation], Hashable]) -> list[list[int]]:
    """The ranks that agree with each other, fewest first."""
    sides: dict[Hashable, list[int]] = {}
    for rank, operation in calls.items():
        sides.setdefault(read(operation), []).append(rank)
    sides.pop(None, None)
    return sorted(sides.values(), key=lambda ranks: (len(ranks), min(ranks)))


def _explain(
    case: Case,
    calls: Calls,
    sides: list[list[int]],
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
