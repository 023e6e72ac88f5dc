"""What a thread is blocked on: which file, pipe, socket or child."""

import re
import struct

from msgspec.structs import replace

from hangwatch.agent.system import holders, mappings, proc, syscalls
from hangwatch.agent.system.connections import listed_address
from hangwatch.agent.system.syscalls import Syscall
from hangwatch.model.stack import Blocker, Process
from hangwatch.redact import redact_text

_READS = {"read", "pread", "readv", "recvfrom", "recvmsg", "accept", "connect"}
_WRITES = {"write", "pwrite", "writev", "sendto", "sendmsg", "sendfile"}
_FLUSHES = {"fsync", "fdatasync", "close", "msync", "sync", "syncfs", "rename", "renameat"}
_PATH_ARGUMENT = {"open": 0, "stat": 0, "openat": 1, "fstatat": 1}
_POLLS = ("poll", "ppoll", "select")
_ON_DISK = re.compile(r"/(?!proc/|sys/|dev/(?!shm/))")
_MOST_DESCRIPTORS = 1024
_GRPC_POLL_MS = range(150, 202)  # what is left of 200


def blocker_of(pid: int, tid: int) -> Blocker:
    call = syscalls.current(pid, tid)
    name, args = call.name, call.args
    if call.state == "R":
        return Blocker("running")
    if name == "futex":
        # Without its arguments the wait may be a timed one, and those are given longer.
        return Blocker("lock", timed=call.restarted or not args or args[3] != 0)
    if name in ("nanosleep", "clock_nanosleep"):
        return Blocker("sleep", timed=True)
    if name in ("pause", "sigsuspend", "sigtimedwait"):
        return Blocker("signal", timed=name == "sigtimedwait" and bool(args[2]))
    if name in ("wait4", "waitid"):
        return _child(pid, call)
    if name in ("flock", "fcntl"):
        if not args:
            return Blocker("file-lock")
        lock = Blocker("file-lock", proc.link(f"/proc/{pid}/fd/{args[0]}"))
        return holders.held_by(lock, pid, holders.of_lock(pid, args[0]))
    if name in _FLUSHES:
        return Blocker("flush", proc.link(f"/proc/{pid}/fd/{args[0]}"))
    if name in _READS | _WRITES:
        return _descriptor(pid, call, args[0], name in _WRITES) if args else Blocker("pipe")
    if name in _PATH_ARGUMENT:
        raw = proc.memory(pid, args[_PATH_ARGUMENT[name]], 512).partition(b"\0")[0]
        is_fifo = "partner" in call.kernel_function or "fifo" in call.kernel_function
        return Blocker("pipe" if is_fifo else "file", raw.decode(errors="replace"))
    if name in _POLLS and args:
        return _any_descriptor(pid, call)
    if name == "epoll":  # an event loop, which may as well be waiting for a timer
        return Blocker("socket", timed=_is_grpcs_poll(pid, tid, call))
    return Blocker("file") if call.state == "D" else Blocker("unknown")


def _is_grpcs_poll(pid: int, tid: int, call: Syscall) -> bool:
    """A call of gRPC's wakes five times a second to look for signals, which is no sign of life."""
    if not call.args or call.args[3] not in _GRPC_POLL_MS:
        return False
    return any(name.startswith("cygrpc") for name in mappings.libraries_of(pid, tid))


def _child(pid: int, call: Syscall) -> Blocker:
    children = [child for child, parent in proc.descendants(pid).items() if parent == pid]
    wanted = call.args[call.name == "waitid"] if call.args else 0
    child = wanted if wanted in children else children[0] if len(children) == 1 else 0
    found = proc.stat(child)
    return Blocker("child", holder=Process(child, found.name) if found else None)


def _descriptor(pid: int, call: Syscall, descriptor: int, writing: bool) -> Blocker:
    path = f"/proc/{pid}/fd/{descriptor}"
    target = proc.link(path)

    def with_other_end(blocker: Blocker) -> Blocker:
        return holders.held_by(blocker, pid, holders.of_pipe(pid, target, writing))

    if target.startswith(("/dev/pts/", "/dev/tty")) or (descriptor == 0 and not writing):
        names = {0: "standard input (stdin)", 1: "standard output (stdout)", 2: "stderr"}
        stream = Blocker("terminal", names.get(descriptor, target))
        if target.startswith("pipe:"):
            return with_other_end(stream)
        return stream
    if target == "anon_inode:[eventfd]" and call.name in _POLLS:
        return Blocker("socket")  # as with ZeroMQ, whose own thread has the socket itself
    if target.startswith("socket:"):
        if peer := _peer(pid, target[8:-1]):
            return Blocker("socket", peer)
        # multiprocessing's two-way pipes are pairs of Unix sockets.
        if proc.descendants(pid):
            return with_other_end(Blocker("pipe"))
        return with_other_end(Blocker("socket"))
    # stat would hang on a dead file server, so a named pipe is known by how it is waited for.
    # An ordinary file never keeps a poll waiting.
    is_polled = call.name in _POLLS and call.state == "S" and bool(_ON_DISK.match(target))
    if target.startswith("pipe:") or "pipe" in call.kernel_function or is_polled:
        return with_other_end(Blocker("pipe", target))
    return Blocker("flush" if writing else "file", redact_text(target))


def awaited_descriptors(pid: int, call: Syscall) -> list[tuple[int, bool]] | None:
    """Returns each with whether it is to be written; None if the call is of another kind."""
    if call.name in _READS | _WRITES:
        return [(call.args[0], call.name in _WRITES)]
    if call.name in ("poll", "ppoll"):
        table = proc.memory(pid, call.args[0], 8 * min(call.args[1], _MOST_DESCRIPTORS))
        entries = struct.iter_unpack("ihh", table[: len(table) // 8 * 8])
        return [
            (descriptor, not events & 1) for descriptor, events, _ in entries if descriptor >= 0
        ]
    if call.name != "select":
        return None
    count, waits = min(call.args[0], _MOST_DESCRIPTORS), []
    for address, writing in ((call.args[1], False), (call.args[2], True)):
        bits = int.from_bytes(proc.memory(pid, address, (count + 7) // 8), "little")
        waits += [(descriptor, writing) for descriptor in range(count) if bits >> descriptor & 1]
    return waits


def watched_descriptors(pid: int, epoll: int) -> list[int]:
    # "tfd:        7 events:       19 data: ..." for each descriptor
    lines = proc.read(f"/proc/{pid}/fdinfo/{epoll}").splitlines()
    return [int(line.split()[1]) for line in lines if line.startswith("tfd:")]


def _any_descriptor(pid: int, call: Syscall) -> Blocker:
    waits = awaited_descriptors(pid, call)
    if not waits:
        return Blocker("sleep", timed=True)
    found = [_descriptor(pid, call, descriptor, writing) for descriptor, writing in waits[:8]]
    # Any one of them can end the wait, so the one that is given longest stands for all.
    sockets = [blocker for blocker in found if blocker.kind == "socket"]
    chosen = replace((sockets or found)[0], timed=_has_timeout(call))
    if chosen.holder is None:
        return chosen
    ends = [other for blocker in (chosen, *found) for other in holders.named_in(blocker)]
    return holders.held_by(chosen, pid, ends)


def _has_timeout(call: Syscall) -> bool:
    if call.name == "poll":  # in milliseconds, and negative for none; the others take a pointer
        return not call.args[2] & 1 << 31
    return call.args[2 if call.name == "ppoll" else 4] != 0


def _peer(pid: int, inode: str) -> str:
    """Returns the far address of an IP socket; empty for any other kind."""
    for table in ("tcp", "tcp6", "udp", "udp6"):
        for line in proc.read(f"/proc/{pid}/net/{table}").splitlines()[1:]:
            words = line.split()
            if words[9] == inode:
                listening = words[2].endswith(":0000")
                if listening:
                    return f"port {listed_address(words[1]).port}"
                return str(listed_address(words[2]))
    return ""
