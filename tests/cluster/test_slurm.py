"""Jobs under a real slurmctld and slurmd."""

import pytest

from tests.harness import ROOT, wait_until
from tests.naps import napping

from .rig.jobs import HANGWATCH, TRAIN, assert_blames_the_lock, tool
from .rig.slurm import start_slurm

pytestmark = pytest.mark.parametrize("network", [{"true_names": True}], indirect=True, ids=[""])
WATCHING = "watching 4/4 ranks on 2 hosts"


@pytest.fixture(autouse=True)
def slurm(network):
    start_slurm(network)


def submit(network, job, *words):
    return network.head.run("sbatch", "--parsable", f"--output={job.log}", *words).stdout.strip()


def state_at_the_end(network):
    def state():
        return network.head.run(
            "squeue", "--noheader", "--states=all", "--format=%T"
        ).stdout.strip()

    wait_until(lambda: state() not in ("PENDING", "RUNNING", "COMPLETING"), "the job to end")
    return state()


def test_srun_from_a_login_node_is_watched_and_a_hung_job_is_ended(network, job):
    command = [
        *napping(["srun", "--nodes=2", "--ntasks-per-node=2", tool("torch")]),
        TRAIN,
        "mpi4py",
    ]
    job.run(network.head, "--out=/tmp/out", "--kill-after=0", command=command)
    job.says(WATCHING)
    job.advances()
    job.block(2)
    assert job.status() == 124
    assert_blames_the_lock(job.incident(network.head, "/tmp/out"), 2, "node2")


def test_jax_finds_its_ranks_from_srun_and_a_blocked_one_is_blamed(network, job):
    command = ["srun", "--nodes=2", "--ntasks-per-node=2", tool("stack"), TRAIN, "jax"]
    job.run(network.head, "--timeout=20", command=command)
    job.says(WATCHING)
    job.advances(3)
    job.block(2)
    assert_blames_the_lock(job.incident(network.head), 2, "node2")


def test_the_example_batch_job_completes_with_its_id_in_the_run_folder(network, job):
    job_id = submit(network, job, ROOT / "deploy/job.sbatch", tool("torch"), TRAIN, "mpi4py")
    job.says(WATCHING)
    (job.shared / "finish").touch()
    assert state_at_the_end(network) == "COMPLETED"
    (folder,) = job.out.iterdir()
    assert job_id in folder.name
    report = job.report(network.head)
    assert ([run["job_id"] for run in report["runs"]], report["incidents"]) == ([job_id], [])


def test_a_bundle_is_saved_when_the_time_limit_strikes_a_hung_job(network, job):
    # So patient that only the time limit can bring the verdict.
    patient = "--export=ALL,HANGWATCH_TIMEOUT=1h"
    script = [ROOT / "deploy/job.sbatch", *napping([tool("torch")]), TRAIN, "mpi4py"]
    job_id = submit(network, job, patient, *script)
    job.says(WATCHING)
    job.advances()
    job.block(3)
    job.says("load_batch")  # in the notice of the stall
    network.head.run("scontrol", "update", f"JobId={job_id}", "EndTime=now+1seconds")
    assert state_at_the_end(network) == "TIMEOUT"
    assert_blames_the_lock(job.incident(network.head), 3, "node2")


def test_one_run_a_task_joins_into_one_job_by_slurms_settings(network, job):
    script = job.shared / "node.sh"
    torchrun = f"{tool('torch', 'torchrun')} --nnodes=2 --nproc-per-node=2 --rdzv-backend=c10d"
    script.write_text(f"exec {torchrun} --rdzv-endpoint=node1 {TRAIN} gloo")
    variables = f"GLOO_SOCKET_IFNAME=fabric XDG_CONFIG_HOME={job.shared}"
    run = " ".join([*HANGWATCH, "run", "--", "sh", str(script)])
    job_id = submit(network, job, "--nodes=2", f"--wrap={variables} srun {run}")
    job.says(WATCHING)
    job.advances(2)
    (job.shared / "finish").touch()
    assert state_at_the_end(network) == "COMPLETED"
    report = job.report(network.head)
    assert [(run["job_id"], run["ranks_seen"]) for run in report["runs"]] == [(job_id, 4)]
    assert report["incidents"] == []


def test_each_step_of_a_batch_job_is_watched_though_slurm_ends_the_agent_between(network, job):
    python = " ".join(map(str, napping([tool("torch")])))
    srun = f"srun --ntasks-per-node=2 {python} {TRAIN} mpi4py"
    (job.shared / "steps.sh").write_text(f"touch finish; {srun}; rm finish; touch block.2; {srun}")
    run = " ".join([*HANGWATCH, "run", "--kill-after=0", "--", "sh", "steps.sh"])
    submit(network, job, "--nodes=2", f"--wrap={run}")
    assert state_at_the_end(network) == "FAILED"
    assert_blames_the_lock(job.incident(network.head), 2, "node2")


def test_cancelling_a_healthy_job_is_no_incident(network, job):
    job_id = submit(network, job, ROOT / "deploy/job.sbatch", tool("torch"), TRAIN, "mpi4py")
    job.says(WATCHING)
    job.advances()
    network.head.run("scancel", job_id)
    assert state_at_the_end(network) == "CANCELLED"
    assert job.report(network.head)["incidents"] == []
