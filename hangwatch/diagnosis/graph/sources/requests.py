"""A thread waits for the answers to its requests. diagnosis/system finds who has them in hand."""

from hangwatch.diagnosis.graph.candidates import Candidates
from hangwatch.diagnosis.graph.edges import Certainty, Edge, RequestNode, ThreadNode, edge_to
from hangwatch.diagnosis.graph.source import Source, thread_of
from hangwatch.model.stack import Request, Thread


class Requests(Source):
    def of_thread(self, node: ThreadNode) -> list[Edge]:
        thread = thread_of(self.view, node)
        if thread is None or (thread.blocker and thread.blocker.holder):
            return []  # the kernel names the other end
        if thread.requests:
            return [_edge(node.rank, request) for request in thread.requests]
        if node.index == 0 and self._is_servers_loop(node.rank, thread):
            own = [each for each in self.view.dumps[node.rank].threads if each.pid == thread.pid]
            serving = [each for each in own if each.serves]
            # Those that wait for its engine have a request, whether or not a socket shows that.
            if self.view.ranks[node.rank].has_request:
                serving = list(filter(_awaits_engine, own)) or serving
            return Candidates(self.view, node).any_of(serving, Certainty.EXACT)
        return []

    def _is_servers_loop(self, rank: int, main: Thread) -> bool:
        """Tells whether all that the process is needed for is the requests that it has taken."""
        state = self.view.ranks[rank]
        if main.serves or state.size > 1:
            return False
        was_idle_server = state.activity is not None and state.activity.needed_for is not None
        return main.awaits_request or was_idle_server or state.has_request


def _awaits_engine(thread: Thread) -> bool:
    return any(request.kind == "queue" for request in thread.requests)


def _edge(rank: int, request: Request) -> Edge:
    certainty = Certainty.GUESS if request.is_guess else Certainty.FIRM
    return edge_to(RequestNode(rank, request), certainty)
