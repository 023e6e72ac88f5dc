"""What every kind of wait has to provide to be part of the graph."""

from hangwatch.diagnosis.graph.edges import Edge, Part, ThreadNode
from hangwatch.diagnosis.view import JobView
from hangwatch.model.stack import Blocker, Thread


class Source:
    """Adds edges, and judges nothing. Of those with edges for a node, the most certain is used."""

    def __init__(self, view: JobView) -> None:
        self.view = view

    def of_rank(self, rank: int) -> list[Edge]:
        """Returns whom a living rank waits for as a whole, if this source knows."""
        return []

    def of_thread(self, node: ThreadNode) -> list[Edge]:
        return []

    def of_part(self, node: Part) -> list[Edge]:
        """The same for any other node, such as one that this source has made."""
        return []


def thread_of(view: JobView, node: ThreadNode) -> Thread | None:
    dump = view.dumps.get(node.rank)
    if dump is None or not dump.threads:
        return None
    return dump.threads[node.index]


def blocker_of(view: JobView, node: ThreadNode) -> Blocker | None:
    """Returns what the stacks say that a thread is blocked on, or else what the heartbeat says."""
    thread, activity = thread_of(view, node), view.ranks[node.rank].activity
    if thread and thread.blocker:
        return thread.blocker
    if activity and node.index == 0:
        return activity.blocker
    return None
