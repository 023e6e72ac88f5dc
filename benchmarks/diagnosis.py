"""One diagnosis of a very large job, with no coordinator around it."""

import gc
import time
from collections.abc import Iterator

from msgspec.structs import replace

from benchmarks.figures import Figure, Options
from benchmarks.fleet import is_right
from benchmarks.fleet_ranks import RANKS_PER_HOST, FleetJob, FleetRank
from hangwatch.coordinator.server.process import OBJECTS_PER_COLLECTION
from hangwatch.diagnosis.classes import signature_of
from hangwatch.model.evidence import Evidence
from hangwatch.model.operation import Channel, Communicator, Operation
from hangwatch.model.ranges import MAX_RANKS, parse_ranges
from hangwatch.model.rank import Activity, RankState
from hangwatch.model.stack import Blocker, Frame
from hangwatch.model.verdict import Verdict
from hangwatch.rpc.changes import Decoder, Encoder
from hangwatch.verdicts import diagnose

_FAILED_AT, _QUIET_S = 3600.0, 11.0
_SENDERS = 2_000
_REPEATS = 5
_SEND_SITE = Frame("step", "/app/train.py", 57, source="world.Send(buffer, dest=0)")


def _fleet_evidence(job: FleetJob) -> Evidence:
    """Every rank's state as its agent would sign it, and as the coordinator would decode it."""
    ranks = {}
    for first in range(0, job.size, RANKS_PER_HOST):
        host = f"node-{first // RANKS_PER_HOST}"
        own = (FleetRank(job, first + at, host) for at in range(RANKS_PER_HOST))
        states = [each.state(_FAILED_AT + _QUIET_S, asked=True) for each in own]
        ranks.update(enumerate(Decoder().decode(Encoder().encode(states)), first))
    culprit = FleetRank(job, job.culprit, ranks[job.culprit].host)
    return replace(_after_two_rounds(ranks), dumps={job.culprit: culprit.dump()})


def _senders_evidence(size: int) -> Evidence:
    """Rank 0 is blocked, and every other rank is in a Send to it."""
    ranks = {}
    for rank in range(size):
        world = Communicator(1, "COMM_WORLD", f"0-{size - 1}")
        state = RankState("openmpi:senders", rank, size, f"node-{rank // RANKS_PER_HOST}", 1 + rank)
        state.joined, state.marker, state.quiet_for = True, 1 + rank, _QUIET_S
        state.communicators = (world,)
        if rank == 0:
            state.activity = Activity(Blocker("lock"), idle_for=_QUIET_S, frozen_for=_QUIET_S)
            state.free_threads = 1
        else:
            send = Operation(1, "Send", "send", comm=1, peer=0, tag=0, site=_SEND_SITE)
            state.pending = (replace(send, nbytes=1 << 24, age=_QUIET_S),)
            world.channels = (Channel(0, 0, sent=1),)
        state.signature = signature_of(state)
        ranks[rank] = state
    return _after_two_rounds(ranks)


def _after_two_rounds(ranks: dict[int, RankState]) -> Evidence:
    markers = {rank: state.marker for rank, state in ranks.items()}
    return Evidence(len(ranks), ranks, markers, many_hosts=True)


def _timed(evidence: Evidence) -> tuple[float, Verdict | None]:
    parse_ranges.cache_clear()  # which signing the states has filled
    gc.collect()  # or it would pay for what the run before has left
    began = time.process_time()
    verdict = diagnose(evidence)
    return time.process_time() - began, verdict


def _senders_seconds(size: int) -> float:
    evidence = _senders_evidence(size)
    runs = [_timed(evidence) for _ in range(_REPEATS)]
    verdict = runs[0][1]
    if verdict is None or [culprit.rank for culprit in verdict.culprits] != [0]:
        raise RuntimeError(f"rank 0 of {size:,} was not blamed: {verdict}")
    return min(seconds for seconds, _ in runs)


def measure(_options: Options) -> Iterator[Figure]:
    usual = gc.get_threshold()
    gc.set_threshold(OBJECTS_PER_COLLECTION)  # as in the coordinator, where a diagnosis runs
    try:
        yield from _figures()
    finally:
        gc.set_threshold(*usual)


def _figures() -> Iterator[Figure]:
    few, many = _senders_seconds(_SENDERS), _senders_seconds(10 * _SENDERS)
    note = f"{few:.3f} s for {_SENDERS:,} ranks, {many:.3f} s for {10 * _SENDERS:,}"
    what = "ten times as many ranks send to a stuck rank 0"
    yield Figure(what, many / few, "times", at_most=12, note=note)

    job = FleetJob(MAX_RANKS, "idle", began=0.0, failed_at=_FAILED_AT)
    gc.disable()  # its passes would double the time that it takes to make up the ranks
    try:
        evidence = _fleet_evidence(job)
        gc.freeze()
    finally:
        gc.enable()
    seconds, verdict = _timed(evidence)
    gc.unfreeze()
    yield Figure(f"CPU time to diagnose {job.size:,} ranks", seconds, "s", at_most=5)
    yield Figure("right verdicts", int(is_right(job, verdict)), at_least=1)
