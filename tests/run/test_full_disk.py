"""Jobs whose --out is a small file system that is really full."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from tests.harness import HANGWATCH, hangwatch, lacking, program
from tests.postmortem.support import need_root

pytestmark = pytest.mark.extra

FILLS_IT_AND_FAILS_ONCE = """
    import os
    os.system("cat /dev/zero >> out/filler 2> /dev/null")
    if os.environ["HANGWATCH_ATTEMPT"] == "0":
        raise OSError("cannot save")
    print("finished")
"""


def run_on_small_disk(jobs, first, *options):
    """Runs the job after the shell command `first`, and copies what is on the disk to `kept`."""
    need_root()
    apart = [program("unshare"), "--mount", "sh", "-c"]
    if subprocess.run([*apart, "true"]).returncode:
        lacking("the right to make a mount namespace")
    script = f"""
        mkdir out && mount -t tmpfs -o size=512k,nr_inodes=64 tmpfs out || exit 99
        {first}
        "$@"; status=$?
        cp -r out kept; exit $status
    """
    watch = [HANGWATCH, "run", "--out", "out", "--restart", "1", *options, "--"]
    command = sys.executable, jobs.script(FILLS_IT_AND_FAILS_ONCE)
    job = jobs.bare(*apart, script, "sh", *watch, *command, env={"TMPDIR": str(jobs.folder)})
    assert (job.wait(), job.stdout) == (0, "finished\n"), job.stderr
    return job


def counted(*folders):
    found = json.loads(hangwatch("history", *folders, "--format=json").stdout)
    return found["runs"], found["incidents"]


def test_a_job_that_fills_the_disk_is_restarted_and_its_crash_is_in_the_history(jobs):
    job = run_on_small_disk(jobs, "", "--history", "sqlite:///out/filler/history.db")
    assert counted(job.folder / "kept") == (2, 1)
    assert not list(job.folder.rglob(".reserve"))
    first = shlex.split(re.findall(r"nothing is lost.*: hangwatch history (.*)", job.stderr)[0])[0]
    assert counted(job.folder / first.replace("out", "kept", 1)) == (1, 1)


@pytest.mark.parametrize(
    "fill", ["cat /dev/zero > out/filler", "for n in $(seq 64); do touch out/$n; done"]
)
def test_on_a_disk_that_is_full_from_the_start_runs_are_kept_where_hangwatch_says(jobs, fill):
    job = run_on_small_disk(jobs, fill)
    assert counted(*re.findall(r"is kept in (\S+)", job.stderr)) == (2, 1)
