"""Finds the processes that a command has on this host, and shares them out among dumps."""

import os
from collections.abc import Collection

from hangwatch.agent.system import proc
from hangwatch.agent.system.family import is_of_run
from hangwatch.probe import launchers
from hangwatch.probe.frameworks import is_in, known

_TITLES, _DAEMONS = known("titles"), known("daemons")


def members(run_id: str, ranks: Collection[int]) -> list[int]:
    """Returns the living ones, each after its parent.

    Descent counts too, since a process that sets its title overwrites its variables in /proc.
    """
    marked = (
        pid for pid in proc.numbered("/proc") if is_of_run(pid, proc.environment(pid), run_id)
    )
    found: set[int] = set()
    for pid in sorted({*ranks, *marked}):
        if pid not in found:
            found |= {pid, *proc.descendants(pid)}
    found -= {os.getpid(), *proc.descendants(os.getpid())}
    return sorted(filter(proc.command, found), key=lambda pid: (len(proc.ancestors(pid)), pid))


def is_machinery(pid: int) -> bool:
    """Tells a launcher or a framework's daemon, which runs none of the user's code."""
    command = proc.command(pid)
    return not _is_worker(command) and (_is_daemon(command) or launchers.is_no_rank(command, {}))


def own_descendants(pid: int, strangers: Collection[int]) -> dict[int, int]:
    """Returns the descendants that work for a process, each with its parent.

    `strangers` do not, and nor do those of a framework such as Ray, which serve any caller.
    """
    found: dict[int, int] = {}
    for child, parent in proc.descendants(pid).items():
        if (parent == pid or parent in found) and child not in strangers:
            command = proc.command(child)
            if not (_is_worker(command) or _is_daemon(command)):
                found[child] = parent
    return found


def _is_worker(command: list[str]) -> bool:
    return "".join(command[:1]).startswith(_TITLES)


def _is_daemon(command: list[str]) -> bool:
    script = next((word for word in command[1:] if not word.startswith("-")), "")
    return is_in("".join(command[:1]), _DAEMONS) or is_in(script, _DAEMONS)
