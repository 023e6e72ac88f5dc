"""One question about one job: its evidence, its wait graph, and how long to be patient."""

from functools import cached_property
from weakref import proxy

from hangwatch.diagnosis.graph.edges import Node
from hangwatch.diagnosis.graph.wait_graph import WaitGraph
from hangwatch.diagnosis.liveness.patience import Patience
from hangwatch.diagnosis.view import JobView
from hangwatch.model.evidence import Evidence


class WaitAnalysis(JobView):
    def __init__(self, evidence: Evidence, is_stall: bool = False) -> None:
        super().__init__(evidence)
        self.is_stall = is_stall  # asks whom the job waits for, and not whether it will go on
        # A cycle of references would keep a large job's old heartbeats until the next collection.
        view = proxy(self)
        self.patience = Patience(view, is_stall)
        self.graph = WaitGraph(view)

    @cached_property
    def deadlocked(self) -> set[Node]:
        """The nodes that are proven never to move again."""
        return self.graph.deadlocked(self._is_helpless)

    @cached_property
    def is_held_in_request(self) -> bool:
        """Whether the job is a lone server, whose waiting leads to a request that it has."""
        state = self.living.get(0)
        if state is None or not state.is_lone:
            return False
        return any(thread.serves for thread in self.graph.trail(0).threads)

    @property
    def only_seems_asked(self) -> bool:
        """Whether the job is a lone server that is idle, though a client has had the last word."""
        state, dump = self.living.get(0), self.dumps.get(0)
        if not (state and state.is_lone and state.activity and dump):
            return False
        return state.activity.held_for is not None and state.pid in dump.caught_up

    def _is_helpless(self, rank: int) -> bool:
        """Tells whether nothing but what its edges lead to could make a rank go on."""
        state, wait = self.ranks.get(rank), self.waits.get(rank)
        if state is None or state.has_left or not self.stood_still(state):
            return False
        if wait:
            return wait.blocking and state.complete and not state.free_threads
        return state.probed and self.patience.is_stuck_for_good(state)
