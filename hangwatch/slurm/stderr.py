"""Finds the job's stderr, which Slurm gives neither to a prolog nor to what that starts."""

import os
import stat
from contextlib import suppress

from hangwatch.agent.system import proc
from hangwatch.slurm import commands


def write_to_stderr_of(task: int) -> None:
    """Makes it our own. Without one, the verdicts are still in the run's folder."""
    with suppress(OSError):
        path = f"/proc/{task}/fd/2"
        # Such a reader, as `tee`, waits for every writer, and the script may wait for it.
        if reader := _jobs_reader(path, task):
            path = f"/proc/{reader}/fd/2"
        if _would_overwrite(path):
            slurms = commands.stderr_file(os.environ.get("SLURM_JOB_ID", ""))
            if os.path.isfile(slurms):
                path = slurms
        if not _jobs_reader(path, task):
            opened = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK)
            os.set_blocking(opened, True)
            os.dup2(opened, 2)
            os.close(opened)


def _would_overwrite(path: str) -> bool:
    """Tells a file that the job writes at an offset of its own, as after `exec 2>log`."""
    flags = proc.fields(path.replace("/fd/", "/fdinfo/")).get("flags", "0")
    return os.path.isfile(path) and not int(flags, 8) & os.O_APPEND


def _jobs_reader(path: str, task: int) -> int:
    """Returns the process that reads this pipe, unless that is Slurm's or it is no pipe."""
    if not stat.S_ISFIFO(os.stat(path).st_mode):
        return 0
    pipe = os.readlink(path)
    for pid in set(proc.numbered("/proc")) - set(proc.ancestors(task)):
        for number, target in proc.descriptors(pid).items():
            with suppress(OSError):
                if target == pipe and os.lstat(f"/proc/{pid}/fd/{number}").st_mode & stat.S_IRUSR:
                    return pid
    return 0
