"""An incident's ranks, gathered into a few groups that each do one thing."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.model.ranges import name_ranks, parse_ranges
from hangwatch.model.run import Bundle
from hangwatch.model.stack import Frame
from hangwatch.model.verdict import Bystanders, ChainLink, Culprit, Verdict
from hangwatch.report.programs import far_end
from hangwatch.report.wording.verdict import bystanders

# With these, a verdict fits one screen.
_MOST_CULPRITS = 4
_MOST_BYSTANDERS = 5


class Group(NamedTuple):
    ranks: Collection[int]
    blamed: bool
    doing: str
    frame: Frame | None = None
    where: str = ""  # host and pid
    awaited: str = ""  # the ranks that they wait for, by name
    role: str = ""  # shown in place of the ranks, for a lone process or another program

    @property
    def name(self) -> str:
        return self.role or name_ranks(self.ranks)


def groups_of(bundle: Bundle) -> list[Group]:
    """Returns the groups of ranks, those to blame first. In a snapshot, all are bystanders."""
    verdict = bundle.incident.verdict
    if verdict is None:
        return list(_bystander_groups(bystanders(WaitAnalysis(bundle.evidence), ())))
    waiting = list(_bystander_groups(verdict.bystanders))
    lone = bundle.evidence.ranks.get(0)
    if lone and lone.is_lone and far_end(verdict):
        waiting = [group._replace(role=lone.role) for group in waiting]
    return [*culprit_groups(verdict), *waiting]


def culprit_groups(verdict: Verdict) -> Iterator[Group]:
    if end := far_end(verdict):
        yield _of_far_end(end, is_guess=any(link.is_guess for link in verdict.chain))
    by_line: dict[Frame | None, list[Culprit]] = {}
    for culprit in verdict.culprits:
        by_line.setdefault(culprit.frame, []).append(culprit)
    # A few ranks are worth a line each.
    blamed = [[c] for c in verdict.culprits] if len(verdict.culprits) <= 2 else [*by_line.values()]
    yield from map(_of_culprits, blamed[:_MOST_CULPRITS])
    if rest := [culprit.rank for culprits in blamed[_MOST_CULPRITS:] for culprit in culprits]:
        yield Group(rest, True, "also to blame, on other lines")


def _bystander_groups(groups: Sequence[Bystanders]) -> Iterator[Group]:
    for group in groups[:_MOST_BYSTANDERS]:
        awaited = ""
        if ranks := parse_ranges(group.waiting_for):
            awaited = name_ranks(ranks)
        yield Group(parse_ranges(group.ranks), False, group.doing, group.frame, awaited=awaited)
    if others := groups[_MOST_BYSTANDERS:]:
        yield Group({r for group in others for r in parse_ranges(group.ranks)}, False, "elsewhere")


def _of_far_end(link: ChainLink, is_guess: bool) -> Group:
    role = link.role or link.name
    doing = link.doing
    if link.kind == "ranks" and link.name != role:
        doing = f"{link.name}: {doing}"
    if is_guess:
        doing += " (that the job waits for it is a guess)"
    pid = f"pid {link.pid}" if link.pid else ""
    where = "  ".join(filter(None, (link.host, pid)))
    return Group((), True, doing, link.frame, where, role=role)


def _of_culprits(culprits: list[Culprit]) -> Group:
    first = culprits[0]
    hosts = {culprit.host for culprit in culprits}
    host = first.host if len(hosts) == 1 else f"{len(hosts):,} hosts"
    pid = f"pid {first.pid}" if first.pid and len(culprits) == 1 else ""
    alike = len({culprit.doing for culprit in culprits}) == 1
    doing = first.doing if alike else f"rank {first.rank}: {first.doing}"
    where = "  ".join(filter(None, (host, pid)))
    return Group([culprit.rank for culprit in culprits], True, doing, first.frame, where)
