"""PyTorch's back ends for NCCL on the real libnccl, over the stand-in GPU."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import blamed, hangwatch, python_in, wait_until
from tests.nccl.building import NEWEST, OLDEST
from tests.nccl.plugin import UNMERGED
from tests.verdicts import assert_has_words, assert_waits_in, waiters

BACK_ENDS = {
    "newest": {},
    "lazy": {"env": {"BACKEND": "nccl-lazy"}},
    "beside gloo": {"env": {"BACKEND": "cpu:gloo,cuda:nccl"}},
    "oldest": {"environment": OLDEST},
    # As good as a back end that hangwatch has never heard of: nothing says when an operation ends.
    "unrecorded": {"env": {"TORCH_FR_BUFFER_SIZE": "0"}},
}
UNSEEN = "does not tell hangwatch when an operation"


def on(*names):
    return pytest.mark.parametrize("back_end", [BACK_ENDS[name] for name in names], ids=names)


def with_variables(back_end, **variables):
    return back_end | {"env": back_end.get("env", {}) | variables}


@pytest.fixture
def fault(on_standin):
    """Starts a job that has one of the faults in programs/faults.py."""
    return lambda name, **more: on_standin("faults.py", name, **more)


def copy_of_dumps(job, incident):
    dumps = job.folder / "dumps"
    dumps.mkdir()
    for each in incident["ranks"]:
        pattern = f"hangwatch-*/{each['pid']}-*.fr"
        (dump,) = wait_until(lambda pattern=pattern: list(Path("/dev/shm").glob(pattern)))
        shutil.copy(dump, dumps / f"rank_{each['rank']}")
    return dumps


def assert_waits_for_rank_1(incident, **operation):
    assert blamed(incident) == ("rank-blocked", [1], {"load_batch"})
    assert waiters(incident) == [0]
    assert_waits_in(incident, 0, **operation)


@pytest.mark.parametrize(
    ("back_end", "warning"),
    [
        (with_variables({}, HANGWATCH_NCCL_TRACE="1", **UNMERGED), "in a CUDA graph"),
        (BACK_ENDS["lazy"], ""),
        (BACK_ENDS["oldest"], ""),
        (BACK_ENDS["unrecorded"], UNSEEN),
    ],
    ids=["traced", "lazy", "oldest", "unrecorded"],
)
def test_ddp_fsdp_and_a_pipeline_train_to_the_right_weights(on_standin, back_end, warning):
    job = on_standin("healthy.py", options=["--kill-after", "0s"], **back_end)
    warnings = job.assert_healthy()["warnings"]
    assert [warning in each for each in warnings] == [True] * bool(warning)
    for name in ("ddp", "fsdp", "pipeline", "exchange", "replay"):
        assert job.stdout.count(f"result {name}") == 2
    assert "turned itself off" not in job.stderr


@on("newest", "oldest")
def test_a_rank_that_waits_on_its_gpu_in_ddp_is_not_blamed(fault, back_end):
    job = fault("block", lifelike=True, **back_end)
    assert_waits_for_rank_1(job.incident(), name="all_reduce")


@on("newest", "lazy")
def test_a_broadcast_among_ddps_all_reduces_is_a_mismatch_that_torchfrtrace_finds_too(
    fault, back_end
):
    job = fault("broadcast_on_one_rank", **back_end)
    incident = job.incident()
    # The lazy back end's calls are known only from its recorder, so they show no usual step.
    assert blamed(incident)[:2] == ("collective-mismatch", [0, 1] if back_end else [1])
    assert_has_words(incident["summary"], "all_reduce")
    assert_has_words(incident["culprits"][-1]["doing"], "broadcast")

    command = [Path(python_in(NEWEST)).with_name("torchfrtrace"), copy_of_dumps(job, incident)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "COLLECTIVE_TYPE_MISMATCH" in done.stdout + done.stderr


@on("newest", "oldest")
def test_a_failed_gpu_is_named_with_no_plugin_and_again_from_the_dumps(fault, back_end):
    job = fault("fail_a_gpu", ranks=3, options=["--timeout", "5s"], **back_end)
    incident = job.incident()
    if len(incident["ranks"]) == 1:  # from a cold disk, the launcher's import takes over 5 s too
        incident = job.incident(2)
    assert blamed(incident)[:2] == ("gpu-stuck", [1])
    explained = hangwatch("explain", copy_of_dumps(job, incident), "--format=json")
    assert blamed(json.loads(explained.stdout)["incidents"][0])[:2] == ("gpu-stuck", [1])


@on("beside gloo", "oldest")
def test_the_wait_inside_ddps_constructor_is_seen(fault, back_end):
    assert_waits_for_rank_1(fault("block_before_ddp", **back_end).incident(), kind="init")


def test_a_new_group_waits_for_ranks_that_are_not_in_it(fault):
    assert_waits_for_rank_1(fault("block_before_a_group_of_others").incident(), name="new_group")


def test_a_call_that_raised_does_not_make_a_blocked_rank_a_waiter(fault):
    incident = fault("block_after_a_refused_call").incident()
    assert (blamed(incident), waiters(incident)) == (("rank-blocked", [1], {"load_batch"}), [0])


@pytest.mark.parametrize(
    ("name", "back_end", "ranks"),
    [
        ("receive_first", "lazy", 2),
        ("receive_first_around_a_ring", "newest", 3),
        ("receive_first_in_batches", "newest", 2),
        ("receive_first_in_batches", "oldest", 2),
    ],
)
def test_a_pipeline_whose_ranks_all_receive_first_is_a_proven_cycle(fault, name, back_end, ranks):
    incident = fault(name, ranks=ranks, **BACK_ENDS[back_end]).incident()
    assert blamed(incident)[:2] == ("wait-cycle", list(range(ranks)))
    assert incident["confidence"] == "proven"
    assert_waits_in(incident, 0, name="recv", peer=ranks - 1)


def test_a_blocked_rank_that_has_only_posted_a_receive_is_in_no_cycle(fault, replayed):
    incident = replayed(lambda: fault("block_with_a_receive_posted"))
    assert_waits_for_rank_1(incident, name="recv", peer=1)


@on("newest", "oldest")
def test_a_wait_is_seen_with_no_watchdog_to_count_it(fault, back_end):
    job = fault("block", **with_variables(back_end, TORCH_NCCL_BLOCKING_WAIT="1"))
    assert_waits_for_rank_1(job.incident(), name="all_reduce")


@pytest.mark.parametrize(
    ("name", "operation"), [("block", "collective"), ("block_with_a_receive_posted", "recv")]
)
def test_with_no_recorder_the_counts_still_show_who_has_not_come(fault, name, operation):
    job = fault(name, **BACK_ENDS["unrecorded"])
    assert_waits_for_rank_1(job.incident(), name=operation)
    assert job.announced().count(UNSEEN) == 1


@on("newest", "unrecorded")
def test_the_watchdogs_abort_is_a_timeout_of_the_rank_that_was_awaited(fault, back_end):
    hurried = with_variables(back_end, TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC="100")
    job = fault("outlast_the_watchdog", lifelike=True, **hurried)
    assert job.wait() == 1
    (incident,) = job.report()["incidents"]
    assert (incident["kind"], *blamed(incident)) == ("crash", "timeout", [1], {"save_checkpoint"})


def test_the_job_goes_on_while_the_probe_is_stuck_in_a_wedged_driver(fault):
    fault("wedge_the_driver", environment=OLDEST).assert_healthy()


def test_replays_of_a_cuda_graph_are_progress_until_one_does_not_end(on_standin):
    incident = on_standin("replays.py", ranks=1, lifelike=True).incident()
    assert blamed(incident)[1:] == ([0], {"replay_on_a_stuck_gpu"})
