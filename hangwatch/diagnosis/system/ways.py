"""Lengthens a job's chain at both ends: on to whom it has asked, and back to who asked it."""

from collections.abc import Container, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from hangwatch.diagnosis.graph import solve
from hangwatch.diagnosis.graph.chain import Chain, Step
from hangwatch.diagnosis.graph.edges import (
    Certainty,
    Node,
    ProcessNode,
    RequestNode,
    ThreadNode,
    is_ranks,
    rank_of,
)
from hangwatch.diagnosis.system.ends import GRAVEST_FIRST, condition_of
from hangwatch.diagnosis.system.graph import Spot, SystemGraph, spot, spots
from hangwatch.model.verdict import Closing


class Way(NamedTuple):
    spots: list[Spot]
    returns_to: Spot | None = None  # among them, if the last waits for it


def way_on(system: SystemGraph, chain: Chain) -> Way | None:
    """Returns the way from the chain's last thread to the gravest end in another process."""
    if chain.closing or len(chain.steps) < 2:
        return None
    *_, waiter, last = chain.steps
    if not isinstance(last.node, RequestNode | ProcessNode):
        return None
    start = spot(0, ThreadNode(rank_of(waiter.node)) if is_ranks(waiter.node) else waiter.node)
    edges = system.reach([start])
    order = {at: place for place, at in enumerate(spots(edges))}
    ends = [sorted(spots(sink), key=order.__getitem__) for sink in solve.sinks(edges)]

    def gravity(end: list[Spot]) -> tuple[int, int]:
        if _is_circle_of_requests(end):
            return 0, order[end[0]]
        return GRAVEST_FIRST.index(condition_of(system, end[0])), order[end[0]]

    end = min(ends, key=gravity)
    following = solve.routes(edges, end[:1])
    way = _walk(following, start, end[:1])
    if _is_circle_of_requests(end):
        second = spots([following[end[0]]])[0]
        return Way(way + _walk(following, second, end[:1])[:-1], end[0])
    last_node = way[-1].node
    has_obstacle = isinstance(last_node, RequestNode) and last_node.request.obstacle is not None
    is_new = len(way) > 2 or has_obstacle or condition_of(system, way[-1]) == "hopeless"
    return Way(way) if is_new else None


def _is_circle_of_requests(end: list[Spot]) -> bool:
    return len(end) > 1 and any(isinstance(at.node, RequestNode) for at in end)


def _walk(following: Mapping[Node, Node], start: Spot, goals: Container[Node]) -> list[Spot]:
    way: list[Node] = [start]
    while way[-1] not in goals:
        way.append(following[way[-1]])
    return spots(way)


def with_way_on(system: SystemGraph, chain: Chain, way: Way) -> Chain:
    steps = [*chain.steps[:-1], *_steps(system, way.spots)]
    if way.returns_to is None:
        return Chain(tuple(steps))
    at = len(chain.steps) - 2 + way.spots.index(way.returns_to)
    return Chain(tuple(steps), Closing(at, _is_guess(system, way.spots[-1], way.returns_to)))


def with_way_in(system: SystemGraph, chain: Chain) -> Chain:
    """Begins the chain at the furthest program whose request leads into it."""
    goals = _places(system, chain)
    inside = {0, *(system.programs.index(step.program) for step in chain.steps if step.program)}
    heads = [
        spot(program, ThreadNode(rank))
        for program, view in enumerate(system.programs)
        if program not in inside
        for rank in view.dumps
    ]
    edges = system.reach(heads)
    # The ranks that the chain begins with stay in it, if any way leads through them.
    for wanted in ([at for at, place in goals.items() if place == 0], list(goals)):
        following = solve.routes(edges, wanted)
        ways = (_walk(following, head, goals) for head in heads if head in following)
        way = max(ways, key=lambda way: (_request_count(way), len(way)), default=[])
        if _request_count(way):
            return _spliced(system, way, chain, goals[way[-1]])
    return chain


def _places(system: SystemGraph, chain: Chain) -> dict[Spot, int]:
    """Returns the job's own nodes at which a way may join the chain, with the place of each."""
    graph, found = system.programs[0].graph, dict[Spot, int]()
    last = chain.closing.at if chain.closing else len(chain.steps)
    for place, step in enumerate(chain.steps[: last + 1]):
        nodes = [step.node]
        if step.program:
            break
        if is_ranks(step.node):
            nodes = [*map(graph.node_of, step.ranks), *map(ThreadNode, step.ranks)]
        for node in nodes:
            found.setdefault(spot(0, node), place)
    return found


def _request_count(way: list[Spot]) -> int:
    return sum(isinstance(at.node, RequestNode) for at in way)


def _spliced(system: SystemGraph, way: list[Spot], chain: Chain, place: int) -> Chain:
    *before, entry = _step(system, way[0]), *_steps(system, way)
    rest = chain.steps[place]._replace(is_guess=entry.is_guess), *chain.steps[place + 1 :]
    closing = chain.closing and Closing(
        chain.closing.at - place + len(before), chain.closing.is_guess
    )
    return Chain((*before, *rest), closing)


def _steps(system: SystemGraph, way: Sequence[Spot]) -> list[Step]:
    """Returns a step for each but the first."""
    return [
        _step(system, at)._replace(is_guess=_is_guess(system, before, at))
        for before, at in pairwise(way)
    ]


def _step(system: SystemGraph, at: Spot) -> Step:
    view = system.programs[at.program]
    return Step(at.node, view.graph.ranks_of([at.node]), program=view if at.program else None)


def _is_guess(system: SystemGraph, waiter: Spot, target: Spot) -> bool:
    certainties = [edge.certainty for edge in system.edges_of(waiter) if target in edge.targets]
    return max(certainties, default=Certainty.EXACT) <= Certainty.GUESS


def tidied(chain: Chain) -> Chain:
    """Leaves one step for each party. A request is kept with the step that has made it."""
    steps: list[Step] = []
    places = []  # at which each of the old steps is now
    is_guess = False
    for place, step in enumerate(chain.steps):
        node, is_last = step.node, place == len(chain.steps) - 1
        step = step._replace(is_guess=step.is_guess or is_guess)
        if node == ThreadNode(rank_of(node)):  # a rank's own step stands for its main thread
            step = step._replace(node=rank_of(node))
        is_guess = False
        places.append(len(steps))
        if isinstance(node, RequestNode) and steps:
            steps[-1] = steps[-1]._replace(request=node.request)
            if not node.request.obstacle:
                is_guess = step.is_guess
                continue
        if isinstance(node, ProcessNode) and not is_last:  # the next step is its main thread
            is_guess = step.is_guess
        elif steps and _is_one_party(steps[-1], step):
            places[-1] -= 1
            steps[-1] = max(steps[-1], step, key=lambda each: len(each.ranks))._replace(
                is_guess=steps[-1].is_guess
            )
        else:
            steps.append(step)
    if chain.closing is None:
        return Chain(tuple(steps))
    at = min(places[chain.closing.at], len(steps) - 1)
    return Chain(tuple(steps), Closing(at, chain.closing.is_guess or is_guess))


def _is_one_party(before: Step, step: Step) -> bool:
    if before.program is not step.program or before.request:
        return False
    are_ranks = is_ranks(before.node) and is_ranks(step.node)
    return are_ranks and rank_of(before.node) in step.ranks
