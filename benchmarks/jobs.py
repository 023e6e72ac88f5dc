"""Real jobs, started as the tests start them."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from tests.harness import Job, Jobs

PROGRAMS = Path(__file__).with_name("programs")


@contextmanager
def started_jobs() -> Iterator[Jobs]:
    with tempfile.TemporaryDirectory(prefix="hangwatch-benchmark-") as folder:
        jobs = Jobs(Path(folder))
        try:
            yield jobs
        finally:
            jobs.clean_up()


def result_of(job: Job) -> Any:
    """The JSON on the last line that the job prints."""
    if job.process.wait(900) != 0:
        raise RuntimeError(f"the job failed:\n{job.stderr}")
    return json.loads(job.stdout.splitlines()[-1])


class Rivals:
    """One program as a bare job and as a watched one, which take turns on the same core.

    For each line that it reads, the program does some work and prints one line of JSON. Jobs that
    run one after the other differ by more than the probe costs, since a machine's speed drifts.
    """

    def __init__(self, jobs: Jobs, *command: object, launcher_words: int = 3, **more: Any) -> None:
        on_one_core = "taskset", "--cpu-list", min(os.sched_getaffinity(0))
        pinned = (*command[:launcher_words], *on_one_core, *command[launcher_words:])
        self.bare = jobs.bare(*pinned, stdout=subprocess.PIPE, **more)
        self.watched = jobs.run(*pinned, stdout=subprocess.PIPE, **more)

    def turn(self) -> tuple[Any, Any]:
        """Returns the bare job's answer and the watched one's."""
        return _ask(self.bare), _ask(self.watched)


def _ask(job: Job) -> Any:
    job.process.stdin.write(b"\n")
    job.process.stdin.flush()
    answer = job.process.stdout.readline()
    if not answer:
        raise RuntimeError(f"the job failed:\n{job.stderr}")
    return json.loads(answer)


def cpu_seconds(process: psutil.Process) -> float:
    """With that of the children that it has waited for, such as py-spy."""
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def peak_memory(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])
