"""Finds that a child waits for ever because it was forked, and a fork copies no threads."""

from typing import Literal

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.causes.stuck import Stuck
from hangwatch.diagnosis.finding import Finding, Reason
from hangwatch.diagnosis.stdlib_waits import stdlib_wait
from hangwatch.model.rank import RankState
from hangwatch.model.stack import Child, Thread
from hangwatch.probe.frameworks import is_in, known

_COMMUNICATION, _FETCHES = known("communication"), known("fetches")


class ForkedCall(Reason):
    """A copy of the rank communicates, and is in none of its groups."""

    call: str
    in_loader: bool


class ForkedWait(Reason):
    lacks: Literal["openmp", "worker", "holder"]


def explain(finding: Finding) -> Finding | None:
    if not isinstance(finding.fault, Stuck):
        return None
    analysis, rank = finding.analysis, finding.fault.ranks[0]
    threads = analysis.graph.trail(rank).threads
    if not threads:
        return None
    last, dump = threads[-1], analysis.dumps[rank]
    child = next((child for child in dump.children if child.pid == last.pid), None)
    # A queue's feeder only writes to its pipe. Any other thread might yet end the wait.
    feeders = sum(t.pid == last.pid and t.name == "QueueFeederThread" for t in dump.threads)
    if child is None or not child.forked or child.stopped_by or child.threads - feeders > 1:
        return None
    reason = _call(analysis.ranks[rank], last) or _wait(child, last)
    return finding.because(reason) if reason else None


def _call(state: RankState, thread: Thread) -> ForkedCall | None:
    inside = [f for f in stacks.library_frames(thread) if is_in(f.file, _COMMUNICATION)]
    spins_in_mpi = any("/mpi4py/" in frame.file for frame in inside)
    is_waiting = spins_in_mpi or (thread.blocker and thread.blocker.kind == "lock")
    if not (inside and is_waiting and state.communicators):
        return None
    call = next((f.function for f in reversed(inside) if f.function != "wrapper"), "MPI")
    return ForkedCall(call, any(f.function in _FETCHES for f in stacks.own_frames(thread)))


def _wait(child: Child, thread: Thread) -> ForkedWait | None:
    if not child.locked_in:
        return None
    if child.locked_in.startswith("libgomp"):
        return ForkedWait("openmp")
    wait = stdlib_wait(thread)
    if wait and wait.awaits in ("producer", "task"):
        return ForkedWait("worker")
    return ForkedWait("holder")
