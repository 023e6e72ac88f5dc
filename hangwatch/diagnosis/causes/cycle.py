"""wait-cycle: ranks wait for each other."""

from collections.abc import Collection

from msgspec.structs import replace

from hangwatch.diagnosis import graph, words
from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.causes import mismatch
from hangwatch.diagnosis.verdicts import culprit_in, verdict
from hangwatch.diagnosis.why import mpi_holds
from hangwatch.model.operation import ANY
from hangwatch.model.ranges import name_ranks
from hangwatch.model.verdict import Confidence, Verdict

_MOST_SHOWN = 3


def rule(case: Case) -> Verdict | None:
    stuck = frozenset(case.deadlocked)
    within: dict[frozenset[int], frozenset[int]] = {}
    edges: dict[int, list[frozenset[int]]] = {}
    for rank in stuck:
        edges[rank] = []
        for need in case.waits[rank].needs:
            if need.ranks not in within:
                within[need.ranks] = need.ranks & stuck
            # A need that some free rank could meet is not what holds this rank.
            held = need.every or len(within[need.ranks]) + len(need.ranks & case.left) == len(
                need.ranks
            )
            if need.exact and held and within[need.ranks]:
                edges[rank].append(within[need.ranks])
    members = {rank for group in graph.sinks(edges) for rank in group if edges[rank]}
    if not members or _is_still_forming(case, members):
        return None
    return explain(case, members, "proven")


def _is_still_forming(case: Case, members: set[int]) -> bool:
    """Tells whether ranks that the cycle waits for have only just entered a call."""
    if max(case.quiet(case.ranks[rank]) for rank in members) >= case.timeouts.settling.seconds:
        return False
    awaited = {need.ranks for rank in members for need in case.waits[rank].needs}
    arrivals = filter(case.has_just_moved, frozenset().union(*awaited))
    return any(o.mode != "async" for rank in arrivals for o in case.ranks[rank].pending)


def explain(case: Case, members: Collection[int], confidence: Confidence) -> Verdict:
    calls = {rank: case.waits[rank].operation for rank in sorted(members)}
    if names_differ := mismatch.of_names(case, calls, confidence):
        return names_differ

    places: dict[str, list[int]] = {}
    for rank, call in calls.items():
        places.setdefault(words.operation(call, case.ranks[rank]), []).append(rank)
    steps = [
        f"{words.verb(ranks, 'is', 'are')} in {place}"
        for place, ranks in list(places.items())[:_MOST_SHOWN]
    ]
    whom = "waits for itself" if len(calls) == 1 else "wait for each other"
    summary = f"{name_ranks(members)} {whom}: {'; '.join(steps)}"
    if len(places) > _MOST_SHOWN:
        summary += "; and so on"
    culprits = (
        culprit_in(case, rank, replace(call, site=case.waits[rank].call.site or call.site))
        for rank, call in calls.items()
    )
    return verdict(case, "wait-cycle", confidence, summary, _advice(case, members), culprits)


def _advice(case: Case, members: Collection[int]) -> str:
    calls = {rank: case.waits[rank].operation for rank in members}
    if held := mpi_holds.advice(case.ranks, calls):
        return held
    for rank, call in sorted(calls.items())[:_MOST_SHOWN]:
        state = case.ranks[rank]
        comm = state.communicator(call.comm)
        by_tag = comm and call.kind == "receive" and call.tag != ANY
        if comm and by_tag and case.needs.unreceived(state, comm, call.peer, ANY) > 0:
            return (
                f"rank {rank} has been sent a message, but not with tag {call.tag}: check the tags."
            )
    kinds = {call.kind for call in calls.values()}
    if kinds == {"send"}:
        return "a large send waits for its receive. Use Sendrecv, or post the receives first."
    if kinds == {"receive"}:
        return "one side has to send first. Use Sendrecv, or order the calls by rank."
    return "make these ranks call their operations in the same order, on the same communicators."
