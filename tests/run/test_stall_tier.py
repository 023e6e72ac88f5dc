"""A real stall from its notice to its end, and a real debugger under --kill-after."""

import sys

from tests.frameworks.running import free_address
from tests.harness import blamed, hangwatch, mpirun, wait_until
from tests.limits import REAL
from tests.network.test_services import metrics
from tests.verdicts import verdict_of

FETCHES = """
import os, time
from mpi4py import MPI
def fetch():
    while not os.path.exists("ready"):
        time.sleep(0.2)
MPI.COMM_WORLD.Barrier()
if MPI.COMM_WORLD.rank:
    fetch()
MPI.COMM_WORLD.Barrier()
"""


def test_a_stall_is_explained_while_the_job_lives_and_triggers_nothing(jobs):
    address = free_address()
    options = ["--kill-after=0", "--on-incident=touch called", "--verdict-file=verdict"]
    options.append(f"--metrics={address}")
    job = jobs.run(*mpirun(2), jobs.script(FETCHES), options=options, limits=REAL)
    job.await_output("STALL")
    (stall,) = wait_until(lambda: job.report()["stalls"])
    assert blamed(stall) == ("rank-blocked", [1], {"fetch"})
    assert [stall[key] for key in ("kind", "bundle", "lasted")] == ["stall", None, None]
    assert [rank["stack_source"] for rank in stall["ranks"]] == ["py-spy"] * 2
    assert not any(t["native_frames"] for rank in stall["ranks"] for t in rank["threads"])
    for text in (job.stderr, hangwatch("status", job.out).stdout):
        assert "STALL" in text and "in fetch" in text
    assert [line[-4:] for line in metrics(address).splitlines() if "stalls_open{" in line] == [
        " 1.0"
    ]

    (job.folder / "ready").touch()
    job.assert_healthy()
    (stall,) = job.report()["stalls"]
    assert stall["resolved"] and stall["lasted"] >= 15
    assert job.stderr.count("STALL") == 1 and job.bundles() == []
    assert not (job.folder / "called").exists() and not (job.folder / "verdict").exists()


def test_a_job_at_a_pdb_prompt_is_reported_and_not_killed(jobs):
    script = jobs.script("def look():\n    breakpoint()\n    print('went on')\nlook()")
    job = jobs.run(sys.executable, script, options=["--timeout=2", "--kill-after=0"])
    job.await_output("--kill-after will not end the job")
    wait_until(lambda: job.incident()["ranks"][0]["threads"][0]["native_frames"])
    assert verdict_of(job.incident()).attended
    job.process.stdin.write(b"continue\n")
    job.process.stdin.close()
    assert job.wait() == 0
    assert "went on" in job.stdout


def test_a_prompt_that_opens_between_the_verdict_and_the_kill_stops_it(jobs):
    source = """
        import signal
        signal.signal(signal.SIGUSR1, lambda *_: breakpoint())
        signal.pause()
        """
    hook = "--on-incident=kill -USR1 $(cat pid)"
    command = ["sh", "-c", 'echo $$ >pid; exec "$@"', "sh", sys.executable, jobs.script(source)]
    job = jobs.run(*command, options=["--timeout=2", "--kill-after=5", hook])
    job.await_output("--kill-after will not end the job")
    assert not verdict_of(job.incident()).attended
    assert job.process.poll() is None
