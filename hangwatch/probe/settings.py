"""The one environment variable that turns the probe on and tells it where things are."""

from __future__ import annotations

import os

VARIABLE = "HANGWATCH_PROBE"
# Open MPI sends every OMPI_ variable to other hosts, and no others unless it is asked to.
FORWARDED_VARIABLE = "OMPI_" + VARIABLE
# For agents on hosts that cannot read the run's folder. Set only where it reaches no command line.
SECRET_VARIABLE = "OMPI_HANGWATCH_SECRET"
AGENT_PID_FILE = "agent.pid"

_SEPARATOR = "|"


class Settings:
    def __init__(self, run_id: str, logs_root: str, agent_command: list[str]) -> None:
        self.run_id = run_id
        self.logs_root = logs_root  # empty: wherever this host has shared memory
        self.agent_command = agent_command  # its folder, then its words; empty if it has a sidecar

    def encode(self) -> str:
        fields = [self.run_id, self.logs_root, *self.agent_command]
        return _SEPARATOR.join(f.replace("%", "%25").replace(_SEPARATOR, "%7C") for f in fields)

    @classmethod
    def decode(cls, text: str) -> Settings:
        fields = [f.replace("%7C", _SEPARATOR).replace("%25", "%") for f in text.split(_SEPARATOR)]
        return cls(fields[0], fields[1], fields[2:])


def logs_folder(run_id: str, root: str = "") -> str:
    """Create this host's private folder of flight logs, and return its path."""
    name = f"hangwatch-{run_id}-{os.uname().nodename}"
    root = root or ("/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp")
    folder = os.path.join(root, name)
    try:
        os.mkdir(folder, 0o700)
    except FileExistsError:
        found = os.lstat(folder)
        if os.path.islink(folder) or os.geteuid() not in (found.st_uid, 0):
            raise PermissionError(f"{folder} belongs to another user") from None
    return folder
