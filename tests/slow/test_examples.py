"""Four reports from MXNet's users, each rebuilt in examples/."""

import os
from pathlib import Path

import pytest

from tests.harness import ROOT, lacking, mpirun, program, python_in
from tests.slow.live import await_speed, await_usual_speed, press_enter
from tests.verdicts import assert_has_words, assert_mentions, bundle_of

EXAMPLES = ROOT / "examples"


@pytest.fixture
def throttling(jobs):
    """The examples make a cgroup, which stays behind if they are killed."""
    if os.geteuid() or not os.major(jobs.folder.stat().st_dev):
        lacking("root, or a disk to throttle,")
    yield
    for job in jobs.started:
        pids = [process.pid for process in job.processes()]
        job.clean_up()
        for root in (Path("/sys/fs/cgroup/blkio"), Path("/sys/fs/cgroup")):
            for folder in filter(Path.exists, (root / f"hangwatch-example-{p}" for p in pids)):
                folder.rmdir()


def assert_waits_for_the_disk(job, incident):
    (culprit,) = incident["culprits"]
    assert (incident["kind"], incident["cause"]) == ("slowdown", "input-bound"), job.stderr
    assert (culprit["phase"], culprit["source"]) == ("data", "for batch in batches:")
    disk = bundle_of(incident).evidence.loss.profiles[0].disk
    assert disk.path == f"{job.folder}/images.rec" and disk.device.startswith("/dev/")
    assert_mentions(incident, disk.path, disk.device)


def test_a_fall_after_250_batches_is_traced_to_the_file_and_its_disk(jobs, throttling):
    command = python_in("horovod"), EXAMPLES / "slow_disk.py"
    job = jobs.run(*command, options=["--kill-after", "0"])
    incident = job.incident()
    assert_waits_for_the_disk(job, incident)
    assert 200 <= incident["step"] <= 300
    press_enter(job)
    assert job.wait() == 0
    (incident,) = job.report()["incidents"]
    assert not incident["resolved"]
    assert 0 < incident["lost"] < incident["lasted"]


def test_a_cold_start_is_a_slowdown_against_a_baseline_until_the_speed_is_back(jobs, throttling):
    command = python_in("horovod"), EXAMPLES / "cold_start.py"
    before = jobs.run(*command)
    await_usual_speed(before)
    press_enter(before)
    before.assert_healthy()

    job = jobs.run(*command, "cold", options=["--baseline", before.out])
    incident = job.incident()
    assert_waits_for_the_disk(job, incident)
    assert bundle_of(incident).evidence.loss.against_baseline
    press_enter(job)
    job.await_output("RESOLVED")
    press_enter(job)
    assert job.wait() == 0
    assert job.report()["incidents"][0]["resolved"]


def test_horovod_that_is_slow_from_the_start_is_shown_to_wait_for_its_one_core(jobs):
    core, *others = sorted(os.sched_getaffinity(0))
    if not others:
        lacking("a second core")
    launcher = program("taskset"), "-c", core, *mpirun(2, "horovod")
    job = jobs.run(*launcher, EXAMPLES / "crowded_ranks.py")
    await_speed(job, lambda speed: speed.hottest, "a profile")
    press_enter(job)
    speed = job.assert_healthy()["speed"]
    assert speed["bound"] == "cpu-contention", speed
    assert_has_words(speed["bottleneck"], f"core {core}")
    assert "--bind-to none" in speed["next"]
    assert speed["hottest"][0]["file"].endswith("crowded_ranks.py")


@pytest.mark.parametrize(("width", "is_bound"), [(8, True), (512, False)])
def test_only_a_small_model_on_four_devices_is_bound_by_dispatch(jobs, width, is_bound):
    job = jobs.run(python_in("horovod"), EXAMPLES / "small_model.py", width)
    await_speed(job, lambda speed: speed.hottest, "a profile")
    press_enter(job)
    speed = job.assert_healthy()["speed"]
    assert (speed["bound"] == "dispatch-bound") == is_bound, speed
    if is_bound:
        assert "small_model.py" in speed["bottleneck"]
