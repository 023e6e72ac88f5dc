"""Picks one way through the graph to show: from the ranks furthest off to the waiting's end."""

from collections.abc import Collection, Hashable
from itertools import groupby, pairwise
from typing import NamedTuple

from hangwatch.diagnosis.graph import solve
from hangwatch.diagnosis.graph.edges import Certainty, Node, ThreadNode, is_ranks, rank_of
from hangwatch.diagnosis.graph.wait_graph import WaitGraph
from hangwatch.diagnosis.view import JobView

_LONGEST = 8  # past this, ranks that follow each other on one line are one step, as in a pipeline


class Step(NamedTuple):
    node: Node
    ranks: Collection[int]  # that stand there alike; for any other node, the one whose it is
    is_guess: bool = False  # that the step before waits for this one


class Chain(NamedTuple):
    steps: tuple[Step, ...] = ()
    is_cycle: bool = False


def chain_to(view: JobView, graph: WaitGraph, ranks: Collection[int]) -> Chain:
    """Returns the chain that ends in the first of these ranks, or goes round their cycle."""
    edges, ends = graph.holding, set(ranks)
    goals = [node for node in edges if is_ranks(node) and graph.ranks_of([node]) <= ends]
    goals.sort(key=rank_of)
    following = solve.routes(edges, goals)
    way = _way_in(view, graph, following, goals, ends)
    entry = min(ends)
    node: Node = next(iter(goals), entry)
    if way:
        node = following[way[-1].node]
    cycle = _way_round(graph, node)
    if cycle:
        way += [Step(each, graph.ranks_of([each])) for each in cycle]
    else:
        entry = rank_of(node)
        alike = [rank for rank in ends if _place(view, rank) == _place(view, entry)]
        way += [Step(entry, alike), *_own_steps(view, graph, entry)]
    steps = [way[0]]
    for before, step in pairwise(way):
        is_guess = step.is_guess or _is_guess(graph, before.node, step.node)
        # A rank's own step stands for its main thread.
        if step.node != ThreadNode(rank_of(before.node)) or not is_ranks(before.node):
            steps.append(step._replace(is_guess=is_guess))
    return Chain(_shortened(view, steps), bool(cycle))


def _place(view: JobView, rank: int) -> Hashable:
    if wait := view.waits.get(rank):
        return wait.operation.name, wait.call.site
    return view.line_of(rank)


def _way_in(
    view: JobView, graph: WaitGraph, following: dict[Node, Node], goals: list[Node], ends: set[int]
) -> list[Step]:
    distances = dict.fromkeys(goals, 0)
    alike: dict[tuple[int, Hashable], list[Node]] = {}
    for node, target in following.items():
        if node not in distances:
            distances[node] = distances[target] + is_ranks(node)
            if is_ranks(node):
                alike.setdefault((distances[node], _place(view, rank_of(node))), []).append(node)
    groups = {key: graph.ranks_of(nodes) - ends for key, nodes in alike.items()}

    def interest(key: tuple[int, Hashable]) -> tuple[bool, int, int, int]:
        first = min(groups[key])
        return first not in view.leaving, key[0], len(groups[key]), -first

    furthest = max((key for key, ranks in groups.items() if ranks), key=interest, default=None)
    if furthest is None:
        return []
    node, way = min(alike[furthest], key=rank_of), []
    arrived = set(goals)
    while node not in arrived:
        rank = rank_of(node)
        ranks = {rank}
        if is_ranks(node):
            ranks = groups[distances[node], _place(view, rank)] or ranks
        way.append(Step(node, ranks))
        node = following[node]
    return way


def _way_round(graph: WaitGraph, start: Node) -> list[Node]:
    following = solve.routes(graph.holding, [start])
    if start not in following:
        return []
    cycle = [start]
    while (node := following[cycle[-1]]) != start:
        cycle.append(node)
    return cycle


def _own_steps(view: JobView, graph: WaitGraph, rank: int) -> list[Step]:
    """Returns the threads, GPU or link for which a rank at the end of the chain waits."""
    if rank not in view.ranks:
        return []
    if rank in view.waits:
        parts = (t for edge in graph.edges_of(rank) for t in edge.targets if not is_ranks(t))
        own = sorted(parts, key=lambda part: (rank_of(part) != rank, rank_of(part)))
        return [Step(part, [rank_of(part)]) for part in own[:1]]
    state = view.ranks[rank]
    if state.life == "stopped" or state.has_failed:
        return []
    trail = graph.trail(rank)
    return [Step(node, [rank], node in trail.guessed) for node in trail.nodes]


def _is_guess(graph: WaitGraph, waiter: Node, target: Node) -> bool:
    edges = graph.holding.get(waiter, ())
    certainties = [edge.certainty for edge in edges if target in edge.targets]
    return bool(certainties) and max(certainties) <= Certainty.GUESS


def _shortened(view: JobView, steps: list[Step]) -> tuple[Step, ...]:
    if len(steps) <= _LONGEST:
        return tuple(steps)

    def place(step: Step) -> Hashable:
        if is_ranks(step.node):
            return _place(view, rank_of(step.node))
        return step.node

    merged = []
    for _, run in groupby(steps, place):
        first, *rest = run
        merged.append(first._replace(ranks=set(first.ranks).union(*(s.ranks for s in rest))))
    return tuple(merged)
