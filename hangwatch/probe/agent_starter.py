"""Starts this host's agent if nothing else has, and lets it trace this process."""

from __future__ import annotations

import os

from .settings import AGENT_PID_FILE, Settings

_PR_SET_PTRACER = 0x59616D61
# The shell leaves at once, so the agent is no child of the rank. A killed agent is started again.
_KEEP_RUNNING = """
cd "$1" || exit
file=$2
shift 2
sh -c 'for try in 1 2 3 4 5 6 7 8; do "$@" && break; sleep 1; done' hangwatch "$@" &
echo $! >"$file"
"""

_pid_file = ""


def ensure_agent(settings: Settings, folder: str) -> None:
    global _pid_file
    _pid_file = os.path.join(folder, AGENT_PID_FILE)
    if settings.agent_command:
        try:
            os.close(os.open(_pid_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            pass
        else:
            _spawn(settings.agent_command)
    allow_tracing()


def _spawn(command: list[str]) -> None:
    import subprocess

    # MPICH waits for every process that holds one of a rank's descriptors.
    subprocess.call(
        ["/bin/sh", "-c", _KEEP_RUNNING, "hangwatch", command[0], _pid_file, *command[1:]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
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
