"""File locks, pipes and children: the kernel knows the process at the other end."""

from hangwatch.diagnosis import stacks
from hangwatch.diagnosis.graph.edges import (
    Certainty,
    Edge,
    LockNode,
    Node,
    Part,
    ProcessNode,
    ThreadNode,
    edge_to,
)
from hangwatch.diagnosis.graph.source import Source, blocker_of, thread_of
from hangwatch.model.stack import Blocker, Process, Thread


class KernelWaits(Source):
    def of_thread(self, node: ThreadNode) -> list[Edge]:
        on, thread = blocker_of(self.view, node), thread_of(self.view, node)
        if on is None or on.holder is None:
            return []
        if on.kind == "file-lock":
            return [edge_to(LockNode(node.rank, on), Certainty.EXACT)]
        own_pid = (thread or self.view.ranks[node.rank]).pid
        if on.holder.pid == own_pid:
            return []
        holder = self._holder(node.rank, on)
        if on.kind == "child":
            return [edge_to(holder, Certainty.EXACT)]
        if thread and self._is_one_of_many(thread, on, holder):
            return []
        return [edge_to(holder, Certainty.LIKELY)]

    def of_part(self, node: Part) -> list[Edge]:
        if not isinstance(node, LockNode):
            return []
        # One that keeps trying may give up, and which lock it tries is read from its source.
        certainty = Certainty.LIKELY if node.blocker.timed else Certainty.EXACT
        return [edge_to(self._holder(node.rank, node.blocker), certainty)]

    def _is_one_of_many(self, thread: Thread, on: Blocker, holder: Node) -> bool:
        """Tells whether a pipe is that of a pool or a queue, whose other end every worker has."""
        if isinstance(holder, int) or not stacks.awaits_worker(thread):
            return False
        if isinstance(holder, ThreadNode):
            theirs = thread_of(self.view, holder)
            if theirs and not theirs.frames:  # another program, which is no worker
                return False
        return bool(on.co_holders) or stacks.in_queue(thread)

    def _holder(self, rank: int, on: Blocker) -> Node:
        assert on.holder is not None
        host, dump = self.view.ranks[rank].host, self.view.dumps.get(rank)
        found = (self.view.by_process.get((host, pid)) for pid in (on.holder.pid, *on.co_holders))
        ranks = {other for other in found if other is not None and other != rank}
        if working := list(filter(self._is_at_work, ranks)):
            return min(working)  # whoever else has it, the wait is not over while this one works
        if len(ranks) == 1:
            other = ranks.pop()
            if on.kind != "file-lock" and (helper := self._helper(rank, other, on)):
                return ProcessNode(rank, helper)
            if self._must_act(other, rank):
                return other
        for index, thread in enumerate(dump.threads if dump else ()):
            if thread.pid == on.holder.pid and thread.is_main:
                return ThreadNode(rank, index)
        return ProcessNode(rank, on.holder)

    def _is_at_work(self, rank: int) -> bool:
        return rank in self.view.free and not self.view.is_idle(self.view.ranks[rank])

    def _helper(self, waiter: int, holder: int, on: Blocker) -> Process | None:
        """Returns a child of the holding rank that has the pipe too, and may yet use it."""
        dump, activity = self.view.dumps.get(holder), self.view.ranks[waiter].activity
        if dump is None or on.holder is None or (activity and not activity.may_wake):
            return None
        children = dump.parents.keys() & {on.holder.pid, *on.co_holders}
        for thread in dump.threads:
            # A loader's or a pool's idle worker has only inherited it.
            if thread.pid in children and (not thread.frames or stacks.works_for_user(thread)):
                if thread.pid == on.holder.pid:
                    return on.holder
                return Process(thread.pid)
        return None

    def _must_act(self, holder: int, waiter: int) -> bool:
        """Tells whether the wait is for a rank as a whole, and not for a thread beside its call."""
        state = self.view.ranks[holder]
        if holder not in self.view.waits or not state.free_threads:
            return True
        activities = state.activity, self.view.ranks[waiter].activity
        return any(activity and not activity.may_wake for activity in activities)
