"""Picks one way through the graph to show: from the ranks furthest off to the waiting's end."""

from collections.abc import Collection, Hashable
from itertools import groupby, pairwise
from typing import NamedTuple

from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.graph import solve
from hangwatch.diagnosis.graph.edges import (
    Certainty,
    LockNode,
    Node,
    ProcessNode,
    ThreadNode,
    is_ranks,
    rank_of,
)
from hangwatch.diagnosis.graph.wait_graph import WaitGraph
from hangwatch.diagnosis.stacks import is_making
from hangwatch.diagnosis.view import JobView
from hangwatch.model.stack import Request
from hangwatch.model.verdict import Closing

_LONGEST = 8  # past this, ranks that follow each other on one line are one step, as in a pipeline


class Step(NamedTuple):
    node: Node
    ranks: Collection[int]  # that stand there alike; for any other node, the one whose it is
    is_guess: bool = False  # that the step before waits for this one
    program: WaitAnalysis | None = None  # whose node it is, if not the job's own
    request: Request | None = None  # whose answer it waits for


class Chain(NamedTuple):
    steps: tuple[Step, ...] = ()
    closing: Closing | None = None


def chain_to(view: JobView, graph: WaitGraph, ranks: Collection[int]) -> Chain:
    """Returns the chain that ends in one of these ranks, or in something of its own."""
    ends = set(ranks)
    goals = [node for node in graph.holding if is_ranks(node) and graph.ranks_of([node]) <= ends]
    way_in, entry = _way_in(view, graph, goals or [min(ends)], ends)
    place = _place(view, rank_of(entry))
    alike = [rank for rank in ends if _place(view, rank) == place]
    rest = [Step(entry, alike), *_own_steps(view, graph, rank_of(entry))]
    return _joined(view, graph, way_in, rest)


def chain_round(view: JobView, graph: WaitGraph, nodes: Collection[Node]) -> Chain:
    """Returns the chain that leads into a cycle among these nodes, and goes once round it."""
    way_in, entry = _way_in(view, graph, list(filter(is_ranks, nodes)), graph.ranks_of(nodes))
    following = solve.routes({node: graph.edges[node] for node in nodes}, [entry])
    cycle = [entry]
    while (node := following[cycle[-1]]) != entry:
        cycle.append(node)
    chain = _joined(view, graph, way_in, [Step(node, graph.ranks_of([node])) for node in cycle])
    at = [step.node for step in chain.steps].index(entry)
    return Chain(chain.steps, Closing(at, _is_guess(graph, cycle[-1], entry)))


def _joined(view: JobView, graph: WaitGraph, way_in: list[Step], rest: list[Step]) -> Chain:
    way = [*way_in, *rest]
    for at, (before, step) in enumerate(list(pairwise(way)), 1):
        if _is_guess(graph, before.node, step.node):
            way[at] = step._replace(is_guess=True)
    steps: list[Step] = []
    for part in (way[: len(way_in)], way[len(way_in) :]):
        steps += _shortened(view, [each for step in part for each in _to_caller(view, graph, step)])
    return Chain(tuple(steps))


def _to_caller(view: JobView, graph: WaitGraph, step: Step) -> list[Step]:
    """Adds the threads through which a rank waits, if another than the main one makes its call."""
    wait = view.waits.get(rank_of(step.node))
    if not is_ranks(step.node) or wait is None or wait.call.in_main_thread:
        return [step]
    trail = graph.trail(rank_of(step.node))
    if not any(is_making(thread, wait.call) for thread in trail.threads[1:]):
        return [step]
    return [step, *(Step(node, [rank_of(node)], node in trail.guessed) for node in trail.nodes)]


def _place(view: JobView, rank: int) -> Hashable:
    if wait := view.waits.get(rank):
        return wait.operation.name, wait.call.site
    return view.line_of(rank)


def _way_in(
    view: JobView, graph: WaitGraph, goals: list[Node], ends: set[int]
) -> tuple[list[Step], Node]:
    """Returns the steps from the ranks that are furthest from a goal, and that goal."""
    goals = sorted(goals, key=rank_of)
    following = solve.routes(graph.holding, goals)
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
        return [], goals[0]
    node, way = min(alike[furthest], key=rank_of), []
    arrived = set(goals)
    while node not in arrived:
        rank = rank_of(node)
        ranks = {rank}
        if is_ranks(node):
            ranks = groups[distances[node], _place(view, rank)] or ranks
        way.append(Step(node, ranks))
        node = following[node]
    return way, node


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
    nodes, last = trail.nodes, trail.nodes[-1]
    if isinstance(last, LockNode) and last.blocker.holder:  # which is another rank's process
        nodes = [*nodes, ProcessNode(rank, last.blocker.holder)]
    return [Step(node, [rank], node in trail.guessed) for node in nodes]


def _is_guess(graph: WaitGraph, waiter: Node, target: Node) -> bool:
    edges = graph.holding.get(waiter, ())
    certainties = [edge.certainty for edge in edges if target in edge.targets]
    return bool(certainties) and max(certainties) <= Certainty.GUESS


def _shortened(view: JobView, steps: list[Step]) -> tuple[Step, ...]:
    # A rank's own step stands for its main thread.
    steps = [step for step in steps if step.node != ThreadNode(rank_of(step.node))]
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
