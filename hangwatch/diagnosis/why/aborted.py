"""Finds that a rank died in a collective because the members disagreed on it."""

from msgspec.structs import replace

from hangwatch.diagnosis import words
from hangwatch.diagnosis.case import Case
from hangwatch.diagnosis.causes import mismatch
from hangwatch.diagnosis.deaths import FAULTS, end_of, is_consequence, last_operation, was_ended
from hangwatch.model.operation import SEQUENCED, Operation
from hangwatch.model.ranges import parse_ranges
from hangwatch.model.rank import RankState
from hangwatch.model.verdict import Verdict

_ENDS = ("signal", "exception", "killed", "unknown", "rank-exited")
# mpi4py's, and torch's. Any other, such as a TypeError, says itself what is wrong.
_LIBRARY_ERRORS = ("Exception", "RuntimeError", "DistBackendError")
# NCCL takes parts of different sizes in these, and gloo aborts.
_EVEN_UNDER_GLOO = ("all_gather", "gather")


def refine(case: Case, found: Verdict) -> Verdict:
    """Returns a `collective-mismatch` if that is why the library failed, and else the verdict."""
    if found.cause not in _ENDS:
        return found
    blamed = [case.ranks[c.rank] for c in found.culprits if c.rank in case.ranks]
    tried = set()
    for state in blamed or (case.ranks.values() if found.kind == "crash" else ()):
        call = last_operation(state) if _failed_in_library(state) else None
        if call and call.kind in SEQUENCED and (call.comm, call.seq) not in tried:
            tried.add((call.comm, call.seq))
            if refined := _disagreement(case, state, call):
                return replace(refined, kind=found.kind)
    return found


def _failed_in_library(state: RankState) -> bool:
    end = state.exit
    if end is None or not state.has_failed or end.out_of_memory:
        return False
    if end.failure:
        return end.failure.type.rpartition(".")[2] in _LIBRARY_ERRORS
    # With no signal it has called exit, as MPI does, whether or not its status was seen.
    return end.signal in (*FAULTS, "SIGABRT", "")


def _disagreement(case: Case, victim: RankState, fatal: Operation) -> Verdict | None:
    comm = victim.communicator(fatal.comm)
    if comm is None:
        return None
    members, calls = list(parse_ranges(comm.members)), {}
    is_even = end_of(victim).signal == "SIGABRT" and not comm.timeout
    for rank in members:
        if (state := case.ranks.get(rank)) and (call := _same_number(state, fatal)):
            must_match = call.must_match or (is_even and call.name in _EVEN_UNDER_GLOO)
            calls[rank] = replace(call, must_match=must_match)
    where = words.as_collective(fatal.seq, comm)
    found = mismatch.of_calls(case, calls, where, unheard=len(members) - len(calls))
    if found is None or is_consequence(victim) or was_ended(victim):
        return found
    return replace(found, summary=f"{found.summary}; rank {victim.rank} then {_end(victim)}")


def _same_number(state: RankState, fatal: Operation) -> Operation | None:
    comm = state.communicator(fatal.comm)
    made = (o for o in state.recent + state.pending if o.comm == fatal.comm)
    call = next((o for o in made if o.seq == fatal.seq and o.kind in SEQUENCED), None)
    # A call that fails spoils the count, but only of the calls after it.
    first_failed = next((o for o in state.recent if o.failed and o.comm == fatal.comm), None)
    return call if comm and (comm.exact or first_failed is call) else None


def _end(state: RankState) -> str:
    end = end_of(state)
    if end.failure:
        return f"raised {end.failure.text.splitlines()[0].removesuffix(', error stack:')}"
    return f"died of {end.signal}" if end.signal else f"exited with status {end.status}"
