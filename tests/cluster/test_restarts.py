"""Restarts of jobs that span hosts."""

from tests.harness import ROOT, wait_until

from .rig.jobs import TRAIN, culprits, open_mpi, tool
from .rig.slurm import start_slurm
from .test_launchers import WATCHING, assert_nothing_is_left, torchrun, true_names
from .test_slurm import submit

ATTEMPTS = ROOT / "tests/cluster/programs/attempts.py"


def assert_began_afresh(network, job, first_status):
    runs = job.report(network.head)["runs"]
    assert [(run["attempt"], run["status"]) for run in runs] == [(0, first_status), (1, 0)]
    assert [(job.shared / f"found.{rank}").read_text() for rank in range(4)] == ["0 of 4"] * 4
    assert [(job.shared / f"kept.{rank}").read_text() for rank in range(4)] == ["True"] * 4
    assert_nothing_is_left(network)


def test_a_restart_waits_for_a_stopped_rank_and_for_orphans_on_other_hosts(network, job):
    stranger = network.node2.start("env", "HANGWATCH_PROBE=another|", "sleep", "600")
    job.run(
        network.head, "--restart=2", "--kill-after=0", command=[*open_mpi()[:-2], ATTEMPTS, "stop"]
    )
    job.says(WATCHING)
    (job.shared / "strike").touch()
    assert job.status() == 0, job.output()
    assert culprits(job.incident(network.head)) == [(3, "node2")]
    assert_began_afresh(network, job, 124)
    assert stranger.poll() is None
    assert "on node2, ending what the job has left: pid" in job.output()


@true_names
def test_one_run_a_node_restarts_together_with_the_others(network, job):
    env = {"GLOO_SOCKET_IFNAME": "fabric"}
    second, _ = (
        job.run(host, "--restart=2", command=[*torchrun(node)[:-2], ATTEMPTS, "crash"], env=env)
        for node, host in ((1, network.node2), (0, network.node1))
    )
    job.says(WATCHING)
    (job.shared / "strike").touch()
    assert (job.status(), second.wait(60)) == (0, 0), job.output()
    assert_began_afresh(network, job, 1)


def test_a_signal_to_one_nodes_run_keeps_the_others_from_restarting(network, job):
    waits = "touch began.$0; until [ -e fail ]; do sleep 0.05; done; exit 3"
    joining = ["--restart=2", "--job-id=x", "--coordinator=node1:29700"]
    job.run(network.node2, *joining, command=["sh", "-c", waits, "2"])
    job.run(network.node1, *joining, command=["sh", "-c", waits, "1"])
    wait_until(lambda: len(list(job.shared.glob("began.*"))) == 2, job.output)
    wait_until(
        lambda: network.node2.shell("ss -Htn state established dport = :29700"), "it to join"
    )
    (joined,) = [p for p in network.node2.processes("-m hangwatch run") if p.cmdline()[1] == "-m"]
    joined.terminate()
    job.says("not restarting: the job was ended by SIGTERM")
    (job.shared / "fail").touch()
    assert job.status() == 3
    assert "not restarting: `hangwatch run` has ended on node2" in job.output()


@true_names
def test_the_example_batch_job_is_requeued_without_the_blamed_host(network, job):
    start_slurm(network)
    script = [ROOT / "deploy/requeue.sbatch", tool("torch"), TRAIN, "mpi4py"]
    job_id = submit(network, job, "--nodes=1", "--export=ALL,HANGWATCH_KILL_AFTER=0", *script)

    def shown(fields):
        return network.head.run("squeue", "-h", "--states=all", f"--format={fields}").stdout.split()

    job.says("watching 2/2 ranks")
    (first,) = shown("%N")
    job.block(1)
    wait_until(
        lambda: shown("%T %x %r") == ["PENDING", first, "BeginTime"],
        lambda: f"{shown('%T %x %r')}{job.output()}",
    )
    (job.shared / "block.1").unlink()
    network.head.run("scontrol", "update", f"JobId={job_id}", "StartTime=now")
    wait_until(lambda: job.output().count("watching 2/2 ranks") == 2, job.output)
    network.head.run("scancel", job_id)
    wait_until(lambda: shown("%T") == ["CANCELLED"], lambda: f"{shown('%T')}{job.output()}")
    hung, second = job.report(network.head)["runs"]
    assert (hung["status"], hung["hosts"]) == (124, [first])
    assert second["hosts"] == list({"node1", "node2"} - {first})
