"""Tells whether a server whose sockets are gRPC's or ZeroMQ's has a request that it is stuck on.

Their own threads go on listening whatever becomes of a handler, and speak at any time.
"""

from hangwatch.agent.stacks.readers.sockets import grpc_calls, zeromq
from hangwatch.agent.system import proc
from hangwatch.agent.system.blockers import blocker_of
from hangwatch.model.sample import Sample
from hangwatch.model.stack import Dump


class NativeServer:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._wakes: dict[int, tuple[int, float]] = {}  # each thread's, and since when
        self._is_still = False

    def follow(self, sample: Sample) -> None:
        before, self._wakes = self._wakes, {}
        for tid, thread in sample.processes[self._pid].threads.items():
            if thread.role == "user":
                wakes, since = before.get(tid, (None, 0.0))
                self._wakes[tid] = thread.wakes, since if wakes == thread.wakes else sample.at
        self._is_still = bool(before) and before == self._wakes

    def has_grpc_call(self, dump: Dump | None, taken_at: float) -> bool:
        """An old stack still holds if its thread has not woken since."""
        return any(
            thread.tid in self._wakes and self._wakes[thread.tid][1] < taken_at
            for thread in (dump.threads if dump else ())
            if grpc_calls.is_answering_once(thread.frames)
        )

    def neglects(self, tid: int) -> bool:
        """Tells whether this thread is ZeroMQ's, and nobody waits or looks for what it receives."""
        name = proc.read_short(f"/proc/{self._pid}/task/{tid}/comm")
        if not (self._is_still and name.startswith(zeromq.THREAD_NAME)):
            return False
        blockers = (blocker_of(self._pid, each) for each in self._wakes)
        return not any(on.kind == "socket" and not on.target for on in blockers)
