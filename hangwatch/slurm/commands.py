"""What hangwatch asks of Slurm."""

import os
import subprocess

_SQUEUE_S = 1.5
_REQUEUE_S = 5.0


def is_ending(job_id: str) -> bool:
    """Tells whether Slurm is ending the job, which it signals only to the tasks."""
    words = ["squeue", "--noheader", "--states=all", "--format=%A %T", f"--jobs={job_id}"]
    try:
        return f"{job_id} COMPLETING" in _run(words, _SQUEUE_S).stdout.splitlines()
    except (OSError, subprocess.TimeoutExpired):
        return False


def stderr_file(job_id: str) -> str:
    """Returns the file that Slurm has given a batch job, or nothing."""
    try:
        said = _run(["scontrol", "show", "job", job_id], _SQUEUE_S).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    # For the id of an array, it lists all the jobs of the array.
    record = f"\n{said}".partition(f"\nJobId={job_id} ")[2]
    return record.partition("StdErr=")[2].partition("\n")[0]


def requeue(job_id: str) -> str:
    """Returns why Slurm has refused, or nothing."""
    try:
        done = _run(["scontrol", "requeue", job_id], _REQUEUE_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"`scontrol requeue` failed: {error}"
    return f"`scontrol requeue` failed: {done.stderr.strip()}" if done.returncode else ""


def _run(words: list[str], seconds: float) -> "subprocess.CompletedProcess[str]":
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    return subprocess.run(
        words, env=env, capture_output=True, errors="replace", timeout=seconds, check=False
    )
