"""Kernels that spin or fail under DDP. `make test-gpu` has a card; other runs rehearse."""

import socket

from tests.harness import blamed
from tests.limits import SHORT_STALL
from tests.verdicts import assert_mentions, assert_waits_in, state_of, verdict_of


def assert_names_the_gpu(job, incident, cause):
    assert blamed(incident)[:2] == (cause, [1]), job.stderr
    assert_mentions(incident, (job.folder / "uuid.1").read_text(), socket.gethostname())


def test_a_long_kernel_is_named_in_a_stall_and_the_job_is_left_to_finish(train):
    env = {"HANGWATCH_NCCL_TRACE": "1"}
    job = train("spin", 20, options=["--kill-after=0s"], env=env, limits=SHORT_STALL)
    assert job.assert_healthy()["warnings"] == []
    stalls = [stall for stall in job.report()["stalls"] if stall["cause"] == "gpu-stuck"]
    assert len(stalls) == 1, job.stderr
    assert_names_the_gpu(job, stalls[0], "gpu-stuck")


def test_a_kernel_that_outlasts_the_users_limit_is_a_hang_and_can_be_ended(train):
    job = train("spin", 300, 6, options=["--nccl-trace", "--kill-after=0s"])
    assert job.wait() == 124, job.stderr
    assert_names_the_gpu(job, job.incident(), "gpu-stuck")


def test_with_no_trace_nobody_is_blamed_and_the_verdict_says_how_to_find_out(train):
    incident = train("spin", 300, 6, options=()).incident()
    assert blamed(incident)[:2] == ("transport", [])
    assert state_of(incident, 0).gpus
    assert_waits_in(incident, 0, mode="queued")
    assert_mentions(incident, "--nccl-trace")


def test_a_kernel_that_fails_is_put_down_to_the_code_by_its_xid(train):
    job = train("assert")
    incident = job.incident()
    assert_names_the_gpu(job, incident, "gpu-error")
    assert verdict_of(incident).suspects_code
