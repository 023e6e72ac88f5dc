"""Joins the bundles that `attach` took of one job on several hosts."""

from collections.abc import Iterable

from msgspec.structs import replace

from hangwatch.model.run import Bundle
from hangwatch.verdicts import diagnose_hang


def merged(bundles: Iterable[Bundle]) -> list[Bundle]:
    """Joins the bundles that `attach` made of one job on several hosts.

    They are given oldest first. A host's latest look is joined with the other hosts' latest.
    """
    groups: list[list[Bundle]] = []
    by_job: dict[tuple[str, int], list[list[Bundle]]] = {}
    for bundle in reversed(list(bundles)):
        evidence = bundle.evidence
        state = next(iter(evidence.ranks.values()), None)
        rivals = []
        if evidence.attached_for and state:
            rivals = by_job.setdefault((state.world, evidence.size), [])
        group = next((group for group in rivals if _has_room(group, bundle)), None)
        if group is None:
            groups.append(group := [])
            rivals.append(group)
        group.append(bundle)
    return [_joined(group) if len(group) > 1 else group[0] for group in reversed(groups)]


def _has_room(group: list[Bundle], bundle: Bundle) -> bool:
    return all(part.evidence.ranks.keys().isdisjoint(bundle.evidence.ranks) for part in group)


def _joined(parts: list[Bundle]) -> Bundle:
    parts = sorted(parts, key=lambda part: min(part.evidence.ranks))
    first = parts[0]
    evidence = replace(
        first.evidence,
        ranks={rank: state for part in parts for rank, state in part.evidence.ranks.items()},
        dumps={rank: dump for part in parts for rank, dump in part.evidence.dumps.items()},
        attached_for=min(part.evidence.attached_for for part in parts),
        many_hosts=True,
    )
    # Each part is held to its own length of watch, or a longer one would hide a rank that worked.
    for part in parts:
        for state in part.evidence.ranks.values():
            extra = part.evidence.attached_for - evidence.attached_for
            if state.activity:
                state.activity.idle_for = max(0.0, state.activity.idle_for - extra)
                state.activity.frozen_for = max(0.0, state.activity.frozen_for - extra)
    hosts = tuple(host for part in parts for host in part.hosts)
    verdict = diagnose_hang(evidence)
    if verdict is not None:
        times = sorted(part.incident.time for part in parts)
        note = f"Merged from {len(parts):,} bundles, taken from {times[0]} to {times[-1]}."
        verdict.notes = (*verdict.notes, note)
    run = replace(first.run, ranks_seen=len(evidence.ranks), hosts=tuple(h.name for h in hosts))
    return Bundle(run, replace(first.incident, verdict=verdict), evidence, hosts)
