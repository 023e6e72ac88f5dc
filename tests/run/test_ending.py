"""What ends a hung job spares its checkpoint, and all that is not the job's."""

import os
import shlex
import signal
import sys

import psutil
import pytest

from tests.frameworks.running import elastic_torchrun
from tests.harness import blamed, mpirun, python_in

SAVE = """
import hangwatch, os, signal, subprocess, sys, threading, time
def save(parts=130):
    with open("model.pt", "wb", buffering=0) as file:
        for _ in range(parts):
            file.write(bytes(100))
            time.sleep(0.1)
def hang():
    with hangwatch.section("loading", timeout=1):
        threading.Event().wait()
"""


def saved(job):
    return (job.folder / "model.pt").stat().st_size


@pytest.mark.parametrize("asks", ["--kill-after", "a signal"])
def test_a_hung_job_may_finish_the_save_that_its_handler_begins(jobs, asks):
    source = f"""{SAVE}
def gather_and_save(*_):
    print("asked", flush=True)
    until = time.monotonic() + 17
    while time.monotonic() < until:
        pass
    save(10)
signal.signal(signal.SIGTERM, gather_and_save)
subprocess.Popen(["sleep", "600"], start_new_session=True)
hang()
"""
    options = ["--kill-after=0"] * (asks == "--kill-after")
    job = jobs.run(sys.executable, jobs.script(source), options=options)
    assert blamed(job.incident()) == ("rank-blocked", [0], {"hang"})
    if not options:
        job.process.terminate()
    assert job.wait() == (124 if options else 128 + signal.SIGKILL)
    assert (saved(job), job.stdout) == (1000, "asked\n")
    assert [process.name() for process in job.processes()] == ["sleep"]


def test_kill_after_waits_for_a_checkpoint_that_another_rank_is_writing(jobs):
    source = f"""{SAVE}
from mpi4py import MPI
MPI.COMM_WORLD.Barrier()
if MPI.COMM_WORLD.rank:
    hang()
threading.Thread(target=save).start()
MPI.COMM_WORLD.Barrier()
"""
    job = jobs.run(*mpirun(2), jobs.script(source), options=["--kill-after=0"])
    assert (job.wait(), saved(job), job.processes()) == (124, 13000, [])


def test_a_launcher_behind_a_script_is_ended_before_it_can_start_new_ranks(jobs):
    source = f"{SAVE}\nprint('began', flush=True)\nhang()"
    launch = [*elastic_torchrun(python_in("torch"), 1), "--max-restarts=9", jobs.script(source)]
    job = jobs.run("sh", "-c", f"{shlex.join(launch)}; true", options=["--kill-after=0"])
    assert (job.wait(), job.stdout, job.processes()) == (124, "began\n", [])


def test_a_signal_to_a_job_that_only_pauses_is_never_followed_by_another(jobs):
    source = """
        import hangwatch, os, signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: print("asked", flush=True))
        hangwatch.step()
        time.sleep(4)
        print("pausing", flush=True)
        time.sleep(18)
        print("finished")
    """
    job = jobs.run(sys.executable, jobs.script(source))
    job.await_output("watching")
    job.await_output("pausing")
    job.process.terminate()
    assert (job.wait(), job.stdout.split()) == (0, ["pausing", "asked", "finished"])


def test_a_real_time_signal_is_passed_on_too(jobs):
    script = "trap 'exit 7' 40; echo ready; while :; do sleep 0.05; done"
    job = jobs.run("sh", "-c", script)
    job.await_output("ready")
    os.kill(job.process.pid, 40)
    assert job.wait() == 7


def test_an_orphan_has_the_parent_that_it_would_have_had(jobs):
    script = "(sleep 600 & echo $! >orphan); echo ready; cat"
    bare, watched = jobs.bare("sh", "-c", script), jobs.run("sh", "-c", script)
    parents = []
    for job in (bare, watched):
        job.await_output("ready")
        parents.append(psutil.Process(int((job.folder / "orphan").read_text())).ppid())
    assert parents[0] == parents[1]


def test_a_handler_of_sigterm_is_the_jobs_own_to_look_at_and_in_its_stack(jobs):
    source = """
        import asyncio, signal, traceback
        def handler(number, frame):
            print([each.name for each in traceback.extract_stack()], frame.f_code.co_name)
        print(signal.signal(signal.SIGTERM, handler), signal.getsignal(15) is handler)
        signal.raise_signal(signal.SIGTERM)
        print(signal.signal(signal.SIGTERM, signal.SIG_IGN) is handler)
        asyncio.run(asyncio.sleep(0))
        print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
        try:
            signal.signal(signal.SIGKILL, handler)
        except OSError as error:
            print([each.name for each in traceback.extract_tb(error.__traceback__)])
    """
    command = sys.executable, jobs.script(source)
    bare, watched = jobs.bare(*command), jobs.run(*command)
    assert (bare.wait(), watched.wait(), bare.stdout.count("\n")) == (0, 0, 5)
    assert watched.stdout == bare.stdout
