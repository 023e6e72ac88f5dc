"""Real jobs, whose agent reads the stand-in NVML."""

import textwrap

from tests.harness import blamed, mpirun
from tests.verdicts import assert_mentions, verdict_of

PRELUDE = """
import os, time
from driver import Gpu, await_survey
from mpi4py import MPI

comm = MPI.COMM_WORLD
gpu = Gpu(comm.rank)
gpu.add(users=os.getpid())
comm.Barrier()
await_survey()
comm.Barrier()
"""


def run(jobs, nvml, source, **more):
    script = jobs.script(PRELUDE + textwrap.dedent(source))
    return jobs.run(*mpirun(2), "-m", "mpi4py", script, env=nvml, **more)


def test_a_crash_after_an_xid_names_the_rank_and_its_gpu(jobs, nvml):
    source = """
        def step():
            gpu.add(xids=79, lost=1)
            raise RuntimeError("CUDA error: unspecified launch failure")

        step() if comm.rank else comm.Barrier()
    """
    incident = run(jobs, nvml, source).incident()
    assert blamed(incident) == ("gpu-error", [1], {"step"})
    assert_mentions(incident, "GPU 1", "GPU-beef0001", "Xid 79")
    assert not verdict_of(incident).suspects_code


def test_a_job_that_survives_its_gpus_faults_is_left_alone(jobs, nvml):
    source = """
        gpu.add(xids=[94, 79][comm.rank], uncorrected=1)
        await_survey()
        time.sleep(3 * comm.rank)
        comm.Barrier()
    """
    assert run(jobs, nvml, source, options=["--kill-after=0s"]).assert_healthy()["warnings"] == []


def test_a_hang_is_reported_and_ended_while_nvml_hangs(jobs, nvml):
    source = """
        Gpu(0).add(hangs=1, xids=45)
        Gpu(0).wait_for("hung")
        comm.recv(source=1 - comm.rank)
    """
    job = run(jobs, nvml, source, options=["--kill-after=0s"])
    assert blamed(job.incident())[:2] == ("wait-cycle", [0, 1])
    assert job.wait() != 0
