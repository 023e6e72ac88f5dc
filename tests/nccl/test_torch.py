"""PyTorch's ProcessGroupNCCL on the real libnccl, over the stand-in GPU."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import blamed, python_in, wait_until
from tests.verdicts import assert_has_words, assert_waits_in, waiters

BOTH_VERSIONS = pytest.mark.parametrize("environment", ["nccl", "nccl-oldest"])


@pytest.fixture
def fault(on_standin):
    """Starts a job that has one of the faults in programs/faults.py."""
    return lambda name, **more: on_standin("faults.py", name, **more)


def assert_waits_for_rank_1(incident, **operation):
    assert blamed(incident) == ("rank-blocked", [1], {"load_batch"})
    assert waiters(incident) == [0]
    assert_waits_in(incident, 0, **operation)


@BOTH_VERSIONS
def test_ddp_fsdp_and_a_pipeline_train_to_the_right_weights(on_standin, environment):
    job = on_standin("healthy.py", environment=environment, options=["--kill-after", "0s"])
    job.assert_healthy()
    for name in ("ddp", "fsdp", "pipeline", "exchange"):
        assert job.stdout.count(f"result {name}") == 2
    assert "the job goes on" not in job.stderr
    assert "turned itself off" not in job.stderr


@BOTH_VERSIONS
def test_a_rank_that_waits_on_its_gpu_in_ddp_is_not_blamed(fault, environment):
    job = fault("block", environment=environment, lifelike=True)
    assert_waits_for_rank_1(job.incident(), name="all_reduce")


def test_a_broadcast_among_ddps_all_reduces_is_a_mismatch_that_torchfrtrace_finds_too(fault):
    job = fault("broadcast_on_one_rank")
    incident = job.incident()
    assert blamed(incident)[:2] == ("collective-mismatch", [0, 1])
    assert_has_words(incident["culprits"][0]["doing"], "all_reduce")
    assert_has_words(incident["culprits"][1]["doing"], "broadcast")

    dumps = job.folder / "dumps"
    dumps.mkdir()
    for culprit in incident["culprits"]:
        pattern = f"hangwatch-*/{culprit['pid']}-*.fr"
        (dump,) = wait_until(lambda pattern=pattern: list(Path("/dev/shm").glob(pattern)))
        shutil.copy(dump, dumps / f"rank_{culprit['rank']}")
    command = [Path(python_in("nccl")).with_name("torchfrtrace"), dumps]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "COLLECTIVE_TYPE_MISMATCH" in done.stdout + done.stderr


def test_the_wait_inside_ddps_constructor_is_seen(fault):
    assert_waits_for_rank_1(fault("block_before_ddp").incident(), kind="init")


@pytest.mark.parametrize(
    ("name", "environment"),
    [("receive_first", "nccl"), ("receive_first_in_batches", "nccl-oldest")],
)
def test_a_pipeline_whose_ranks_all_receive_first_is_a_proven_cycle(fault, name, environment):
    incident = fault(name, environment=environment).incident()
    assert (*blamed(incident)[:2], incident["confidence"]) == ("wait-cycle", [0, 1], "proven")
    assert_waits_in(incident, 0, name="recv", peer=1)


def test_a_blocked_rank_that_has_only_posted_a_receive_is_in_no_cycle(fault, replayed):
    incident = replayed(lambda: fault("block_with_a_receive_posted"))
    assert_waits_for_rank_1(incident, name="recv", peer=1)


def test_a_wait_is_seen_with_no_watchdog_to_count_it(fault):
    job = fault("block_between_all_reduces", env={"TORCH_NCCL_BLOCKING_WAIT": "1"})
    assert_waits_for_rank_1(job.incident(), name="all_reduce", seq=7)


def test_an_unknown_version_gets_one_warning_and_its_counts_still_show_the_wait(fault):
    job = fault("block", env={"PRETEND_VERSION": "3.0.0"})
    assert_waits_for_rank_1(job.incident(), name="collective")
    assert job.announced().count("PyTorch 3.0.0 has a flight recorder that hangwatch") == 1


def test_the_watchdogs_abort_is_a_timeout_of_the_rank_that_was_awaited(fault):
    env = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "100"}
    job = fault("outlast_the_watchdog", env=env, lifelike=True)
    assert job.wait() == 1
    (incident,) = job.report()["incidents"]
    assert (incident["kind"], *blamed(incident)) == ("crash", "timeout", [1], {"save_checkpoint"})


def test_the_job_goes_on_while_the_probe_is_stuck_in_a_wedged_driver(fault):
    fault("wedge_the_driver").assert_healthy()


def test_replays_of_a_cuda_graph_are_progress_until_one_does_not_end(on_standin):
    incident = on_standin("replays.py", ranks=1, lifelike=True).incident()
    assert blamed(incident)[1:] == ([0], {"replay_on_a_stuck_gpu"})
