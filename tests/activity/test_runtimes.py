"""The native threads of Ray and JAX keep a wait open only where they could end it."""

import json
import tempfile
from pathlib import Path

import pytest

from hangwatch.diagnosis.liveness.idleness import may_wake
from hangwatch.model.sample import ProcessSample, Sample, ThreadSample
from hangwatch.model.stack import Blocker, Dump, Frame, Thread
from tests.activity.judging import judged
from tests.activity.record import follow
from tests.frameworks.running import free_address
from tests.frameworks.test_ray import offline  # noqa: F401
from tests.harness import Crowd, blamed, python_in, wait_until
from tests.limits import SHORT_STALL

RAY, JAX = (Path(__file__).with_name(f"{name}_waits.py") for name in ("ray", "jax"))
OPEN_IN_JAX = ["device", "transfer", "callback", "checkpoint"]


@pytest.fixture
def scratch():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Ray's sockets' paths must be short
        yield folder


def test_only_an_actor_that_nothing_can_reach_is_surely_idle(scratch, jobs, offline):  # noqa: F811
    job = jobs.bare(python_in("stack"), RAY, scratch, **offline)
    job.await_output("}\n")
    pids = json.loads(job.stdout.partition("pids")[2].partition("\n")[0])

    def closed():
        samples = follow(pids, may_be_called_back=False)
        return [name for name in pids if judged(samples[name]) == "surely idle"]

    assert wait_until(closed, "a closed wait") == ["blocked"]


def test_an_actor_hangs_where_it_is_blocked_and_not_where_it_awaits_a_callback(
    scratch,
    jobs,
    offline,  # noqa: F811
):
    incident = jobs.run(python_in("stack"), RAY, scratch, "ranks", **offline).incident()
    assert blamed(incident) == ("rank-blocked", [1], {"load_batch"})


@pytest.mark.parametrize(
    ("file", "is_open"),
    [("/home/ray/train.py", False), ("/lib/site-packages/ray/train/context.py", True)],
)
def test_a_training_thread_that_waits_on_a_queue_of_rays_may_be_polled(file, is_open):
    threads = {
        1: ThreadSample("service", blocker=Blocker("socket")),
        2: ThreadSample("other", blocker=Blocker("socket"), is_runtimes=True),
        3: ThreadSample("user", blocker=Blocker("lock"), wakers=()),
    }
    sample = Sample(0, 1, {1: ProcessSample(threads=threads, is_whole=True)}, hosted_in=3)
    files = "/lib/python3.11/queue.py", file, "/home/ray/train.py"
    training = Thread(1, "", tuple(Frame("put", each, 1) for each in files), 3, main_tid=3)
    assert may_wake(sample, sample, Dump("py-spy", (training,))) is is_open
    assert may_wake(sample, sample, None)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    jobs = Crowd(tmp_path_factory.mktemp("jax"), SHORT_STALL)
    python = python_in("stack")
    yield {name: jobs.run(python, JAX, free_address(), name) for name in ("blocked", *OPEN_IN_JAX)}
    jobs.clean_up()


def test_a_blocked_jax_rank_is_a_hang(started):
    assert blamed(started["blocked"].incident()) == ("rank-blocked", [0], {"blocked"})


@pytest.mark.parametrize("name", OPEN_IN_JAX)
def test_it_is_only_a_stall_when_a_jax_rank_waits_for_its(started, name):
    started[name].stall()
    started["blocked"].incident()
    assert not started[name].bundles()
