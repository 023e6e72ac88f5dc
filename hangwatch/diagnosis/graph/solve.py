"""The one solver: which nodes are stuck for good, where the waiting ends, and how far off that is.

An edge leads from a node to a set of nodes, and from the set to its members. A thousand ranks that
wait for the same thousand others then need two thousand steps, not a million.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from hangwatch.diagnosis.graph.edges import Certainty, Edge, Node

Edges = Mapping[Node, Sequence[Edge]]
_Vertex = Node | frozenset[Node]
_Demand = tuple[frozenset[Node], bool]  # some targets, and whether every one of them is needed


def deadlocked(edges: Edges, never: Collection[Node]) -> set[Node]:
    """Returns the nodes that stay stuck whatever the rest do. Only exact edges hold a node.

    A node that `edges` lacks may do anything, unless it is among `never`, which do nothing.
    """
    stuck = set(edges)
    lacking: dict[_Demand, int] = {}  # how many more of its targets have to be released
    demands_on: dict[Node, list[_Demand]] = {}
    waiters: dict[_Demand, list[Node]] = {}
    unmet: dict[Node, int] = {}
    for node, own in edges.items():
        exact = [edge for edge in own if edge.targets and edge.certainty == Certainty.EXACT]
        demands = {(edge.targets, edge.every) for edge in exact}
        for demand in demands:
            if demand not in lacking:
                targets, every = demand
                held = [target for target in targets if target in stuck or target in never]
                lacking[demand] = len(held) if every else int(len(held) == len(targets))
                for target in held:
                    demands_on.setdefault(target, []).append(demand)
        still_open = [demand for demand in demands if lacking[demand]]
        for demand in still_open:
            waiters.setdefault(demand, []).append(node)
        unmet[node] = len(still_open)
        if own and own[0].is_optional:
            unmet[node] = int(len(exact) == len(own) and len(still_open) == len(demands))

    released = [node for node, count in unmet.items() if not count]
    for node in released:
        stuck.discard(node)
        for demand in demands_on.get(node, ()):
            lacking[demand] -= 1
            if lacking[demand] != 0:
                continue
            for waiter in waiters.get(demand, ()):
                unmet[waiter] -= 1
                if unmet[waiter] == 0:
                    released.append(waiter)
    return stuck


def sinks(edges: Edges) -> list[set[Node]]:
    """Returns where the waiting ends: nodes that wait for nobody, and cycles with no way out."""
    found = []
    for component in _components(edges):
        targets = (target for vertex in component for target in _successors(edges, vertex))
        nodes = {vertex for vertex in component if not isinstance(vertex, frozenset)}
        if nodes and all(target in component for target in targets):
            found.append(nodes)
    return found


def routes(edges: Edges, goals: Iterable[Node]) -> dict[Node, Node]:
    """Returns the next node on a shortest way to a goal, for each that has one, nearest first."""
    sets_with: dict[Node, list[frozenset[Node]]] = {}
    waiters: dict[frozenset[Node], list[Node]] = {}
    for node, own in edges.items():
        for edge in own:
            if edge.targets not in waiters:
                for target in edge.targets:
                    sets_with.setdefault(target, []).append(edge.targets)
            waiters.setdefault(edge.targets, []).append(node)
    following: dict[Node, Node] = {}
    reached = list(goals)
    for node in reached:
        for targets in sets_with.pop(node, ()):
            for waiter in waiters.pop(targets, ()):
                if waiter not in following:
                    following[waiter] = node
                    reached.append(waiter)
    return following


def _successors(edges: Edges, vertex: _Vertex) -> Collection[_Vertex]:
    if isinstance(vertex, frozenset):
        return vertex
    return [edge.targets for edge in edges.get(vertex, ()) if edge.targets]


def _components(edges: Edges) -> Iterator[set[_Vertex]]:
    """Yields Tarjan's strongly connected components, without recursion: chains can be long."""
    order: dict[_Vertex, int] = {}
    lowest: dict[_Vertex, int] = {}  # only for vertices whose component is still open
    entered: list[_Vertex] = []
    path: list[tuple[_Vertex, Iterator[_Vertex]]] = []

    def enter(vertex: _Vertex) -> None:
        order[vertex] = lowest[vertex] = len(order)
        entered.append(vertex)
        path.append((vertex, iter(_successors(edges, vertex))))

    for start in edges:
        if start not in order:
            enter(start)
        while path:
            vertex, rest = path[-1]
            for target in rest:
                if target not in order:
                    enter(target)
                    break
                if target in lowest:
                    lowest[vertex] = min(lowest[vertex], order[target])
            else:
                path.pop()
                if lowest[vertex] < order[vertex]:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[vertex])
                    continue
                component: set[_Vertex] = set()
                while vertex not in component:
                    component.add(entered[-1])
                    del lowest[entered.pop()]
                yield component
