"""The one environment variable that turns the probe on and tells it where things are."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Mapping

VARIABLE = "HANGWATCH_PROBE"
# Open MPI sends every OMPI_ variable to other hosts, and no others unless it is asked to.
FORWARDED_VARIABLE = "OMPI_" + VARIABLE
# The same settings from a site's prolog. They hold only where no `hangwatch run` has given any.
SITE_VARIABLE = "HANGWATCH_SITE"
LEADER_VARIABLE = "HANGWATCH_SITE_LEADER"  # the step that has the coordinator, and its node
# For agents on hosts that cannot read the run's folder. Set only where it reaches no command line.
SECRET_VARIABLE = "OMPI_HANGWATCH_SECRET"
ATTEMPT_VARIABLE = "HANGWATCH_ATTEMPT"  # for the job itself
FORWARDED_ATTEMPT_VARIABLE = "OMPI_" + ATTEMPT_VARIABLE
# What a rank's descendants learn of it: its run, how far it got, its flight log's name, its seat.
ANCESTOR_VARIABLE = "HANGWATCH_ANCESTOR"
LEADER_FILE = "leader"  # has that variable, once a rank of a site's step has joined others
AGENT_PID_FILE = "agent.pid"

_SEPARATOR = "|"
# No escaped field begins so.
_NCCL_TRACE = "%nccl"
_OWN = "%own="


class Settings:
    def __init__(
        self,
        run_id: str,
        logs_root: str,
        agent_command: list[str],
        nccl_trace: bool = False,
        own: list[str] | None = None,
    ) -> None:
        self.run_id = run_id
        self.logs_root = logs_root  # empty: wherever this host has shared memory
        self.agent_command = agent_command  # its folder, then its words; empty if it has a sidecar
        self.nccl_trace = nccl_trace
        self.own = own or []  # packages and absolute folders that count as the user's code

    def encode(self) -> str:
        fields = map(_escaped, (self.run_id, self.logs_root, *self.agent_command))
        own = (_OWN + _escaped(name) for name in self.own)
        return _SEPARATOR.join((*fields, *own, *[_NCCL_TRACE] * self.nccl_trace))

    @classmethod
    def decode(cls, text: str) -> Settings:
        parts = text.split(_SEPARATOR)
        own = [_plain(part[len(_OWN) :]) for part in parts if part.startswith(_OWN)]
        fields = [_plain(part) for part in parts if not part.startswith((_OWN, _NCCL_TRACE))]
        return cls(fields[0], fields[1], fields[2:], _NCCL_TRACE in parts, own)


def settings_in(env: Mapping[str, str]) -> str:
    """Returns the encoded settings under which a process is watched, or ""."""
    return env.get(VARIABLE) or env.get(FORWARDED_VARIABLE) or env.get(SITE_VARIABLE, "")


def _escaped(field: str) -> str:
    return field.replace("%", "%25").replace(_SEPARATOR, "%7C")


def _plain(field: str) -> str:
    return field.replace("%7C", _SEPARATOR).replace("%25", "%")


def attempt_variables(attempt: int) -> dict[str, str]:
    return dict.fromkeys((ATTEMPT_VARIABLE, FORWARDED_ATTEMPT_VARIABLE), str(attempt))


def logs_path(run_id: str, root: str = "") -> str:
    name = f"hangwatch-{run_id}-{os.uname().nodename}"
    root = root or ("/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp")
    return os.path.join(root, name)


def logs_folder(run_id: str, root: str = "") -> str:
    """Creates this host's private folder of flight logs, and returns its path."""
    folder = logs_path(run_id, root)
    try:
        os.mkdir(folder, 0o700)
    except FileExistsError:
        found = os.lstat(folder)
        if os.path.islink(folder) or os.geteuid() not in (found.st_uid, 0):
            raise PermissionError(f"{folder} belongs to another user") from None
    return folder


def step_marker(pid: int) -> str:
    """Names the link by which Slurm's epilog knows the folders of its own step.

    It is in the session of the step's daemon. Its step id may be one that the job has inherited.
    """
    return f"step-{os.getsid(pid)}"


def mark_step(folder: str, step_daemon: int) -> None:
    try:
        os.symlink(str(step_daemon), os.path.join(folder, step_marker(step_daemon)))
    except FileExistsError:
        pass
