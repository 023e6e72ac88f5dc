"""Who waits for whom: the wait-for graph, from those to blame outwards."""

from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

from hangwatch.diagnosis.view import JobView
from hangwatch.diagnosis.waits import Wait
from hangwatch.model.stack import Frame
from hangwatch.report.html.roles import Chip, Roles
from hangwatch.report.wording import phrases

_MOST_TARGETS = 8
_MOST_WAITERS = 4  # groups of them, for one target


class Party(NamedTuple):
    chip: Chip | None  # None: no rank in particular
    doing: str
    frame: Frame | None = None


class Edge(NamedTuple):
    waiters: list[Party]
    verb: str
    target: Party


class WaitGraph(NamedTuple):
    edges: list[Edge]
    left_out: int  # waiting ranks


class _Target(NamedTuple):
    ranks: frozenset[int]
    every: bool


def wait_graph(view: JobView, roles: Roles, mismatch: bool) -> WaitGraph | None:
    waiters: dict[_Target, list[int]] = {}
    for rank, wait in sorted(view.waits.items()):
        waiters.setdefault(_target(wait), []).append(rank)
    if not waiters:
        return None
    edges, left_out = [], len(view.waits)
    for target in _nearest(waiters, roles):
        groups = _by_call(view, roles, waiters[target])
        shown = sorted(groups, key=roles.interest)[:_MOST_WAITERS]
        left_out -= sum(map(len, shown))
        verb = "waits for" if sum(map(len, shown)) == 1 else "wait for"
        parties = [_waiting(view, roles, ranks) for ranks in shown]
        edges.append(Edge(parties, verb, _awaited(view, roles, target, mismatch)))
    return WaitGraph(edges, left_out)


def _target(wait: Wait) -> _Target:
    needs = wait.open_needs
    sets = {need.ranks for need in needs}
    # The members of a collective share one set, and a copy for each would be quadratic.
    ranks = sets.pop() if len(sets) == 1 else frozenset().union(*sets)
    each = all(need.every or len(need.ranks) == 1 for need in needs)
    return _Target(ranks, len(ranks) <= 1 or (wait.every and each))


def _nearest(waiters: dict[_Target, list[int]], roles: Roles) -> list[_Target]:
    """Returns the targets of waits nearest to the culprits, so a long chain loses its far end."""
    rest = sorted(waiters, key=lambda target: roles.interest(waiters[target]))
    found: list[_Target] = []
    frontier = deque([roles.blamed])
    while rest and len(found) < _MOST_TARGETS:
        if frontier:
            ranks = frontier.popleft()
            near = [target for target in rest if not ranks.isdisjoint(target.ranks)]
        else:
            near = rest[:1]
        for target in near[: _MOST_TARGETS - len(found)]:
            rest.remove(target)
            found.append(target)
            frontier.append(set(waiters[target]))
    return found


def _call(view: JobView, rank: int) -> tuple[str, Frame | None]:
    wait = view.waits[rank]
    return f"in {phrases.operation(wait.operation, view.ranks[rank])}", wait.call.site


def _by_call(view: JobView, roles: Roles, ranks: list[int]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for rank in ranks:
        groups.setdefault((roles.of(rank), _call(view, rank)), []).append(rank)
    return list(groups.values())


def _waiting(view: JobView, roles: Roles, ranks: list[int]) -> Party:
    return Party(roles.chip(ranks), *_call(view, ranks[0]))


def _awaited(view: JobView, roles: Roles, target: _Target, mismatch: bool) -> Party:
    if not target.ranks and mismatch:
        return Party(None, "the calls of the other members, which do not all match")
    if not target.ranks:
        return Party(None, "the call to finish: the other side has made its own")
    if not target.every and target.ranks == view.needs.everyone:
        return Party(None, "another rank; the call does not say which")
    chip, first = roles.chip(target.ranks), min(target.ranks)
    if not target.every:
        return Party(chip, "any one of them may be enough")
    doing, frame = _standing(view, roles, first)
    alike = all(_standing(view, roles, rank) == (doing, frame) for rank in target.ranks)
    return Party(chip, doing if alike else f"of which rank {first}: {doing}", frame)


def _standing(view: JobView, roles: Roles, rank: int) -> tuple[str, Frame | None]:
    if rank in view.waits:
        return _call(view, rank)
    state, culprit = view.heard.get(rank), roles.culprits.get(rank)
    if state is None:
        return "not heard from", None
    doing = "its program has ended" if state.life == "exiting" else phrases.work(state)
    return doing, culprit.frame if culprit else None
