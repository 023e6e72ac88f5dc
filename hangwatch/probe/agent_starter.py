"""Starts this host's agent if nothing else has, and lets it trace this process."""

from __future__ import annotations

import os
import time

from .libc import ctypes, libc
from .settings import AGENT_PID_FILE, SECRET_VARIABLE, Settings

_PR_SET_PTRACER = 0x59616D61
_ERRORS_FILE = "agent.txt"
# The shell leaves at once, so the agent is no child of the rank. A killed agent is started again.
_KEEP_RUNNING = """
exec 2>>"$3"
cd "$1" || exit
file=$2
shift 3
unset HANGWATCH_PROBE OMPI_HANGWATCH_PROBE HANGWATCH_SITE
sh -c 'for try in 1 2 3 4 5 6 7 8; do "$@" && break; sleep 1; done' hangwatch "$@" &
echo $! >"$file"
"""

_tracer = 0


def ensure_agent(settings: Settings, folder: str) -> None:
    claim = claim_host(folder) if settings.agent_command else None
    if claim is not None:
        try:
            _spawn(settings.agent_command, folder, claim)
        finally:
            os.close(claim)
    os.environ.pop(SECRET_VARIABLE, None)  # training scripts like to log their environment


def has_given_up(folder: str) -> bool:
    """Tells whether an agent was started here and failed for good, as it does once the run is over.

    One that ends in peace takes the folder with it.
    """
    errors = os.path.join(folder, _ERRORS_FILE)
    if not (os.path.exists(errors) and os.path.getsize(errors)):
        return False
    claim = claim_host(folder)
    if claim is not None:
        os.close(claim)
    return claim is not None


def claim_host(folder: str) -> int | None:
    """Returns a descriptor to keep open while this host has an agent, or None if it has one.

    It holds a lock, since a mere file would outlast an agent that Slurm killed with a step.
    """
    import fcntl

    claim = os.open(os.path.join(folder, AGENT_PID_FILE), os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(claim)
        return None
    return claim


def _spawn(command: list[str], folder: str, claim: int) -> None:
    import subprocess

    files = [os.path.join(folder, name) for name in (AGENT_PID_FILE, _ERRORS_FILE)]
    # MPICH waits for every process that holds one of a rank's descriptors.
    subprocess.call(
        ["/bin/sh", "-c", _KEEP_RUNNING, "hangwatch", command[0], *files, *command[1:]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        pass_fds=(claim,),
    )


def find_tracer(settings: Settings, folder: str) -> None:
    """Learns the pid of this host's agent, or of an ancestor of it."""
    global _tracer
    path = os.path.join(folder, AGENT_PID_FILE)
    if settings.logs_root and not os.path.exists(path):  # a sidecar's, from before this run
        path = os.path.join(settings.logs_root, AGENT_PID_FILE)
    try:
        with open(path) as file:
            # Another rank may be starting the agent at this moment.
            while not (text := file.read()) and 0 <= time.time() - os.stat(path).st_mtime < 1:
                time.sleep(0.005)
        _tracer = int(text)
    except (OSError, ValueError):
        pass  # under Yama stacks will come from faulthandler, and the report will say why


def allow_tracing() -> None:
    """Lets the agent read our stacks under Yama's scope 1. Call it only in a new process.

    The setting holds one tracer and cannot be read. Later it would take back the permission for
    everybody that Open MPI and UCX give, without which ranks cannot copy each other's memory.
    """
    if _tracer and libc:
        libc.prctl(_PR_SET_PTRACER, ctypes.c_ulong(_tracer), 0, 0, 0)
