"""Hangs that need no timeout, under real launchers."""

import os
import shlex
import textwrap
import zipfile

import pytest

from tests.harness import PYTHONS, blamed, hangwatch, mpirun, wait_until
from tests.limits import REAL
from tests.verdicts import assert_has_words, assert_mentions, has_called, matching, state_of

PRELUDE = """
import sys, time
from array import array
from mpi4py import MPI
comm = MPI.COMM_WORLD
rank = comm.rank
"""

ODD_BARRIER = """
def save():
    comm.Barrier()
for step in range(10):
    if step == 5 and rank == 1:
        save()
    comm.Allreduce(MPI.IN_PLACE, array("d", [0] * 8))
"""


def start(jobs, source, ranks=3, environment="mpich"):
    return jobs.run(
        *mpirun(ranks, environment), jobs.script(PRELUDE + textwrap.dedent(source)), limits=REAL
    )


@pytest.mark.parametrize("environment", ["torch", "openmpi5", *PYTHONS])
def test_an_odd_collective_is_found_under_each_mpi_and_python(jobs, environment):
    job = start(jobs, ODD_BARRIER, environment=environment)
    incident = job.incident()
    assert blamed(incident) == ("collective-mismatch", [1], {"save"})
    assert incident["confidence"] == "proven"
    assert [rank["stack_source"] for rank in incident["ranks"]] == ["py-spy"] * 3
    assert incident["step"] is not None
    job.await_output("HANG")
    assert job.stderr.startswith("hangwatch: watching 3/3 ranks on 1 host\n")


@pytest.mark.extra
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="Intel MPI is for x86-64 alone")
def test_two_launches_of_intel_mpi_are_two_jobs(jobs):
    healthy = jobs.script(
        "from mpi4py import MPI\nimport signal\nMPI.COMM_WORLD.Barrier()\nsignal.pause()", "idle.py"
    )
    launch = mpirun(3, "intelmpi")
    odd = jobs.script(PRELUDE + textwrap.dedent(ODD_BARRIER))
    job = jobs.run(
        "sh", "-c", f"{shlex.join([*launch, odd])} & {shlex.join([*launch, healthy])}",
        env={"I_MPI_FABRICS": "shm", "I_MPI_PIN": "0", "I_MPI_WAIT_MODE": "1"},
    )  # fmt: skip
    incident = job.incident()
    assert blamed(incident) == ("collective-mismatch", [1], {"save"})
    both = {(role, "rank", rank) for role in ("train.py", "idle.py") for rank in "012"}

    def rows():
        return {tuple(line.split()[:3]) for line in hangwatch("status", job.out).stdout.split("\n")}

    wait_until(lambda: both <= rows(), "both jobs")


def test_a_bundle_can_be_read_with_unzip_alone_and_is_private(jobs):
    job = start(jobs, ODD_BARRIER)
    job.incident()
    (path,) = job.bundles()
    with zipfile.ZipFile(path) as bundle:
        verdict = bundle.read("verdict.txt").decode()
        stacks = bundle.read("stacks.txt").decode()
    assert_has_words(verdict, "HANG", "rank 1", "Barrier", "ranks 0,2", "Allreduce")
    assert "[ranks 0,2]" in stacks
    assert "comm.Barrier()" in stacks
    for private in (path, path.parent, path.parent / "secret"):
        assert private.stat().st_mode & 0o077 == 0
    secret = (path.parent / "secret").read_text()
    assert secret not in job.command_lines()


# Source, who is to blame, facts in the verdict, and what holds of the first culprit's state.
CASES = {
    "roots differ": (
        """
        def share():
            comm.Bcast(bytearray(8), root=1 if rank == 0 else 2 if rank == 1 else 1)
        share()
        comm.Barrier()
        """,
        ("collective-mismatch", [1], {"share"}),
        ["Bcast", "root"],
        lambda state: has_called(state, name="Bcast", peer=2),
    ),
    "a tie on a split communicator": (
        """
        pair = comm.Split(rank // 2).Dup()
        def sync():
            pair.Barrier() if rank else pair.allgather(0)
        if rank < 2:
            sync()
        comm.Barrier()
        """,
        ("collective-mismatch", [0, 1], {"sync"}),
        ["COMM_WORLD.Split.Dup"],
        lambda state: has_called(state, name="allgather", seq=1),
    ),
    "an empty last batch": (
        """
        def average(batch):
            comm.Allreduce(MPI.IN_PLACE, batch)
        average(array("d", [0] * (0 if rank == 1 else 1000)))
        comm.Barrier()
        """,
        ("collective-mismatch", [1], {"average"}),
        ["Allreduce", "0 bytes"],
        lambda state: has_called(state, name="Allreduce", nbytes=0),
    ),
    "receives, after a message that a probe took": (
        """
        def fetch():
            comm.recv(source=1 - rank)
        if rank < 2:
            comm.send("first", 1 - rank)
            while not (message := comm.improbe(1 - rank)):
                pass
            message.recv()
            fetch()
        comm.Barrier()
        """,
        ("wait-cycle", [0, 1], {"fetch"}),
        ["recv"],
        lambda state: matching(state.pending, name="recv", peer=1),
    ),
    "two large sends": (
        """
        def swap():
            comm.Send(bytearray(1 << 22), dest=1 - rank)
        if rank < 2:
            swap()
        comm.Barrier()
        """,
        ("wait-cycle", [0, 1], {"swap"}),
        ["Send"],
        lambda state: matching(state.pending, name="Send", peer=1),
    ),
    "requests with the wrong tag, on a grid": (
        """
        grid = comm.Create_cart([3])
        def halo():
            sent = grid.isend("x", dest=3 - rank, tag=1)
            MPI.Request.waitall([grid.irecv(source=3 - rank, tag=2), sent])
        if rank:
            halo()
        comm.Barrier()
        """,
        ("wait-cycle", [1, 2], {"halo"}),
        ["irecv", "tag 2"],
        lambda state: matching(state.pending, name="irecv", peer=2, tag=2),
    ),
    "an intercommunicator": (
        """
        local = comm.Split(rank == 0)
        inter = local.Create_intercomm(0, comm, 1 if rank == 0 else 0)
        def fetch():
            inter.recv(source=1 if rank == 0 else 0)
        if rank != 1:
            fetch()
        comm.Barrier()
        """,
        ("wait-cycle", [0, 2], {"fetch"}),
        ["recv"],
        lambda state: matching(state.pending, name="recv", peer=2),
    ),
    "a persistent receive from a rank that has called exit": (
        """
        def give_up():
            sys.exit()
        comm.Barrier()
        if rank == 2:
            give_up()
        request = comm.Recv_init(bytearray(1), source=2)
        request.Start()
        request.Wait()
        """,
        ("rank-exited", [2], {"give_up"}),
        ["Recv_init"],
        lambda state: state.exit.orderly and not state.has_failed,
    ),
    "an exception while the others make a communicator": (
        """
        def configure():
            raise KeyError("no such setting")
        if rank == 0:
            configure()
        comm.Dup()
        """,
        ("rank-exited", [0], {"configure"}),
        ["KeyError", "no such setting"],
        lambda state: state.exit.failure.type == "KeyError",
    ),
    "a bad buffer, refused before MPI saw it": (
        """
        def reduce():
            comm.Allreduce(MPI.IN_PLACE, array("d", [0]) if rank else "text")
        reduce()
        """,
        ("rank-exited", [0], {"reduce"}),
        ["TypeError"],
        lambda state: state.exit.failure.type == "TypeError",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_right_ranks_and_lines_are_blamed(jobs, name):
    source, expected, facts, holds = CASES[name]
    incident = start(jobs, source).incident()
    assert blamed(incident) == expected
    assert_mentions(incident, *facts)
    assert holds(state_of(incident, incident["culprits"][0]["rank"]))
    assert incident["confidence"] == "proven"
