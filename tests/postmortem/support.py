"""What the post-mortem tests share."""

import json
import os
import re
import textwrap
from pathlib import Path

from tests.harness import hangwatch, lacking, python_in, wait_until

# Every rank trains for a few steps, says its pid, and calls `then`, which each test supplies.
MPI_PROGRAM = """
import ctypes, os, signal, sys, threading, time
import numpy as np
from mpi4py import MPI
comm = MPI.COMM_WORLD
mine, total = np.ones(64), np.empty(64)

def average():
    comm.Allreduce(mine, total)

{}

for _ in range(5):
    average()
os.write(1, b"ready %d %d\\n" % (comm.rank, os.getpid()))
then(comm.rank)
"""


def mpi_script(jobs, source, name="train.py"):
    return jobs.script(MPI_PROGRAM.format(textwrap.dedent(source)), name)


def torchrun(ranks):
    program = Path(python_in("torch")).with_name("torchrun")
    return [program, "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", ranks]


def pids_of(job, ranks):
    """Waits until that many ranks have said `ready RANK PID`."""

    def found():
        assert job.process.poll() is None, job.stderr
        pids = {int(rank): int(pid) for rank, pid in re.findall(r"ready (\d+) (\d+)\n", job.stdout)}
        return len(pids) == ranks and pids

    return wait_until(found, "the ranks")


def release(job, ranks):
    """Lets the job go on to its end once the agent is watching."""
    job.await_output(f"watching {ranks}/{ranks}")
    job.process.stdin.write(b"\n")
    job.process.stdin.close()


def report(*paths):
    done = hangwatch("report", *paths, "--format", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def attach(out, *pids, watch="2s", **options):
    """The JSON report, and what was said on stderr."""
    done = hangwatch("attach", "--out", out, "--watch", watch, *pids, **options)
    assert done.returncode == 0, done.stderr
    return report(out), done.stderr


def need_root():
    if os.geteuid():
        lacking("root")


def without_ptrace():
    """A prefix that takes away root's right to read any process. Other users never had it."""
    return [] if os.geteuid() else ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-all"]
