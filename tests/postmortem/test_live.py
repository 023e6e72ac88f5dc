"""`status`, `dump`, and ranks that have no probe."""

import re
import sys
from pathlib import Path

from hangwatch.bundle.read import read_bundle
from hangwatch.diagnosis.classes import signature_of
from hangwatch.model.evidence import Evidence
from hangwatch.model.operation import Operation
from hangwatch.model.rank import Progress, RankState
from hangwatch.model.run import Run, Summary
from hangwatch.report.status import status_text
from tests.harness import blamed, hangwatch, mpirun, program, python_in, wait_until
from tests.postmortem.support import mpi_script, pids_of, report
from tests.verdicts import assert_has_words, state_of

PAUSED = """
    def pause():
        while not os.path.exists("finish"):
            time.sleep(0.05)

    def then(rank):
        if rank == 1:
            pause()
        average()
"""


def test_status_and_dump_show_a_live_job_and_leave_it_well(jobs):
    job = jobs.run(*mpirun(2), mpi_script(jobs, PAUSED))
    pids_of(job, 2)
    row = r"rank 0 .* s .*Allreduce #\d+ .*COMM_WORLD.*train.py:\d+ in average\n +rank 1 "
    wait_until(lambda: re.search(row, hangwatch("status", job.out).stdout), "the table")

    done = hangwatch("dump", job.out)
    (snapshot,) = report(done.stdout.strip())["snapshots"]
    innermost = [rank["threads"][0]["frames"][0]["function"] for rank in snapshot["ranks"]]
    assert innermost == ["average", "pause"]
    states = read_bundle(Path(done.stdout.strip())).evidence.ranks
    assert states[0].signature == signature_of(states[0]) != 0
    assert states[1].signature == 0  # it waits for no other rank

    (job.folder / "finish").touch()
    job.assert_healthy()
    for command in ("status", "dump"):
        done = hangwatch(command, job.out)
        assert done.returncode == 2 and "no job is running" in done.stderr


def test_a_run_that_was_killed_outright_is_said_not_to_answer(jobs):
    job = jobs.run(sys.executable, "-c", "input()")
    wait_until(lambda: hangwatch("status", job.out).returncode == 0, "the coordinator")
    job.clean_up()
    done = hangwatch("status", job.out)
    assert done.returncode == 2 and "does not answer" in done.stderr


def test_the_table_stays_short_and_shows_the_odd_rank_first():
    def table(seq_of):
        ranks = {}
        for rank in range(4096):
            call = Operation(9, "Allreduce", "collective", seq=seq_of(rank))
            ranks[rank] = RankState(
                "w", rank, 4100, f"node-{rank // 8}", rank, quiet_for=7.0,
                progress=Progress(steps=12), pending=() if rank == 777 else (call,),
                phase="\x1b[2J" if rank == 777 else None,
            )  # fmt: skip
        return status_text(Summary(Run("id", "job", (), "")), [Evidence(4100, ranks)])

    odd, rest, unseen = table(lambda _: 5).splitlines()[3:]
    assert "rank 777" in odd and "node-97" in odd and r"\x1b[2J" in odd
    assert "ranks 0-776,778-4095" in rest and "512 hosts" in rest and "Allreduce #5" in rest
    assert "ranks 4096-4099" in unseen
    assert len(table(lambda rank: rank).splitlines()) <= 24


def test_ranks_with_no_probe_are_judged_from_outside(jobs):
    source = """
        def fetch():
            os.read(os.pipe()[0], 1)

        def then(rank):
            if rank == 1:
                fetch()
            average()
    """
    # -I makes Python ignore PYTHONPATH, and so the probe.
    incident = jobs.run(*mpirun(2), "-I", mpi_script(jobs, source)).incident()
    assert blamed(incident) == ("rank-blocked", [1], {"fetch"})
    assert [state_of(incident, rank).probed for rank in (0, 1)] == [False, False]
    assert_has_words(" ".join(incident["notes"]), "ranks 0-1", "probe")


def test_a_python_2_rank_that_crashes_is_blamed(jobs):
    source = """
        import os, signal, time
        while not os.path.exists("crash") or os.environ["OMPI_COMM_WORLD_RANK"] != "1":
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGSEGV)
    """
    job = jobs.run(program("mpirun.openmpi"), "-n", 2, python_in("python2.7"), jobs.script(source))
    wait_until(lambda: "rank 1 " in hangwatch("status", job.out).stdout, "the ranks to be found")
    (job.folder / "crash").touch()
    assert job.wait() == 139
    assert blamed(job.incident())[:2] == ("signal", [1])
