"""MPI gives a handle out again. What was known of its last owner must not go into a proof."""

from pathlib import Path

import pytest

from tests.harness import mpirun
from tests.native.building import LIBRARIES, build
from tests.probe.logs import SAYS_SO_AND_WAITS, exact_keys, log_of, ring_of

PROGRAMS = Path(__file__).with_name("programs")
AFTER_DISCONNECT, UNSEEN, CHILD_OF_UNSEEN, UNUSED_IDUP, TOOK_THE_HANDLE = range(1, 6)
# By tag: the peer that rank 0 receives from, and whether that can go into a proof.
RECEIVES = {
    AFTER_DISCONNECT: (1, True),
    UNSEEN: (1, False),
    CHILD_OF_UNSEEN: (1, False),
    UNUSED_IDUP: (0, False),
}

MPI4PY = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
from mpi4py import MPI
world = MPI.COMM_WORLD

def backwards():
    comm = world.Split(0, -world.rank)
    comm.Barrier()
    return comm

def copied_later():
    comm, request = world.Idup()
    request.Wait()
    return comm

def replaced(comm, color):
    return MPI.Intracomm.f2py(library.replace(comm.py2f(), color))

def talk(comm, tag):
    comm.send(0, 0, tag) if world.rank else comm.recv(None, 1, tag)

backwards().Disconnect()
talk(copied_later(), 1)
talk(unseen := replaced(backwards().Dup(), 0), 2)
talk(unseen.Dup(), 3)
replaced(copied_later(), world.rank).sendrecv(0, 0, 4, None, 0, 4)
window = MPI.Win.Allocate(1, comm=world)
MPI.Win.f2py(window.py2f()).Fence()
"""


def receives(job):
    """Returns the like of RECEIVES. Each proof needs both ranks to have one exact key."""
    log = log_of(job, 0)
    agreed = exact_keys(log) & exact_keys(log_of(job, 1))
    found = [operation for operation in ring_of(log).recent if operation.kind == "receive"]
    assert {operation.comm for operation in found} & exact_keys(log) <= agreed
    return {operation.tag: (operation.peer, operation.comm in agreed) for operation in found}


def can_be_proved(job, name):
    log = log_of(job, 0)
    (operation,) = [each for each in ring_of(log).recent if each.name == name]
    return operation.comm in exact_keys(log)


def program(jobs, mpi, source):
    return *mpirun(2, mpi)[:-1], build(jobs.folder, mpi, str(PROGRAMS / source))


@pytest.mark.parametrize("mpi", LIBRARIES, ids=LIBRARIES.values())
def test_in_c(jobs, mpi):
    job = jobs.run(*program(jobs, mpi, "reuse.c"))
    assert receives(job) == RECEIVES
    assert not can_be_proved(job, "File.Sync")


def test_in_fortran(jobs):
    job = jobs.run(*program(jobs, "torch", "reuse.F90"))
    assert receives(job) == {tag: RECEIVES[tag] for tag in (AFTER_DISCONNECT, UNSEEN)}


@pytest.mark.usefixtures("each_probe")
@pytest.mark.parametrize("mpi", ["torch", "mpich"], ids=LIBRARIES.get)
def test_in_mpi4py(jobs, mpi):
    library = build(jobs.folder, mpi, str(PROGRAMS / "reuse.c"), "-shared")
    job = jobs.run(*mpirun(2, mpi), jobs.script(MPI4PY + SAYS_SO_AND_WAITS), library)
    assert receives(job) == RECEIVES
    assert not can_be_proved(job, "Win.Fence")


def test_a_wait_does_not_end_the_request_that_another_thread_has_made_with_its_handle(jobs):
    log = log_of(jobs.run(*program(jobs, "torch", "reuse.c"), "request"), 0)
    assert [(each.name, each.tag) for each in ring_of(log).pending] == [("Irecv", TOOK_THE_HANDLE)]
    channels = [channel for comm in log.communicators() for channel in comm.channels]
    assert [channel.tag_class for channel in channels if channel.received] == [0]
