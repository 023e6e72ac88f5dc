"""Reads a quiet rank, its threads and its helpers from /proc. It judges nothing."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

from cachetools.func import ttl_cache

from hangwatch.agent.system import mappings, proc, signals, sockets
from hangwatch.agent.system.blockers import blocker_of
from hangwatch.agent.system.network import network_bytes
from hangwatch.agent.system.wakers import wakers_of
from hangwatch.model.sample import ProcessSample, Role, Sample, ThreadSample, Traffic
from hangwatch.model.stack import Blocker
from hangwatch.probe import launchers
from hangwatch.probe.frameworks import known

# Past these a rank is never found to be surely idle.
_MOST_PROCESSES = 128
_MOST_THREADS = 1024
_GROUP_WORKERS = known("group_workers")
_GROUP_THREADS = known("group_threads")
_SERVICE_NAMES = known("service_names")
_DRIVERS = known("drivers")
_SERVICE_LIBRARIES = (*known("service_libraries"), *_DRIVERS)
_TIMER_LIBRARIES = known("timer_libraries")
_RUNTIMES = known("runtimes")
_tcp_traffic = ttl_cache(ttl=0.4)(sockets.tcp_traffic)  # one read serves all of a host's ranks

RankRoles = Mapping[int, Mapping[int, Role]]  # by the pid of each of a host's ranks, then by thread
NO_RANKS: RankRoles = {}


class ThreadRoles(NamedTuple):
    """What the flight log says about a rank's threads."""

    roles: dict[int, Role]  # with the main thread's
    other_ranks: RankRoles = NO_RANKS
    main: int = 0  # the thread that trains; by default the process's first
    handlers: signals.Handlers = signals.Handlers()
    has_operations: bool = False  # collectives that it has recorded are unfinished
    may_be_called_back: bool = True  # by a runtime's native threads
    has_cluster: bool = False  # Ray has started, so its daemons no longer work for the rank alone


class Sampler:
    """Takes the samples of one quiet spell of one rank."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._last: dict[int, ThreadSample] = {}  # of each thread, when it was last looked at
        self._services: set[int] = set()  # threads that a library has started for itself
        self._runtimes: set[int] = set()  # those that a runtime has, which may work for the job

    @cached_property
    def _launchers(self) -> set[int]:
        return set(proc.ancestors(self._pid))

    def take(self, now: float, roles: ThreadRoles, closely: bool) -> Sample:
        """Reads one sample of the rank, its children and any holder of its lock from /proc.

        `closely` adds sockets, and every thread that could end the rank's wait.
        """
        pid, main = self._pid, roles.main or self._pid
        main_role, blocker = roles.roles[main], blocker_of(pid, main)
        tree = [pid, *self._children(roles), *self._holder_tree(blocker, roles)]
        processes = {other: found for other in tree if (found := _process(other))}
        processes.setdefault(pid, ProcessSample())
        for other, process in processes.items():
            threads: dict[int, Role] = roles.roles if other == pid else {other: "other"}
            process.threads = {tid: _thread(other, tid, role) for tid, role in threads.items()}
        sample = Sample(now, pid, processes, network=network_bytes(pid), hosted_in=roles.main)
        sample.main.blocker = blocker
        if closely and "user" in roles.roles.values():
            sample.sockets = _traffic(tree)
            # Any other kind of wait can end by itself, whatever the rest of the rank does.
            if main_role == "calling" or blocker.needs_another:
                self._add_wakers(sample, roles)
        return sample

    def _children(self, roles: ThreadRoles) -> list[int]:
        """Returns the descendants, less other ranks: Lightning's first is parent to the rest."""
        own = [self._pid]
        for child, parent in proc.descendants(self._pid).items():
            is_its_own = parent in own and child not in roles.other_ranks
            if is_its_own and not (roles.has_cluster and _is_of_cluster(child)):
                own.append(child)
        return own[1:]

    def _holder_tree(self, blocker: Blocker, roles: ThreadRoles) -> list[int]:
        """Returns the stranger that has the rank's lock or feeds its pipe, with its children."""
        holder = blocker.holder
        if holder is None or holder.pid == self._pid or holder.pid in roles.other_ranks:
            return []
        if self._pid in proc.ancestors(holder.pid) or holder.pid in proc.ancestors(self._pid):
            return []
        return [holder.pid, *proc.descendants(holder.pid)]

    def _add_wakers(self, sample: Sample, roles: ThreadRoles) -> None:
        queue, room = [self._pid], _MOST_THREADS
        for count, pid in enumerate(queue):
            tids = proc.threads(pid)
            room -= len(tids)
            if room < 0 or count >= _MOST_PROCESSES:
                return
            process = sample.processes.get(pid) or ProcessSample(works_for_rank=False)
            sample.processes[pid] = process
            process.is_whole = True
            self._add_handlers(pid, process, roles.handlers)
            is_recorded = roles.has_operations
            if pid != self._pid:
                is_recorded = "calling" in roles.other_ranks.get(pid, {}).values()
            for tid in tids:
                role = roles.other_ranks.get(pid, {}).get(tid, "other")
                thread = process.threads.get(tid) or _thread(pid, tid, role)
                process.threads[tid] = thread
                self._look_at(pid, tid, thread, is_recorded)
                if pid == self._pid and not roles.may_be_called_back:
                    thread.is_runtimes = tid in self._runtimes
                queue += [other for other in thread.wakers or () if other not in queue]

    def _add_handlers(self, pid: int, process: ProcessSample, handlers: signals.Handlers) -> None:
        # A forked child has the rank's handlers, and any other program has its own.
        if pid != self._pid and proc.command(pid) != proc.command(self._pid):
            handlers = signals.Handlers()
        awaited = signals.awaited(pid, handlers)
        process.awaits_signal = bool(awaited - signals.ENDING)
        process.awaits_end = bool(awaited & signals.ENDING)

    def _look_at(self, pid: int, tid: int, thread: ThreadSample, is_recorded: bool) -> None:
        is_native = thread.role == "other" and tid != pid
        if is_native and tid in self._services:
            thread.role = "service"
            return
        last = self._last.get(tid)
        # A thread that has not woken is where it was, but a pipe or a semaphore may change hands.
        is_private = last and last.blocker and last.blocker.kind == "lock" and last.wakers == ()
        if last and is_private and last.wakes == thread.wakes:
            thread.blocker, thread.wakers = last.blocker, last.wakers
            thread.in_runtime = last.in_runtime
            return
        self._last[tid] = thread
        on = thread.blocker = thread.blocker or blocker_of(pid, tid)
        # A framework's memory map takes milliseconds to read, and a loader has many workers.
        is_in_doubt = is_native or (on.kind == "lock" and not on.timed)
        libraries = mappings.libraries_of(pid, tid) if is_in_doubt else set()
        if any(name.startswith(_RUNTIMES) for name in libraries):
            self._place_in_runtime(pid, tid, thread, is_native)
        if is_native and _is_a_librarys_own(pid, tid, libraries):
            self._services.add(tid)
            thread.role = "service"
        elif any(name.startswith(_DRIVERS) for name in libraries):
            pass  # A kernel's end may wake it, and that is out of sight.
        elif is_native and _is_at_rest(pid, tid, on, libraries, is_recorded):
            thread.role = "service"  # for now: it may have work next time
        elif on.needs_another and (wakers := wakers_of(pid, tid, on, self._launchers)) is not None:
            thread.wakers = tuple(sorted(wakers))

    def _place_in_runtime(self, pid: int, tid: int, thread: ThreadSample, is_native: bool) -> None:
        if tid in self._runtimes:
            return
        if is_native and mappings.starter_of(pid, tid).startswith(_RUNTIMES):
            self._runtimes.add(tid)
            return
        # A runtime further down the stack has only called the Python code that waits.
        nearest = mappings.nearest_libraries_of(pid, tid)
        thread.in_runtime = any(name.startswith(_RUNTIMES) for name in nearest)


def _is_of_cluster(pid: int) -> bool:
    return launchers.is_of_cluster(proc.command(pid))


def _name(pid: int, tid: int) -> str:
    return proc.read_short(f"/proc/{pid}/task/{tid}/comm")


def _is_a_librarys_own(pid: int, tid: int, libraries: set[str]) -> bool:
    """Tells a library's thread from one of the job's that has called it, such as autograd's."""
    if _name(pid, tid).startswith(_SERVICE_NAMES):
        return True
    is_inside = _is_in(libraries, _SERVICE_LIBRARIES)
    return is_inside and mappings.starter_of(pid, tid).startswith(_SERVICE_LIBRARIES)


def _is_at_rest(pid: int, tid: int, on: Blocker, libraries: set[str], is_recorded: bool) -> bool:
    """Tells whether a native thread has, at this moment, nothing in hand for the job."""
    has_deadline = on.kind == "lock" and on.timed
    name = _name(pid, tid)
    if name.startswith(_GROUP_WORKERS):
        # It waits with the group's timeout only in an operation. If the flight log has none, the
        # group is not of the job's ranks, and the peer is out of sight.
        is_idle = on.kind == "lock" and not on.timed
        return is_idle or is_recorded
    if name.startswith(_GROUP_THREADS) or _is_in(libraries, _SERVICE_LIBRARIES):
        return True
    if not has_deadline:
        return False
    # A thread that got the stack of a Python thread that had ended seems to be in Python for good.
    caller = mappings.direct_caller_of(pid, tid)
    return caller.startswith(_TIMER_LIBRARIES) or _is_in(libraries, _TIMER_LIBRARIES)


def _is_in(found: set[str], libraries: tuple[str, ...]) -> bool:
    """Tells whether a thread waits in one of them, and not in Python code that it has called."""
    return any(n.startswith(libraries) for n in found) and not any("python" in n for n in found)


def _process(pid: int) -> ProcessSample | None:
    found = proc.stat(pid)
    if found is None or found.state == "Z":
        return None
    cpu = proc.cpu_seconds(pid) + found.reaped_cpu
    return ProcessSample(cpu, *proc.bytes_moved(f"/proc/{pid}"), found.memory)


def _thread(pid: int, tid: int, role: Role) -> ThreadSample:
    ran, waited, wakes = proc.schedule(pid, tid)
    moved = (0, 0) if role == "other" else proc.bytes_moved(f"/proc/{pid}/task/{tid}")
    return ThreadSample(role, wakes, ran, waited, *moved)


def _traffic(pids: Collection[int]) -> dict[int, Traffic]:
    links = (link for pid in pids for link in proc.descriptors(pid).values())
    inodes = {int(link[8:-1]) for link in links if link.startswith("socket:")}
    everyones = _tcp_traffic() if inodes else {}
    return {inode: everyones[inode] for inode in inodes & everyones.keys()}
