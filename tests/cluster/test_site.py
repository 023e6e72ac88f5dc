"""A real Slurm whose prolog and epilog watch every step, and users who have changed nothing."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.harness import ROOT, wait_until
from tests.limits import variables
from tests.naps import napping

from .rig.hosts import Network
from .rig.jobs import HANGWATCH, LIMITS, TRAIN, assert_blames_the_lock, tool
from .rig.slurm import add_users, start_slurm

WATCHING = "watching 4/4 ranks on 2 hosts"
FOUR = ["--nodes=2", "--ntasks-per-node=2"]


@pytest.fixture(scope="module")
def site():
    shared = Path(tempfile.mkdtemp(dir="/tmp"))
    network = Network(shared, true_names=True)
    try:
        add_users(network, "alice", "bob")
        (shared / "runs").mkdir()
        (shared / "runs").chmod(0o1777)
        set_up = [*HANGWATCH, "slurm", shared / "hangwatch", "--out", shared / "runs"]
        lines = network.head.run(*set_up).stdout
        own = shared / "own-prolog"  # which the site had before
        own.write_text(f"#!/bin/sh\n{shared}/hangwatch/prolog\nexit 0\n")
        own.chmod(0o755)
        start_slurm(network, lines.replace(f"{shared}/hangwatch/prolog", str(own)))
        yield network
    finally:
        network.close()
        shutil.rmtree(shared)


class User:
    """Has one job at a time, in a new folder."""

    def __init__(self, site, name):
        self.site, self.name = site, name
        self.folder = Path(tempfile.mkdtemp(dir=site.shared / name))
        shutil.chown(self.folder, *[(site.shared / name).stat().st_uid] * 2)
        self.log = self.folder / "job.log"

    def words(self, *command):
        become = ["setpriv", f"--reuid={self.name}", f"--regid={self.name}", "--clear-groups"]
        return [*become, "env", f"--chdir={self.folder}", f"HOME={self.folder}", *command]

    def run(self, *command, host=None, **options):
        host = host or self.site.head
        return host.run(*self.words(*command), env=variables(LIMITS), **options)

    def submit(self, script, *options):
        output = [f"--output={self.log}", "--open-mode=append"]
        script = f"#!/bin/bash\n{script}\n"
        self.job_id = self.run(
            "sbatch", "--parsable", *output, *options, stdin=script
        ).stdout.strip()

    def output(self):
        return self.log.read_text() if self.log.exists() else ""

    def says(self, words):
        wait_until(lambda: words in self.output(), lambda: f"{words} in\n{self.output()}")

    def touch(self, name):
        (self.folder / name).touch()

    def state(self):
        words = ["squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={self.job_id}"]
        return self.site.head.run(*words).stdout.strip()

    def end(self):
        under_way = ("PENDING", "RUNNING", "COMPLETING")
        wait_until(lambda: self.state() not in under_way, lambda: f"the end of\n{self.output()}")
        return self.state()

    def run_folders(self):
        return sorted((self.site.shared / "runs").glob(f"*-{self.job_id}"))

    def report(self):
        (folder,) = self.run_folders()
        return json.loads(self.run(*HANGWATCH, "report", folder, "--format=json").stdout)


@pytest.fixture
def alice(site):
    yield User(site, "alice")
    site.head.run("scancel", "--partition=all")
    wait_until(lambda: not site.head.run("squeue", "--noheader").stdout, "the jobs to end")
    for node in site.hosts[1:]:
        assert node.run("ps", "--no-headers", "-u", "alice,bob", check=False).stdout == ""
        assert node.shell("find /dev/shm /tmp -maxdepth 1 -name 'hangwatch-slurm*'") == ""
    assert {path.name for path in site.shared.glob("runs/*/*")} <= {
        "summary.json",
        "01-hang.zip",
        "01-crash.zip",
    }


@pytest.fixture
def bob(site, alice):
    return User(site, "bob")


def train(back_end="mpi4py"):
    return " ".join(map(str, [*napping([tool("torch")]), TRAIN, back_end]))


def test_two_users_jobs_are_watched_apart_and_only_observed(site, alice, bob):
    alice.submit(f"srun {train()}", *FOUR)
    bob.submit(f"exec > >(tee copy.log) 2>&1\nsrun {train()}\nexec >&- 2>&-\nwait $!", *FOUR)
    alice.says(WATCHING)
    wait_until(lambda: (bob.folder / "steps").exists(), "bob's job to train")
    alice.touch("block.2")
    alice.says("01-hang.zip")
    assert_blames_the_lock(alice.report()["incidents"][0], 2, "node2")

    ours = site.node1.processes("-m hangwatch")
    assert len(ours) >= 6  # each has a leader, a coordinator and an agent here
    for process in ours:
        job_id = {2001: alice, 2002: bob}[process.uids().real].job_id
        assert f"/job_{job_id}/step_" in Path(f"/proc/{process.pid}/cgroup").read_text()

    (folder,) = alice.run_folders()
    for command in ("report", "status", "dump"):
        assert bob.run(*HANGWATCH, command, folder, host=site.node1, check=False).returncode
    assert bob.run(
        "sh", "-c", f"ls /dev/shm/*slurm{alice.job_id}s*/", host=site.node1, check=False
    ).returncode
    address = json.loads((folder / "live.json").read_text())["address"]
    intruder = [*HANGWATCH, "run", f"--coordinator=127.0.0.1:{address.rpartition(':')[2]}"]
    waits = "until grep -q refused said; do sleep 0.1; done"
    bob.run(
        "sh",
        "-c",
        '"$@" 2>said',
        "sh",
        *intruder,
        f"--job-id={alice.job_id}",
        "--",
        "sh",
        "-c",
        waits,
        host=site.node1,
    )

    bob.touch("finish")
    assert bob.end() == "COMPLETED"
    assert WATCHING in bob.output()
    assert bob.report()["incidents"] == []
    assert alice.state() == "RUNNING"


def test_steps_that_do_not_train_get_no_output_and_no_run(site, alice):
    script = f"""
        srun hostname
        srun {tool("torch")} -c 'import sys; print([m for m in sys.modules if "flightlog" in m])'
        for _ in 1 2 3; do {tool("torch")} -c 'import mpi4py'; done
        ls /dev/shm/hangwatch-*/*.log | wc -l
        srun --nodes=1 --ntasks=1 sbatch --output=/dev/null --quiet --wrap true
    """
    alice.submit(script, "--nodes=2")
    assert alice.end() == "COMPLETED"
    assert sorted(alice.output().split()) == ["1", "[]", "[]", "node1", "node2"]
    assert alice.run_folders() == []
    assert not (site.shared / "alice/.local").exists()


def test_a_user_can_opt_out_and_a_wrapped_job_is_watched_once(alice, bob):
    alice.touch("finish")
    alice.submit(f"export HANGWATCH_OFF=1\nsrun {train()}", *FOUR)
    bob.touch("block.3")
    bob.submit(f"{' '.join(HANGWATCH)} run --kill-after=0 -- srun {train()}", *FOUR)
    assert (alice.end(), alice.output(), alice.run_folders()) == ("COMPLETED", "", [])
    assert bob.end() == "FAILED"
    assert (bob.output().count("HANG"), bob.output().count(WATCHING)) == (1, 1)
    assert_blames_the_lock(bob.report()["incidents"][0], 3, "node2")


def test_only_ranks_are_judged_in_a_job_that_a_wrapped_one_has_submitted(alice):
    alice.touch("finish")
    upload = f"{tool('torch')} -c 'import mpi4py, time; time.sleep(6)'"
    script = f"""
        exec >own.log 2>&1
        export HANGWATCH_TIMEOUT=3s HANGWATCH_KILL_AFTER=0
        mpirun -n 2 {train()}
        {upload}
    """
    alice.submit(script, "--ntasks=2", "--export=ALL,HANGWATCH_PROBE=gone||")
    assert alice.end() == "COMPLETED"
    assert alice.report()["incidents"] == []
    assert "no incident" in alice.output()


def test_srun_alone_is_watched_and_its_user_may_have_it_ended(site, alice):
    alice.touch("block.1")
    done = alice.run("HANGWATCH_KILL_AFTER=0", "srun", *FOUR, *train().split(), check=False)
    assert done.returncode
    assert "HANG" in done.stderr
    alice.job_id = max(site.shared.glob("runs/*")).name.rpartition("-")[2]
    assert_blames_the_lock(alice.report()["incidents"][0], 1, "node1")


def test_mpirun_in_a_batch_script_is_one_job_and_its_cancellation_is_no_incident(alice):
    alice.submit(f"trap 'sleep 4' TERM\nmpirun {train()} &\nwait", *FOUR)
    alice.says(WATCHING)
    alice.run("scancel", alice.job_id)
    assert alice.end() == "CANCELLED"
    assert alice.report()["incidents"] == []


def test_a_cancellation_saves_a_stall_and_a_crash_is_reported(site, alice, bob):
    alice.submit(f"export HANGWATCH_TIMEOUT=1h\nsrun {train()}", *FOUR)
    aborting = train().replace(str(TRAIN), f"-m mpi4py {TRAIN}")  # Slurm then kills the agents too
    bob.submit(f"srun --kill-on-bad-exit {aborting}\necho the script goes on", *FOUR)
    bob.says(WATCHING)
    bob.touch("raise.3")
    alice.says(WATCHING)
    alice.touch("block.3")
    alice.says("load_batch")
    site.head.run("scancel", alice.job_id)
    assert bob.end() == "COMPLETED"
    (incident,) = bob.report()["incidents"]
    assert (incident["cause"], incident["culprits"][0]["rank"]) == ("exception", 3)
    assert alice.end() == "CANCELLED"
    assert_blames_the_lock(alice.report()["incidents"][0], 3, "node2")


def test_a_job_that_asks_for_restarts_is_requeued(site, alice):
    alice.touch("block.0")
    alice.submit(f"export HANGWATCH_RESTART=1 HANGWATCH_KILL_AFTER=0\nsrun {train()}", *FOUR)
    alice.says("restart 1 of 1, by requeueing")
    wait_until(lambda: alice.state() == "PENDING", "the job to be requeued")
    site.head.run("scontrol", "update", f"JobId={alice.job_id}", "StartTime=now")
    assert alice.end() == "FAILED"
    assert "not restarting: --restart 1 allows no more attempts" in alice.output()
    summaries = [json.loads((f / "summary.json").read_text()) for f in alice.run_folders()]
    assert [summary["run"].get("attempt", 0) for summary in summaries] == [0, 1]


def test_a_job_runs_as_usual_when_hangwatch_is_broken(site, alice):
    alice.touch("finish")
    broken = "mount -t tmpfs tmpfs"
    for node in site.hosts[1:]:
        node.shell(f"{broken} {ROOT}/hangwatch/cli")
    try:
        alice.submit(f"srun {train()}", *FOUR)
        assert (alice.end(), alice.run_folders()) == ("COMPLETED", [])
    finally:
        for node in site.hosts[1:]:
            node.shell(f"umount {ROOT}/hangwatch/cli")
