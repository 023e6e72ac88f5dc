"""Groups beside the default one, by which a trainer sends weights to another program."""

from pathlib import Path

import pytest

from tests.frameworks.running import free_port
from tests.frameworks.test_ray import leave_the_network
from tests.harness import blamed, python_in, wait_until
from tests.limits import SHORT_STALL
from tests.verdicts import assert_mentions

PROGRAM = Path(__file__).with_name("programs") / "weight_sync.py"
ALL_PARTS = '"$@" server & server=$!; "$@" 1 & "$@" 0 && wait $! && wait $server'
VLLM = {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}


def start(jobs, way, trouble, **more):
    python = python_in("torch")
    if way == "stateless":
        python, more = python_in("systems"), {"preexec_fn": leave_the_network, "env": VLLM, **more}
    command = "bash", "-c", ALL_PARTS, "bash", python, PROGRAM
    return jobs.run(*command, way, free_port(), trouble, limits=SHORT_STALL, **more)


def functions(verdict):
    return [link["function"] for link in verdict["chain"]]


def told(job, function):
    """Returns the first stall or incident whose chain runs from the trainer to that function."""
    job.await_output("STALL")

    def found():
        report = job.report()
        verdicts = (*report["stalls"], *report["incidents"])
        return next((v for v in verdicts if {"train", function} <= set(functions(v))), None)

    return wait_until(found, lambda: job.stderr)


@pytest.mark.parametrize(
    ("way", "trouble"),
    [("bare", "never receives"), ("stateless", "never receives"), ("helper", "never joins")],
)
def test_the_trainers_wait_leads_to_the_one_worker_that_has_not_come(jobs, way, trouble):
    verdict = told(start(jobs, way, trouble), "load")
    assert functions(verdict)[-1] == "load"
    assert_mentions(verdict, "the group")


def test_the_workers_wait_leads_to_a_trainer_that_never_sends(jobs):
    incident = start(jobs, "helper", "never sends").incident()
    assert blamed(incident) == ("rank-blocked", [0], {"load"})
    assert any('"weights" at 127.0.0.1' in (link["waits"] or "") for link in incident["chain"])


def test_a_worker_that_finishes_its_requests_first_is_only_a_stall(jobs):
    job = start(jobs, "helper", "late", options=["--kill-after=0"])
    assert functions(told(job, "finish_requests"))[-1] == "finish_requests"
    (job.folder / "go").touch()
    job.assert_healthy()
