"""wait-cycle: ranks wait for each other, in calls or through locks, pipes and threads."""

from msgspec.structs import replace

from hangwatch.diagnosis import mpi_holds, stacks
from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.causes import mismatch, stuck
from hangwatch.diagnosis.finding import (
    Blame,
    Fault,
    Finding,
    Unexplained,
    blame_call,
    blame_trail,
    judged,
    unexplained,
)
from hangwatch.diagnosis.graph.edges import Certainty
from hangwatch.diagnosis.graph.wait_graph import End, ranks_in
from hangwatch.model.operation import ANY, Operation
from hangwatch.model.verdict import Confidence

_MOST_TRIED = 3  # ranks, for a message with the wrong tag


class Cycle(Fault):
    ranks: list[int]
    calls: dict[int, Operation]  # of those that are in one
    hold: mpi_holds.Hold | None = None
    wrong_tag: int | None = None  # a rank that has been sent a message, but with another tag


def prove(analysis: WaitAnalysis) -> Finding | None:
    ends = analysis.graph.cycles_among(analysis.deadlocked)
    members = ranks_in(ends)
    if not members or _is_still_forming(analysis, members):
        return None
    return _explain(analysis, ends, "proven")


def _is_still_forming(analysis: WaitAnalysis, members: set[int]) -> bool:
    """Tells whether ranks that the cycle waits for have only just entered a call."""
    _, longest = analysis.quiet_times(members)
    if longest >= analysis.timeouts.settling.seconds:
        return False
    waits = (analysis.waits[rank] for rank in members if rank in analysis.waits)
    awaited = {need.ranks for wait in waits for need in wait.needs}
    arrivals = filter(analysis.has_just_moved, frozenset().union(*awaited))
    return any(analysis.ranks[rank].is_in_call for rank in arrivals)


def through(analysis: WaitAnalysis, late: set[int]) -> Finding | None:
    """Explains the cycles that these ranks are in, which have waited too long outside any call."""
    cycles = (
        end for end in analysis.graph.ends if end.is_cycle and end.weakest > Certainty.UNNAMED
    )
    ends = [end for end in cycles if not late.isdisjoint(end.ranks)]
    if not ends:
        return None
    members = ranks_in(ends)
    if any(end.weakest == Certainty.GUESS for end in ends):
        return _explain(analysis, ends, "possible")
    return _explain(analysis, ends, judged(analysis, members))


def judge(analysis: WaitAnalysis, ends: list[End]) -> Finding | None:
    """Judges cycles that cannot be proved: a thread might communicate, or a count is in doubt."""
    members = ranks_in(ends)
    if not members or not all(_is_late(analysis, rank) for rank in members):
        return None
    if listeners := [rank for rank in sorted(members) if _only_listens(analysis, rank)]:
        return stuck.explain(analysis, [analysis.ranks[rank] for rank in listeners])
    if all(end.weakest > Certainty.UNNAMED for end in ends):
        return _explain(analysis, ends, judged(analysis, members))
    if analysis.patience.have_waited(analysis.timeouts.unseen):
        return unexplained(analysis, Unexplained("unnamed"))
    return None


def _is_late(analysis: WaitAnalysis, rank: int) -> bool:
    state, wait, timeouts = analysis.ranks[rank], analysis.waits.get(rank), analysis.timeouts
    if wait is None or wait.blocking or not wait.call.in_main_thread:
        return analysis.patience.is_overdue(state)
    limit = timeouts.unsure
    if state.polling and not analysis.is_idle(state):
        limit = timeouts.spinning  # it may as well be computing, and testing a request now and then
    elif wait.call.mode == "queued" and wait.operation.kind != "send":
        limit = timeouts.idle  # a queued send may yet finish into a buffer
    return analysis.patience.is_frozen(state, limit)


def _only_listens(analysis: WaitAnalysis, rank: int) -> bool:
    """A thread that listens for any message explains nothing about why the main thread is idle."""
    wait, dump = analysis.waits.get(rank), analysis.dumps.get(rank)
    if wait is None or wait.call.in_main_thread or wait.call.mode != "blocking":
        return False
    return not (dump and any(map(stacks.awaits_worker, dump.threads[:1])))


def _explain(analysis: WaitAnalysis, ends: list[End], confidence: Confidence) -> Finding:
    ranks, waits = sorted(ranks_in(ends)), analysis.waits
    calls = {rank: waits[rank].operation for rank in ranks if rank in waits}
    if len(calls) == len(ranks) and (found := mismatch.of_names(analysis, calls, confidence)):
        return found
    hold = mpi_holds.hold_among(analysis.ranks, calls)
    fault = Cycle(ranks, calls, hold, _with_wrong_tag(analysis, calls))
    blamed = [rank for rank in ranks if rank not in analysis.graph.pollers]
    culprits = {rank: _blame(analysis, rank) for rank in blamed}
    return Finding(analysis, "wait-cycle", confidence, fault, culprits, cycle=ends[0].nodes)


def _blame(analysis: WaitAnalysis, rank: int) -> Blame:
    wait = analysis.waits.get(rank)
    if wait is None:
        return blame_trail(analysis, rank)
    call = replace(wait.operation, site=wait.call.site or wait.operation.site)
    return blame_call(analysis, rank, call)


def _with_wrong_tag(analysis: WaitAnalysis, calls: dict[int, Operation]) -> int | None:
    for rank, call in list(calls.items())[:_MOST_TRIED]:
        state = analysis.ranks[rank]
        comm = state.communicator(call.comm)
        has_tag = call.kind == "receive" and call.tag != ANY
        if comm and has_tag and analysis.needs.unreceived(state, comm, call.peer, ANY) > 0:
            return rank
    return None
