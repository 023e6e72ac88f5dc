"""What /proc says of a rank's child that its stack does not: how it began, waits, or has ended."""

import os

from hangwatch.agent.system import cgroups, mappings, proc, syscalls
from hangwatch.model.signals import signal_name
from hangwatch.model.stack import Child

_FORKED_WITHOUT_EXEC = 0x40  # the kernel's PF_FORKNOEXEC


def ended(pid: int, code: int) -> Child:
    """Returns a child that ended with this code, which is negative for a signal."""
    if code >= 0:
        return Child(pid, status=code)
    return Child(pid, signal=signal_name(-code))


def child(pid: int) -> Child | None:
    status = proc.stat(pid)
    if status is None:
        return None
    if status.state == "Z" and status.threads == 1:
        return ended(pid, os.waitstatus_to_exitcode(status.exit_code))
    found = Child(pid, bool(status.flags & _FORKED_WITHOUT_EXEC), status.threads)
    found.stopped_by = proc.stopped_by(pid, status.state) or cgroups.frozen_by(pid, status.state)
    call = syscalls.current(pid, pid)
    is_endless = call.name == "futex" and call.args and not (call.restarted or call.args[3])
    if found.forked and is_endless and call.is_private_futex:
        found.locked_in = mappings.caller_of(pid, call) or "unknown"
    return found
