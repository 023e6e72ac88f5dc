"""The first bundle of a large job's hang, which is small enough not to hold up the verdict."""

from typing import TypeVar

from msgspec.structs import replace

from hangwatch.model.evidence import Evidence
from hangwatch.model.run import Bundle

B = TypeVar("B", bound=Bundle)

EXCERPT_NOTE = (
    "This copy of the bundle has only the hosts on which the verdict was confirmed. "
    "hangwatch writes the other ranks to the same path after the verdict."
)


def excerpt_of(bundle: B) -> B:
    """Keeps the hosts of the witnesses, and leaves out the others."""
    evidence = bundle.evidence
    ranks = {rank: evidence.ranks[rank] for rank in evidence.earlier}
    names = {state.host for state in ranks.values()}
    hosts = tuple(host for host in bundle.hosts if host.name in names)
    return replace(bundle, evidence=replace(evidence, ranks=ranks), hosts=hosts)


def is_excerpt(evidence: Evidence) -> bool:
    """Tells whether ranks were left out, which a diagnosis would take for missing ones."""
    return bool(evidence.witnesses) and len(evidence.ranks) < evidence.size
