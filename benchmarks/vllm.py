"""A healthy run of vLLM's server with two workers, and a fault in one. Each start takes a while."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.faults import median_time
from benchmarks.figures import Figure, Options
from benchmarks.jobs import started_jobs
from benchmarks.systems import TARGET_S, harms, offline, seconds_to_line
from tests.harness import Job, Jobs, python_in
from tests.systems.test_vllm import CLIENT, MODEL, order, serve, variables_for

_IDLE_S = 40


def _serving(jobs: Jobs, *options: str) -> Job:
    """Returns a client with its server, once that has answered a request."""
    model = jobs.folder / "model"
    model.mkdir()
    (model / "config.json").write_text(json.dumps(MODEL))
    setting, python = offline(jobs), python_in("systems")
    setting["env"] |= variables_for(model)
    command = python, CLIENT, python, Path(python).with_name("vllm"), *serve(model, 2)
    job: Job = jobs.run(*command, options=options, **setting)
    order(job, "complete(5, 4)")
    job.await_output("got 4 of {5}")
    return job


def _faulty(jobs: Jobs) -> float:
    job = _serving(jobs)
    (job.folder / "fault").write_text(str(time.monotonic()))
    order(job, "complete(13, 4)")
    return seconds_to_line(job, "fetch_expert", "threading.Event().wait()")


def _healthy() -> Figure:
    with started_jobs() as jobs:
        job = _serving(jobs, "--kill-after=0s")
        time.sleep(_IDLE_S)
        order(job, "complete(5, 400)")
        job.process.stdin.close()
        return Figure("incidents in a healthy run, from start to shutdown", harms(job), at_most=0)


def measure(options: Options) -> Iterator[Figure]:
    yield median_time("to the line in a worker", _faulty, TARGET_S, options)
    yield _healthy()
