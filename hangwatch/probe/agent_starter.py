"""Starts this host's agent if nothing else has, and lets it trace this process."""

from __future__ import annotations

import os

from .settings import AGENT_PID_FILE, SECRET_VARIABLE, Settings

_PR_SET_PTRACER = 0x59616D61
# The shell leaves at once, so the agent is no child of the rank. A killed agent is started again.
_KEEP_RUNNING = """
cd "$1" || exit
file=$2
shift 2
unset HANGWATCH_PROBE OMPI_HANGWATCH_PROBE
sh -c 'for try in 1 2 3 4 5 6 7 8; do "$@" && break; sleep 1; done' hangwatch "$@" \\
  2>>"${file%/*}/agent.txt" &
echo $! >"$file"
"""

_pid_file = ""


def ensure_agent(settings: Settings, folder: str) -> None:
    global _pid_file
    _pid_file = os.path.join(folder, AGENT_PID_FILE)
    if settings.logs_root and not os.path.exists(_pid_file):  # a sidecar's, from before this run
        _pid_file = os.path.join(settings.logs_root, AGENT_PID_FILE)
    claim = claim_host(folder) if settings.agent_command else None
    if claim is not None:
        try:
            _spawn(settings.agent_command, claim)
        finally:
            os.close(claim)
    os.environ.pop(SECRET_VARIABLE, None)  # training scripts like to log their environment
    allow_tracing()


def claim_host(folder: str) -> int | None:
    """A descriptor to keep open while this host has an agent, or None if it has one already.

    A lock, since a file would outlast an agent that Slurm killed at the end of an earlier step.
    """
    import fcntl

    claim = os.open(os.path.join(folder, AGENT_PID_FILE), os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(claim)
        return None
    return claim


def _spawn(command: list[str], claim: int) -> None:
    import subprocess

    # MPICH waits for every process that holds one of a rank's descriptors.
    subprocess.call(
        ["/bin/sh", "-c", _KEEP_RUNNING, "hangwatch", command[0], _pid_file, *command[1:]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        pass_fds=(claim,),
    )


def allow_tracing() -> None:
    """Under Yama's scope 1, only an ancestor or a process named here may read our stacks."""
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope") as file:
            if file.read().strip() != "1":
                return
        with open(_pid_file) as file:
            tracer = int(file.read())
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(tracer), 0, 0, 0)
    except (OSError, ValueError, ImportError):
        pass  # stacks will come from faulthandler, and the report will say why
