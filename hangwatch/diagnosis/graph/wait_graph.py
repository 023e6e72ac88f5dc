"""Gathers the sources' edges into one graph, and reads the solver's answers as ranks."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.graph import solve
from hangwatch.diagnosis.graph.edges import (
    Certainty,
    ClassNode,
    Edge,
    Node,
    ThreadNode,
    edge_to,
    is_ranks,
    rank_of,
)
from hangwatch.diagnosis.graph.source import thread_of
from hangwatch.diagnosis.graph.sources import SOURCES
from hangwatch.diagnosis.view import JobView
from hangwatch.model.stack import Thread


class End(NamedTuple):
    """A place where the waiting ends: a node that waits for nobody, or a cycle with no way out."""

    nodes: set[Node]
    ranks: set[int]  # that are in it, or through which the job waits for it
    is_cycle: bool  # of ranks; one among a rank's own threads is that rank's affair
    weakest: Certainty  # of its edges


def ranks_in(ends: Iterable[End]) -> set[int]:
    return set().union(*(end.ranks for end in ends))


class Trail(NamedTuple):
    """A rank's main thread, and then each node of its own that the one before waits for."""

    nodes: list[Node]
    threads: list[Thread]  # of those nodes
    guessed: set[Node]  # those that only a guess leads to from the one before


class WaitGraph:
    def __init__(self, view: JobView) -> None:
        self._view = view
        self._sources = [source(view) for source in SOURCES]
        self._asked: dict[Node, Sequence[Edge]] = {}
        self._folded: dict[frozenset[Node], frozenset[Node]] = {}

    def node_of(self, rank: int) -> Node:
        """Returns the node of a rank's class."""
        first = self._view.classes.first_of.get(rank)
        if first is None:
            return rank
        return ClassNode(first)

    def ranks_of(self, nodes: Iterable[Node]) -> set[int]:
        ranks: set[int] = set()
        for node in nodes:
            if isinstance(node, ClassNode):
                ranks |= self._view.classes.members(node.rank)
            else:
                ranks.add(rank_of(node))
        return ranks

    def edges_of(self, node: Node) -> Sequence[Edge]:
        """Returns the edges of the source that is most certain about a node."""
        if node not in self._asked:
            offers = filter(None, self._offers(node))
            best = max(offers, key=lambda edges: max(e.certainty for e in edges), default=[])
            self._asked[node] = best or self._to_main_thread(node)
        return self._asked[node]

    def _offers(self, node: Node) -> Iterable[list[Edge]]:
        rank = rank_of(node)
        if isinstance(node, int | ClassNode):
            return (source.of_rank(rank) for source in self._sources if rank in self._view.living)
        if not isinstance(node, ThreadNode):
            return (source.of_part(node) for source in self._sources)
        thread = thread_of(self._view, node)
        if thread and stacks.stopped_by(thread, self._view.dumps[rank]):
            return ()  # whatever it was waiting for, it would not notice
        return (source.of_thread(node) for source in self._sources)

    def _to_main_thread(self, node: Node) -> list[Edge]:
        state = self._view.free.get(node) if isinstance(node, int) else None
        if state is None or state.activity is None or state.life == "stopped":
            return []
        return [edge_to(ThreadNode(state.rank), Certainty.EXACT)]

    @cached_property
    def edges(self) -> dict[Node, list[Edge]]:
        """The edges of every node that a living rank leads to. Whole classes are one node each."""
        view = self._view
        found: dict[Node, list[Edge]] = {}
        queue = [self.node_of(rank) for rank in (*view.class_waits, *view.free)]
        for node in queue:
            if node in found:
                continue
            found[node] = []
            for edge in self.edges_of(node):
                # A guess at a thread may place the culprit's line, but moves no blame.
                if edge.certainty == Certainty.GUESS and not is_ranks(node):
                    continue
                if edge.targets not in self._folded:
                    self._folded[edge.targets] = self._fold(edge.targets)
                    queue += self._folded[edge.targets]
                found[node].append(edge._replace(targets=self._folded[edge.targets]))
        return found

    def _fold(self, targets: frozenset[Node]) -> frozenset[Node]:
        classes = self._view.classes
        if not classes.first_of:
            return targets
        firsts = set(map(classes.first_of.get, targets))  # type: ignore[arg-type]
        whole = [
            first for first in firsts if first is not None if classes.members(first) <= targets
        ]
        rest = targets.difference(*map(classes.members, whole))
        return rest.union(map(ClassNode, whole))

    @cached_property
    def _with_deserters(self) -> tuple[dict[Node, list[Edge]], set[int]]:
        # A rank in Finalize waits for everybody, but is in no cycle with a call that needs it.
        leaving = self._view.leaving
        if not leaving:
            return self.edges, set()
        finished = leaving.difference(state.rank for state in self._view.failed)
        staying = cache(lambda targets: targets - finished)
        edges: dict[Node, list[Edge]] = {}
        needed = set()
        for node, own in self.edges.items():
            edges[node] = own
            if node in leaving:
                continue
            edges[node] = []
            for edge in own:
                others = staying(edge.targets)
                if not is_ranks(node):  # it has to let go of something, which it still could
                    needed.add(others)
                elif edge.every or others <= {node}:
                    needed.add(edge.targets)
                else:
                    edge = edge._replace(targets=others)
                    needed.add(others)
                edges[node].append(edge)
        deserters = {rank for targets in needed for rank in leaving & targets}
        return edges | {rank: [] for rank in deserters}, deserters

    @property
    def holding(self) -> dict[Node, list[Edge]]:
        """The edges, less those of the deserters."""
        return self._with_deserters[0]

    @property
    def deserters(self) -> set[int]:
        """Ranks that wait at the end of their program while another still needs them."""
        return self._with_deserters[1]

    @cached_property
    def awaited(self) -> dict[int, set[frozenset[Node]]]:
        """For each free rank that waits for other ranks all the same, the sets of those."""
        has_ranks = cache(lambda targets: any(map(is_ranks, targets)))
        found: dict[int, set[frozenset[Node]]] = {}
        for node, edges in self.holding.items():
            for edge in edges:
                if rank_of(node) in self._view.free and has_ranks(edge.targets):
                    found.setdefault(rank_of(node), set()).add(edge.targets)
        return found

    def awaited_by(self, ranks: Iterable[int]) -> set[int]:
        """Returns the ranks that any of these free ranks waits for."""
        sets = {targets for rank in ranks for targets in self.awaited.get(rank, ())}
        return self.ranks_of(node for targets in sets for node in targets)

    @cached_property
    def needed(self) -> set[Node]:
        """What other ranks need to take part in their calls, and not just to let go of a lock."""
        waiters = (node for node in self.holding if is_ranks(node))
        staying = (node for node in waiters if node not in self._view.leaving)
        return set().union(*{edge.targets for node in staying for edge in self.holding[node]})

    @cached_property
    def pollers(self) -> set[int]:
        """Those of them for which that is only a guess."""
        return {rank for rank in self.awaited if self.edges[rank][0].certainty == Certainty.GUESS}

    @cached_property
    def ends(self) -> list[End]:
        """Where the waiting ends. If no rank is in a call, none is left out."""
        view, edges = self._view, self.holding
        ends = [self._end(nodes, edges) for nodes in solve.sinks(edges)]
        if view.waits:
            sets = {edge.targets for own in edges.values() for edge in own}
            ignored = view.free.keys() - set().union(*sets) - self.awaited.keys()
            ends = [end for end in ends if not end.ranks <= ignored]
        return sorted(ends, key=lambda end: min(end.ranks))

    @cached_property
    def roots(self) -> set[int]:
        return ranks_in(self.ends)

    def _end(self, nodes: set[Node], edges: solve.Edges) -> End:
        inner = [edge for node in nodes for edge in edges.get(node, ()) if edge.targets]
        weakest = min((edge.certainty for edge in inner), default=Certainty.EXACT)
        return End(nodes, self.ranks_of(nodes), bool(inner) and any(map(is_ranks, nodes)), weakest)

    def deadlocked(self, is_helpless: Callable[[int], bool]) -> set[Node]:
        is_helpless = cache(is_helpless)
        edges = {node: own for node, own in self.edges.items() if is_helpless(rank_of(node))}
        return solve.deadlocked(edges, self._view.left)

    def cycles_among(self, deadlocked: set[Node]) -> list[End]:
        """Returns the cycles of the edges that hold these nodes, which are the proof."""
        stuck = cache(lambda targets: targets & deadlocked)
        is_hopeless = cache(lambda targets: not targets - deadlocked - self._view.left)
        edges = {
            node: [
                edge._replace(targets=stuck(edge.targets))
                for edge in self.edges[node]
                if edge.certainty == Certainty.EXACT and (edge.every or is_hopeless(edge.targets))
            ]
            for node in deadlocked
        }
        ends = (self._end(nodes, edges) for nodes in solve.sinks(edges))
        return sorted((end for end in ends if end.is_cycle), key=lambda end: min(end.ranks))

    def trail(self, rank: int) -> Trail:
        """Follows the likeliest edges from a rank's main thread, as far as they stay its own."""
        trail = Trail([], [], set())
        node: Node = ThreadNode(rank)
        seen = set()
        while not is_ranks(node) and node not in seen:
            seen.add(node)
            trail.nodes.append(node)
            if isinstance(node, ThreadNode) and (thread := thread_of(self._view, node)):
                trail.threads.append(thread)
            edges = self.edges_of(node)
            if not edges:
                break
            node = next(iter(edges[0].targets))
            if edges[0].certainty == Certainty.GUESS and node not in seen:
                trail.guessed.add(node)
        return trail
