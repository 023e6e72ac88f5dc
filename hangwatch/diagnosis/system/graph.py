"""The wait graphs of all of a command's programs, as one."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.analysis import WaitAnalysis
from hangwatch.diagnosis.graph.candidates import Candidates
from hangwatch.diagnosis.graph.edges import (
    Certainty,
    Edge,
    Node,
    Part,
    ProcessNode,
    RequestNode,
    ThreadNode,
    edge_to,
    is_ranks,
    rank_of,
)
from hangwatch.diagnosis.graph.source import thread_of
from hangwatch.model.stack import Thread


class Spot(Part, frozen=True):
    """A node of one program's graph."""

    program: int  # 0 is the job that is being judged
    node: Node


def spot(program: int, node: Node) -> Spot:
    return Spot(rank_of(node), program, node)


def spots(nodes: Iterable[Node]) -> list[Spot]:
    """Returns the nodes of a `SystemGraph`, which the solver gives back as nodes of any kind."""
    return [node for node in nodes if isinstance(node, Spot)]


_Process = tuple[int, int, int]  # program, rank and pid


class SystemGraph:
    def __init__(self, own: WaitAnalysis) -> None:
        self.programs = [own, *map(WaitAnalysis, own.evidence.others)]
        self._asked: dict[Spot, Sequence[Edge]] = {}
        self._lifted = cache(_lifted)

    def thread_at(self, at: Spot) -> Thread | None:
        """A rank stands for its main thread."""
        view, node = self.programs[at.program], at.node
        if is_ranks(node):
            node = ThreadNode(at.rank)
        if isinstance(node, ThreadNode):
            return thread_of(view, node)
        return None

    def reach(self, starts: Iterable[Spot]) -> dict[Node, Sequence[Edge]]:
        """Returns the edges of all that these lead to, the nearest and likeliest first."""
        found: dict[Node, Sequence[Edge]] = {}
        queue, seen = list(starts), set()
        for at in queue:
            if at not in found:
                found[at] = self.edges_of(at)
                for edge in found[at]:
                    if edge.targets not in seen:
                        seen.add(edge.targets)
                        queue += sorted(spots(edge.targets), key=rank_of)
        return found

    def edges_of(self, at: Spot) -> Sequence[Edge]:
        if at not in self._asked:
            self._asked[at] = self._find_edges(at)
        return self._asked[at]

    def _find_edges(self, at: Spot) -> Sequence[Edge]:
        view, node = self.programs[at.program], at.node
        if at.rank not in view.ranks:
            return []
        if isinstance(node, RequestNode):
            return self._to_holders(at, node)
        if isinstance(node, ProcessNode):
            main = self._main_threads.get((view.ranks[at.rank].host, node.process.pid))
            is_elsewhere = main is not None and main.program != at.program
            return [edge_to(main, Certainty.EXACT)] if main and is_elsewhere else []
        if isinstance(node, ThreadNode) and self._is_calling(at):
            return [edge_to(spot(at.program, view.graph.node_of(at.rank)), Certainty.EXACT)]
        own = view.graph.edges.get(node, []) if is_ranks(node) else view.graph.edges_of(node)
        if not own and isinstance(node, int) and node in view.free:
            own = [edge_to(ThreadNode(node), Certainty.EXACT)]
        return [edge._replace(targets=self._lifted(at.program, edge.targets)) for edge in own]

    def _is_calling(self, at: Spot) -> bool:
        """Tells whether a thread is the one in the call by which its rank waits for others."""
        wait, thread = self.programs[at.program].waits.get(at.rank), self.thread_at(at)
        if wait is None or thread is None or thread.requests:
            return False
        if wait.call.in_main_thread and at.node == ThreadNode(at.rank):
            return True
        return stacks.is_making(thread, wait.call)

    def _to_holders(self, at: Spot, node: RequestNode) -> list[Edge]:
        if node.request.obstacle:
            return []
        by_thread, by_process = self._servers
        for key in node.request.keys:
            edges = [edge_to(holder, Certainty.FIRM) for holder in by_thread.get(key, ())]
            for process in () if edges else by_process.get(key, ()):
                edges += self._into(process, at, node)
            if edges:
                return edges
        return []

    def _into(self, process: _Process, at: Spot, node: RequestNode) -> list[Edge]:
        """Picks a thread of a process that has the request, where nothing says which has it."""
        program, rank, pid = process
        view = self.programs[program]
        own = [thread for thread in view.dumps[rank].threads if thread.pid == pid]
        if program == at.program and any(node.request in thread.requests for thread in own):
            return []  # a member of a group, say, serves the key that it waits for
        busy = [thread for thread in own if _has_work(thread)]
        certainty = Certainty.LIKELY if len(busy) < 2 else Certainty.GUESS
        # Of several, one that serves a known client is the likelier to keep this one waiting.
        chosen = [thread for thread in busy if thread.serves] or busy or own[:1]
        edges = Candidates(view, ThreadNode(rank)).any_of(chosen, certainty)[:1]
        return [edge._replace(targets=_lifted(program, edge.targets)) for edge in edges]

    def _dumped_threads(self) -> Iterable[tuple[Spot, Thread]]:
        for program, view in enumerate(self.programs):
            for rank, dump in view.dumps.items():
                if rank in view.living and not dump.age:
                    for index, thread in enumerate(dump.threads):
                        yield spot(program, ThreadNode(rank, index)), thread

    @cached_property
    def _main_threads(self) -> dict[tuple[str, int], Spot]:
        """By host and pid."""
        return {
            (self.programs[at.program].ranks[at.rank].host, thread.pid): at
            for at, thread in self._dumped_threads()
            if thread.is_main
        }

    @cached_property
    def _servers(self) -> tuple[dict[str, list[Spot]], dict[str, list[_Process]]]:
        """The threads that serve each key, and the processes."""
        by_thread: dict[str, list[Spot]] = {}
        by_process: dict[str, list[_Process]] = {}
        seen = set()
        for at, thread in self._dumped_threads():
            for key in thread.serves:
                by_thread.setdefault(key, []).append(at)
            if (process := (at.program, at.rank, thread.pid)) not in seen:
                seen.add(process)
                for key in self.programs[at.program].dumps[at.rank].serves.get(thread.pid, ()):
                    by_process.setdefault(key, []).append(process)
        return by_thread, by_process


def _lifted(program: int, targets: frozenset[Node]) -> frozenset[Node]:
    return frozenset(spot(program, target) for target in targets)


def _has_work(thread: Thread) -> bool:
    if thread.awaits_request or thread.is_dead:
        return False
    return bool(thread.serves or thread.requests) or stacks.works_for_user(thread)
