"""Asks the agents for NCCL's and PyTorch's own records, once an incident has been reported."""

from hangwatch.coordinator.server.hosts import Hosts
from hangwatch.model.evidence import Evidence
from hangwatch.model.records import RECORDS_S, NcclRecords
from hangwatch.model.run import Bundle
from hangwatch.model.verdict import Verdict
from hangwatch.probe.frameworks import known
from hangwatch.rpc import watch_pb2 as pb

_RECORDER_BYTES = 32 << 20  # of all ranks together
_CONNECTING = "RAS was not asked: a rank may be setting up NCCL, when asking can crash it"


async def collect_records(hosts: Hosts, world: str, bundle: Bundle) -> NcclRecords | None:
    """Returns None for a job that has none."""
    evidence, verdict = bundle.evidence, bundle.incident.verdict
    if verdict is None or not _may_have_records(bundle):
        return None
    is_hang, is_risky = verdict.kind == "hang", is_connecting(evidence)
    request = pb.Collect(
        world=world,
        record_bytes=_RECORDER_BYTES // len(evidence.ranks),
        ras_host=ras_host(evidence, verdict) if is_hang and not is_risky else "",
        only_news=True,
    )
    names = {state.host for state in evidence.ranks.values()}
    round_ = await hosts.collect(request, names, RECORDS_S + 0.5)
    found = NcclRecords.merged(round_.records)
    if found == NcclRecords():
        return None
    found.gaps += (_CONNECTING,) * (is_hang and is_risky)
    found.gaps += tuple(f"{name} did not answer" for name in sorted(names - round_.answered))
    return found


def _may_have_records(bundle: Bundle) -> bool:
    facts = {name for host in bundle.hosts for name in host.facts}
    states = bundle.evidence.ranks.values()
    return bool(states) and (
        not facts.isdisjoint(known("records_nccl")) or any(s.nccl or s.gpus for s in states)
    )


def is_connecting(evidence: Evidence) -> bool:
    """Tells whether a communicator may be half made. PyTorch makes one at its first operation."""
    return any(
        operation.kind == "init" or (operation.kind == "collective" and operation.seq <= 1)
        for state in evidence.ranks.values()
        for operation in state.pending
    )


def ras_host(evidence: Evidence, verdict: Verdict) -> str:
    """Returns the host that is likeliest to answer: one whose ranks all run, and are not blamed."""
    blamed = {culprit.rank for culprit in verdict.culprits}
    trouble: dict[str, int] = {}
    for rank, state in evidence.ranks.items():
        is_mute = state.life != "running" or rank in evidence.silent
        trouble[state.host] = max(trouble.get(state.host, 0), 2 if is_mute else rank in blamed)
    return min(trouble, key=trouble.__getitem__)
