"""Which other processes could end a thread's wait."""

from hangwatch.agent.system import holders, mappings, proc, sockets, syscalls
from hangwatch.agent.system.blockers import awaited_descriptors
from hangwatch.model.stack import Blocker


def wakers_of(pid: int, tid: int, blocker: Blocker, launchers: set[int]) -> set[int] | None:
    """Returns None if there may be one that cannot be seen from here."""
    if blocker.kind == "file-lock":
        return set(holders.named_in(blocker)) or None
    if blocker.kind == "child" and blocker.holder:
        return {blocker.holder.pid}
    call = syscalls.current(pid, tid)
    if call.name == "sigtimedwait":  # which takes a signal from anybody, and needs no handler
        return None
    if blocker.kind in ("child", "signal"):
        return set(proc.descendants(pid))
    if not call.args or blocker.kind not in ("lock", "pipe", "terminal"):
        return None
    if blocker.kind == "lock":
        return set() if call.is_private_futex else _sharers(pid, call.args[0])
    waits = awaited_descriptors(pid, call)
    if waits is None:  # as when it opens a named pipe
        return None
    found = [_other_ends(pid, descriptor, writing, launchers) for descriptor, writing in waits]
    return None if None in found else {other for ends in found for other in ends or ()}


def _sharers(pid: int, address: int) -> set[int]:
    """Returns every process that has the memory of a semaphore, unless that memory is private."""
    wanted = mappings.at(pid, address)
    return {pid, *mappings.sharers(wanted)} if wanted and wanted.is_shared else set()


def _other_ends(pid: int, descriptor: int, writing: bool, launchers: set[int]) -> set[int] | None:
    target = proc.link(f"/proc/{pid}/fd/{descriptor}")
    # Anybody may open what has a name, such as a terminal or a named pipe. The rest are timers.
    if not target.startswith(("pipe:", "socket:")):
        return None
    # A standard stream that a launcher has too, at either end, leads out of the job.
    if descriptor <= 2 and any(other in launchers for other, _ in holders.openers(target)):
        return None
    if target.startswith("socket:"):
        peer = sockets.unix_peers().get(int(target[8:-1]))
        ends = {other for other, _ in holders.openers(f"socket:[{peer}]")}
    else:
        ends = set(holders.of_pipe_end(target, writing))
    return ends or None
