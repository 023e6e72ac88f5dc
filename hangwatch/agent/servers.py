"""Tells whether a rank is a server, or works for one, that waits only for its next request."""

import os
from collections.abc import Iterator
from functools import cached_property

from cachetools.func import ttl_cache

from hangwatch.agent.native_servers import NativeServer
from hangwatch.agent.ray_process import RayProcess
from hangwatch.agent.system import proc, sockets, syscalls
from hangwatch.agent.system.blockers import awaited_descriptors, watched_descriptors
from hangwatch.model.rank import Activity, RankState
from hangwatch.model.sample import Sample
from hangwatch.model.stack import Blocker, Dump
from hangwatch.probe import launchers
from hangwatch.probe.frameworks import known

_MOST_THREADS = 256  # that are looked at
_SERVICES = (*known("group_threads"), *known("service_names"))
_served_ports = ttl_cache(ttl=0.4)(sockets.served_ports)  # one read serves all of a host's ranks


class Server:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._native = NativeServer(pid)
        self.held_for: float | None = None  # the oldest request's age, as of `awaits_request`

    @cached_property
    def _fronts(self) -> list[int]:
        """The ancestors that may take requests and hand the rank their work, as vLLM's does.

        Launchers listen too, and so may whatever started hangwatch, such as Jupyter.
        """
        above_us = proc.ancestors(os.getpid())
        return [
            pid
            for pid in proc.ancestors(self._pid)
            if pid not in above_us and "python" in os.path.basename(proc.link(f"/proc/{pid}/exe"))
            if not launchers.is_no_rank(proc.command(pid), {})
        ]

    def awaits_request(
        self,
        state: RankState,
        sample: Sample,
        ray: RayProcess | None = None,
        stacks: tuple[Dump | None, float] = (None, 0.0),  # the last, and when they were taken
    ) -> bool:
        """Tells whether some thread waits for clients, and no client waits for an answer."""
        self.held_for = None
        if state.life != "running" or sample.main.role == "calling":
            return False
        if state.is_servers_worker or state.has_request:
            return not state.has_request
        self._native.follow(sample)
        if self._native.has_grpc_call(*stacks):
            return False
        found = False
        for pid, tid, is_native in self._listeners(state, sample, ray):
            if inodes := _awaited_sockets(pid, tid):
                by_inode, unanswered = _served_ports()
                ports = {by_inode[inode] for inode in inodes & by_inode.keys()}
                ages = [unanswered[port] for port in ports & unanswered.keys()]
                if ages and not is_native:
                    self.held_for = max(ages)
                    return False
                # Native servers speak gRPC or ZeroMQ, where an idle client may speak last.
                if ages and self._native.neglects(tid):
                    return False
                found |= bool(ports)
        return found

    def _listeners(
        self, state: RankState, sample: Sample, ray: RayProcess | None
    ) -> Iterator[tuple[int, int, bool]]:
        """Yields the threads that may take its requests: pid, tid, and whether it is native."""
        pid = self._pid
        yield pid, sample.main_tid, False
        for front in self._fronts:
            yield front, front, False
        if _is_otherwise_engaged(state, sample) or (ray and ray.is_waiting):
            return
        threads = sample.processes[pid].threads
        for tid, thread in threads.items():
            if thread.role == "user" and tid != sample.main_tid:
                yield pid, tid, False
        if state.size > 1:  # whose libraries listen for the other ranks
            return
        for child in sample.processes.keys() - {pid}:
            yield child, child, False
        if ray:  # whose threads listen in every driver and worker
            return
        for tid in proc.threads(pid)[:_MOST_THREADS]:
            is_unknown = tid not in threads or threads[tid].role == "other"
            name = proc.read_short(f"/proc/{pid}/task/{tid}/comm")
            if is_unknown and not name.startswith(_SERVICES):
                yield pid, tid, True


def only_relays(state: RankState, sample: Sample, before: Activity) -> bool:
    """Tells whether a rank's event loop has handed requests to an engine, and waits for that.

    It goes on ticking, logging and answering health checks, none of which is work on them.
    """
    in_loop = Blocker("socket")
    return state.service == "holding" and in_loop in (sample.main.blocker, before.blocker)


def _is_otherwise_engaged(state: RankState, sample: Sample) -> bool:
    """Tells whether a rank trains or is a client, and so listens only aside, as for its metrics."""
    marks_steps = bool(state.progress.steps) and not state.loop
    on = sample.main.blocker
    has_peer = on is not None and on.kind == "socket" and bool(on.target)
    return marks_steps or bool(state.phase) or has_peer


def _awaited_sockets(pid: int, tid: int) -> set[int]:
    """Returns the inodes of those that a thread waits to read."""
    call = syscalls.current(pid, tid)
    if not call.args:
        return set()
    if call.name == "epoll":
        numbers = watched_descriptors(pid, call.args[0])
    else:
        numbers = [n for n, writing in awaited_descriptors(pid, call) or () if not writing]
    links = (proc.link(f"/proc/{pid}/fd/{number}") for number in numbers)
    return {int(link[8:-1]) for link in links if link.startswith("socket:")}
