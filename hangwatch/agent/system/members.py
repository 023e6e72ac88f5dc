"""Finds the processes that a command has on this host, and shares them out among dumps."""

import os
from collections.abc import Collection

from hangwatch.agent.system import proc
from hangwatch.agent.system.family import is_of_run
from hangwatch.probe import launchers
from hangwatch.probe.frameworks import is_in, known

_TITLES, _DAEMONS = known("titles"), known("daemons")


def members(run_id: str, known_pids: Collection[int]) -> list[int]:
    """Returns the living ones, each after its parent. `known_pids` are among them.

    Descent counts too, since a process that sets its title overwrites its variables in /proc.
    """
    marked = (
        pid for pid in proc.numbered("/proc") if is_of_run(pid, proc.environment(pid), run_id)
    )
    found: set[int] = set()
    for pid in sorted({*known_pids, *marked}):
        if pid not in found:
            found |= {pid, *proc.descendants(pid)}
    found -= {os.getpid(), *proc.descendants(os.getpid())}
    return sorted(filter(proc.command, found), key=lambda pid: (len(proc.ancestors(pid)), pid))


def is_machinery(pid: int) -> bool:
    """Tells a launcher or a framework's daemon, which runs none of the user's code."""
    command = proc.command(pid)
    title = "".join(command[:1])
    is_worker = title.startswith(_TITLES) and not is_in(title, _DAEMONS)
    return not is_worker and launchers.is_no_rank(command, {})


def own_descendants(pid: int, strangers: Collection[int]) -> dict[int, int]:
    """Returns the descendants that work for a process, each with its parent.

    `strangers` do not, and nor do those of a framework such as Ray, which serve any caller.
    """
    found: dict[int, int] = {}
    for child, parent in proc.descendants(pid).items():
        is_below = (parent == pid or parent in found) and child not in strangers
        if is_below and not launchers.is_of_cluster(proc.command(child)):
            found[child] = parent
    return found
