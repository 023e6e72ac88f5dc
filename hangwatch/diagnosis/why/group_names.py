"""Finds ranks that ask for the same PyTorch group under different names, and so never meet."""

from hangwatch.diagnosis.finding import Finding, Reason


class GroupNames(Reason):
    odd: list[int]
    usual: list[int]


def explain(finding: Finding) -> Finding | None:
    """Gives the reason for a cycle if all in it are making one group."""
    if finding.cause != "wait-cycle":
        return None
    by_key: dict[int, list[int]] = {}
    members = set()
    for rank, blame in finding.culprits.items():
        comm = blame.call and finding.analysis.ranks[rank].communicator(blame.call.comm)
        if not (blame.call and comm and blame.call.name == "new_group"):
            return None
        by_key.setdefault(comm.key, []).append(rank)
        members.add(comm.members)
    if len(members) > 1 or len(by_key) < 2:
        return None
    *sides, usual = sorted(by_key.values(), key=len)
    odd = [rank for side in sides for rank in side]
    if len(sides[-1]) == len(usual):
        return finding.because(GroupNames(odd, usual))
    return finding.blaming({rank: finding.culprits[rank] for rank in odd}, GroupNames(odd, usual))
