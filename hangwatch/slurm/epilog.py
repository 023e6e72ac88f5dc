"""After a step's last task on this node, lets hangwatch finish, and removes what it has left."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from hangwatch.probe.agent_starter import claim_host
from hangwatch.probe.settings import LEADER_FILE, LEADER_VARIABLE, logs_path, step_marker
from hangwatch.slurm.step import OVER, RUN_LINK, tasks_of

_FINISH_S = 20.0  # Slurm allows a job 30 s to end


def _own_folders() -> list[Path]:
    pattern = Path(logs_path(f"slurm{os.environ['SLURM_JOB_ID']}[sl]*"))
    found = []
    for folder in pattern.parent.glob(pattern.name):
        with suppress(OSError):
            is_ours = folder.lstat().st_uid == os.geteuid() and not folder.is_symlink()
            if is_ours and (folder / step_marker(0)).is_symlink():
                found.append(folder)
    return found


def _has_tasks(folder: Path) -> bool:
    own = psutil.Process()
    step_daemon = int(os.readlink(folder / step_marker(0)))
    return bool(step_daemon and tasks_of(step_daemon) - {own, *own.parents()})


def _replace_killed_agent(folder: Path) -> None:
    """Slurm answers MPI_Abort by killing the whole step, but the flight logs still say why."""
    with suppress(OSError):
        leader = (folder / LEADER_FILE).read_text()
        if ".batch " in leader and (claim := claim_host(str(folder))) is not None:
            run_id = folder.name.split("-")[1]
            agent = [sys.executable, "-E", "-m", "hangwatch", "slurm-agent", run_id]
            subprocess.Popen(agent, env=os.environ | {LEADER_VARIABLE: leader}, pass_fds=[claim])
            os.close(claim)


def _await_end(folder: Path, deadline: float) -> None:
    with suppress(OSError):  # an agent takes its folder with it
        while claim_host(str(folder)) is None and time.monotonic() < deadline:
            time.sleep(0.02)


def _remove(folder: Path) -> None:
    if (folder / RUN_LINK).is_symlink():  # the leader was killed
        from hangwatch.bundle.folder import RunFolder

        RunFolder((folder / RUN_LINK).readlink()).close()
    shutil.rmtree(folder, ignore_errors=True)


def main() -> None:
    folders = _own_folders()
    if any(map(_has_tasks, folders)):
        return
    for folder in folders:
        with suppress(OSError):
            (folder / OVER).touch()
        _replace_killed_agent(folder)
    deadline = time.monotonic() + _FINISH_S
    for folder in folders:
        _await_end(folder, deadline)
        _remove(folder)


if __name__ == "__main__":
    main()
