"""Waits for one of a job's agents to knock, and then becomes its leader.

The prolog starts it beside every batch script, so it imports as little as it can. In a step that
has no batch script above it, a rank of the first node starts it.
"""

from __future__ import annotations

import os
import socket
import sys

from hangwatch.probe.agent_starter import claim_host
from hangwatch.probe.launchers import parent_of
from hangwatch.probe.settings import SITE_VARIABLE, logs_folder, mark_step
from hangwatch.slurm.knock import MOST_BYTES, LeadingStep, checked

_LOOK_S = 2.0


def _await_knock(door: socket.socket, leading: LeadingStep, task: int) -> bytes:
    """Returns the body of a knock, which stays queued. Raises OSError when the task has ended."""
    door.settimeout(_LOOK_S)
    while True:
        os.getpgid(task)
        try:
            message = door.recv(MOST_BYTES, socket.MSG_PEEK)
        except TimeoutError:
            continue
        if body := checked(leading.secret(), message):
            return body
        door.recv(1)


def _become_leader(door: socket.socket, job_id: str, task: int, work: str, knock: bytes) -> None:
    import json

    step_daemon = parent_of(task)
    folder = logs_folder(f"slurm{job_id}l{task}")
    claim = claim_host(folder)
    assert claim is not None
    mark_step(folder, step_daemon)
    for descriptor in (door.fileno(), claim):
        os.set_inheritable(descriptor, True)
    env = os.environ | json.loads(knock)["variables"]
    env.pop(SITE_VARIABLE, None)
    words = ["slurm-leader", str(door.fileno()), str(task), folder, work]
    os.execve(sys.executable, [sys.executable, "-E", "-m", "hangwatch", *words], env)


def main(task: str, work: str, pid_file: str = "") -> None:
    """The epilog ends us by `pid_file`, whose lock we have as descriptor 3, until we remove it."""
    os.closerange(4, 1024)  # the task's own
    leading = LeadingStep()
    if door := leading.open_door():
        knock = _await_knock(door, leading, int(task))
        if pid_file:
            os.unlink(pid_file)
        _become_leader(door, leading.job_id, int(task), work, knock)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception:  # this job may never train, so its stderr is not ours to write to
        sys.exit(1)
