"""A `hangwatch run` inside another's command, or under a site's defaults."""

import json
import shlex
import sys

import pytest

from hangwatch.launch import defaults
from tests.coordinator.webhook import TOKEN, server
from tests.harness import mpirun, python_in
from tests.limits import SHORT, changed

__all__ = ["server"]

RUN = [sys.executable, "-m", "hangwatch", "run"]
BLOCKS = """
    import threading
    from mpi4py import MPI
    MPI.COMM_WORLD.Barrier()
    if MPI.COMM_WORLD.rank:
        threading.Event().wait()
    MPI.COMM_WORLD.Barrier()
    """
DRIVER = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"


@pytest.mark.parametrize("between", ["nothing", "a launcher and a shell", "a Python"])
def test_the_inner_run_watches_alone_and_does_what_the_outer_was_asked(jobs, server, between):
    inner = [*RUN, "--", *mpirun(2), str(jobs.script(BLOCKS))]
    command = {
        "nothing": inner,
        "a launcher and a shell": [
            *("env", "RANK=0", "WORLD_SIZE=1", "sh", "-c"),
            f"env -u RANK -u WORLD_SIZE {shlex.join(inner)}; exit $?",
        ],
        "a Python": [python_in("mpich"), "-c", DRIVER, *inner],
    }[between]
    job = jobs.run(
        *command,
        options=["--kill-after=3s", f"--notify={server.url}"],
        limits=changed(SHORT, stall=5),
    )
    job.await_output("HANG")
    assert not [p for p in job.processes() if "mpiexec" in p.name() and TOKEN in str(p.environ())]
    assert job.wait() == 124
    report = job.report()
    assert [incident["cause"] for incident in report["incidents"]] == ["rank-blocked"]
    assert sorted(run["ranks_seen"] for run in report["runs"]) == [0, 2]
    assert (job.stderr.count("watching"), job.stderr.count("exit status")) == (1, 1)
    assert {stall["job_id"] for stall in report["stalls"]} <= {report["incidents"][0]["job_id"]}
    assert [post["cause"] for post in server.posts] == ["rank-blocked"]


def test_the_inner_runs_own_options_come_first(jobs):
    inner = [*RUN, "--out=own", "--kill-after=0", "--", *mpirun(2), jobs.script(BLOCKS)]
    job = jobs.run(*inner, options=["--kill-after=1h"])
    assert job.wait() == 124
    assert (job.bundles(), len(list(job.folder.glob("own/*/*.zip")))) == ([], 1)


def test_a_run_around_each_rank_leaves_the_watching_to_the_outer_one(jobs):
    *launcher, python = mpirun(2)
    job = jobs.run(*launcher, *RUN, "--", python, jobs.script(BLOCKS), options=["--kill-after=0"])
    assert job.wait() == 124
    report = job.report()
    assert [run["ranks_seen"] for run in report["runs"]] == [2]
    assert [incident["cause"] for incident in report["incidents"]] == ["rank-blocked"]


def test_a_sites_default_that_does_not_work_here_stops_no_job(jobs, tmp_path):
    broken = {"out": ["/dev/null/runs"], "read_group": ["no-such-group"], "notify": ["http://"]}
    (tmp_path / "defaults").write_text(defaults.encode(broken))
    env = {defaults.VARIABLE: defaults.pointing_at(tmp_path / "defaults")}
    job = jobs.bare(*RUN, "--", "echo", "trained", env=env)
    assert (job.wait(), job.stdout) == (0, "trained\n")
    assert job.stderr.count("going on without a default") == 3
    (summary,) = job.folder.glob("hangwatch-out/*/summary.json")
    assert json.loads(summary.read_text())["run"]["status"] == 0


def test_a_job_that_outlives_the_run_that_submitted_it_inherits_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv(defaults.VARIABLE, f"outer={tmp_path}&kill_after=1s")
    assert defaults.inherited() == {}
    (tmp_path / "live.json").touch()
    assert defaults.inherited() == {"kill_after": "1s"}
