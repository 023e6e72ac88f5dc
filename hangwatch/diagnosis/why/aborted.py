"""Finds that a rank died in a collective because the members disagreed on it."""

from msgspec.structs import replace

from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.causes import mismatch
from hangwatch.diagnosis.deaths import FAULTS, end_of, last_operation
from hangwatch.diagnosis.finding import Finding, Reason
from hangwatch.model.operation import SEQUENCED, Operation
from hangwatch.model.ranges import parse_ranges
from hangwatch.model.rank import RankState

_ENDS = ("signal", "exception", "killed", "unknown", "rank-exited")
# mpi4py's, and torch's. Any other, such as a TypeError, says itself what is wrong.
_LIBRARY_ERRORS = ("Exception", "RuntimeError", "DistBackendError")
# NCCL takes parts of different sizes in these, and gloo aborts.
_EVEN_UNDER_GLOO = ("all_gather", "gather")


class Aborted(Reason):
    """The disagreement has since ended this rank."""

    victim: RankState


def explain(finding: Finding) -> Finding | None:
    """Returns a `collective-mismatch` if that is why the library failed."""
    if finding.cause not in _ENDS:
        return None
    analysis = finding.analysis
    suspects = [analysis.ranks[rank] for rank in sorted(finding.culprits) if rank in analysis.ranks]
    if not suspects and finding.kind == "crash":
        suspects = analysis.failed
    tried = set()
    for state in filter(_failed_in_library, suspects):
        call = last_operation(state)
        if call and call.kind in SEQUENCED and (call.comm, call.seq) not in tried:
            tried.add((call.comm, call.seq))
            if found := _disagreement(analysis, state, call):
                return found.because(Aborted(state), kind=finding.kind)
    return None


def _failed_in_library(state: RankState) -> bool:
    end = state.exit
    if end is None or not state.has_failed or end.out_of_memory:
        return False
    if end.failure:
        return end.failure.type.rpartition(".")[2] in _LIBRARY_ERRORS
    # With no signal it has called exit, as MPI does, whether or not its status was seen.
    return end.signal in (*FAULTS, "SIGABRT", "")


def _disagreement(analysis: WaitAnalysis, victim: RankState, fatal: Operation) -> Finding | None:
    comm = victim.communicator(fatal.comm)
    if comm is None:
        return None
    members, calls = list(parse_ranges(comm.members)), {}
    is_even = end_of(victim).signal == "SIGABRT" and not comm.timeout
    for rank in members:
        if (state := analysis.ranks.get(rank)) and (call := _same_number(state, fatal)):
            must_match = call.must_match or (is_even and call.name in _EVEN_UNDER_GLOO)
            calls[rank] = replace(call, must_match=must_match)
    return mismatch.of_calls(analysis, calls, comm, unheard=len(members) - len(calls))


def _same_number(state: RankState, fatal: Operation) -> Operation | None:
    comm = state.communicator(fatal.comm)
    call = next((o for o in state.collectives(fatal.comm) if o.seq == fatal.seq), None)
    # A call that fails spoils the count, but only of the calls after it.
    first_failed = next((o for o in state.recent if o.failed and o.comm == fatal.comm), None)
    return call if comm and (comm.exact or first_failed is call) else None
