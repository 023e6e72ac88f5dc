"""From a stall to its end: timeouts, recovery, hooks, kills, and hangwatch's own failures."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.harness import blamed, mpirun, python_in, wait_until
from tests.limits import SHORT_STALL

# Rank 1 stalls until it is sent a line through a named pipe, twice.
STALLS = """
import os, time, hangwatch
from mpi4py import MPI
comm = MPI.COMM_WORLD
def stall():
    with hangwatch.section("loading", timeout="1s"):
        open("gate").read()
if comm.rank == 1:
    os.mkfifo("gate")
for _ in range(2):
    comm.Barrier()
    if comm.rank == 1:
        stall()
    while not comm.bcast(os.path.exists("go on")):
        comm.Barrier()
        time.sleep(0.05)
    comm.Barrier()
    if comm.rank == 0:
        os.remove("go on")
"""

SPINS = """
from mpi4py import MPI
def search():
    while True:
        a = sum(range(100))
        b = sum(range(100))
        c = sum(range(100))
        d = sum(range(100))
MPI.COMM_WORLD.Barrier()
if MPI.COMM_WORLD.rank:
    print("spinning", flush=True)
    search()
MPI.COMM_WORLD.Barrier()
"""


def release(job, number):
    (job.folder / "gate").write_text("")
    wait_until(lambda: job.stderr.count("RESOLVED") == number, "the incident to resolve")
    (job.folder / "go on").touch()


def test_a_stall_that_clears_is_resolved_and_a_later_one_is_new(jobs):
    job = jobs.run(*mpirun(2), jobs.script(STALLS), options=["--on-incident", "cat >>calls"])
    for number in (1, 2):
        incident = job.incident(number)
        assert blamed(incident) == ("rank-blocked", [1], {"stall"})
        assert (incident["resolved"], incident["culprits"][0]["phase"]) == (False, "loading")
        release(job, number)
    assert job.wait() == 0
    assert [incident["resolved"] for incident in job.report()["incidents"]] == [True, True]
    calls = [json.loads(line) for line in (job.folder / "calls").read_text().splitlines()]
    assert [call["resolved"] for call in calls] == [False, True, False, True]
    assert (job.folder / calls[0]["bundle"]) == job.bundles()[0]


def test_a_stall_that_clears_in_time_is_not_killed(jobs):
    job = jobs.run(*mpirun(2), jobs.script(STALLS), options=["--kill-after", "1m"])
    for number in (1, 2):
        job.incident(number)
        release(job, number)
    assert job.wait() == 0


def test_timeout_holds_for_a_busy_rank_and_kill_after_ends_the_job(jobs):
    job = jobs.run(
        *mpirun(2),
        jobs.script(SPINS),
        env={"HANGWATCH_TIMEOUT": "6s"},
        options=["--kill-after", "0", "--on-incident", "exit 3"],
    )
    assert job.wait() == 124
    assert job.processes() == []
    (incident,) = job.report()["incidents"]
    assert blamed(incident) == ("rank-spinning", [1], {"search"})
    assert any(thread["native_frames"] for thread in incident["ranks"][1]["threads"])
    assert "--on-incident command failed with status 3" in job.stderr


def test_kill_after_ends_stopped_ranks_and_those_that_ignore_sigterm(jobs):
    source = """
        import os, signal, subprocess, hangwatch
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.Popen(["sleep", "1000"], preexec_fn=os.setpgrp)
        with hangwatch.section("halt", timeout=1):
            while True:
                os.kill(os.getpid(), signal.SIGSTOP)
        """
    job = jobs.run(python_in("mpich"), jobs.script(source), options=["--kill-after", "0"])
    assert job.wait() == 124
    assert job.processes() == []
    assert blamed(job.report()["incidents"][0])[0] == "rank-stopped"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_sigterm_saves_a_stall_that_was_not_yet_a_hang(jobs, send):
    job = jobs.run(*mpirun(2, "torch"), jobs.script(SPINS), limits=SHORT_STALL)
    job.await_output("spinning")
    job.await_output("STALL")
    assert job.bundles() == []
    send(job.process.pid, signal.SIGTERM)
    assert job.wait() != 0
    wait_until(lambda: not job.processes(), "the ranks to end")
    (incident,) = job.report()["incidents"]
    assert blamed(incident) == ("rank-spinning", [1], {"search"})
    assert incident["confidence"] == "possible"
    assert [rank["stack_source"] for rank in incident["ranks"]] == ["py-spy"] * 2


@pytest.mark.parametrize("helper", ["coordinator", "agent"])
def test_a_helper_that_is_killed_is_replaced_and_the_job_goes_on(jobs, helper):
    job = jobs.run(*mpirun(2), jobs.script(STALLS))
    job.incident()
    release(job, 1)
    job.helper(helper).send_signal(signal.SIGKILL)
    assert blamed(job.incident(2)) == ("rank-blocked", [1], {"stall"})
    release(job, 2)
    assert job.wait() == 0
    assert len(job.report()["incidents"]) == 2


def test_the_job_outlives_hangwatch_itself(jobs):
    job = jobs.run(python_in("mpich"), "-c", "print('ready', flush=True); print(input())")
    job.await_output("watching")
    job.process.kill()
    job.process.stdin.write(b"still here\n")
    job.process.stdin.flush()
    wait_until(lambda: "still here" in job.stdout)
    wait_until(lambda: not job.processes(), "the helpers to leave")


def test_with_stderr_a_full_pipe_the_bundle_hook_and_kill_still_follow(jobs):
    source = """
        import os, hangwatch
        def chatter():
            with hangwatch.section("logging", timeout=2):
                while True:
                    os.write(2, b"x" * 4096)
        chatter()
        """
    options = ["--kill-after", "0", "--on-incident", "cat >call"]
    job = jobs.run(sys.executable, jobs.script(source), options=options, stderr=subprocess.PIPE)
    with job.process.stderr:
        assert job.wait() == 124
    assert blamed(job.report()["incidents"][0]) == ("rank-blocked", [0], {"chatter"})
    assert json.loads((job.folder / "call").read_text())["cause"] == "rank-blocked"


def test_a_stopped_coordinator_is_not_waited_for(jobs):
    job = jobs.run(sys.executable, "-c", "input(); raise SystemExit(3)")
    job.await_output("watching")
    job.helper("coordinator").suspend()
    job.process.stdin.write(b"\n")
    job.process.stdin.close()
    assert job.wait() == 3
    assert "the coordinator does not answer" in job.stderr
    assert job.processes() == []


def test_a_slow_hook_is_waited_for(jobs):
    job = jobs.run(sys.executable, "-c", "1 / 0", options=["--on-incident", "sleep 9; cat >call"])
    assert job.wait() == 1
    assert json.loads((job.folder / "call").read_text())["kind"] == "crash"
