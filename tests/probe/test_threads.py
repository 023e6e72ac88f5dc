"""Threads of C and of Python in one rank, under ThreadSanitizer."""

from tests import sanitizers
from tests.harness import mpirun
from tests.native.building import build
from tests.probe.logs import SAYS_SO_AND_WAITS, log_of, ring_of
from tests.probe.test_reused_handles import PROGRAMS

THREADS = """
import ctypes, sys, threading
library = ctypes.CDLL(sys.argv[1])
from mpi4py import MPI

def work(parent):
    for turn in range(300):
        comm = parent.Dup() if turn % 2 else parent.Split(0)
        for each, tag in ((comm, turn), (MPI.COMM_WORLD, 7)):
            MPI.Request.Waitall([each.Irecv(bytearray(4), 0, tag), each.Issend(bytes(4), 0, tag)])
        comm.Free()

threads = [threading.Thread(target=work, args=[MPI.COMM_SELF.Dup()]) for _ in range(2)]
for thread in threads:
    thread.start()
library.run_threads()
for thread in threads:
    thread.join()
for _ in range(100):
    comm, request = MPI.COMM_SELF.Idup()
    request.Wait()
    library.meet_together(comm.py2f())
"""


def test_there_is_no_race_and_every_message_is_counted_once(jobs):
    library = build(jobs.folder, "torch", str(PROGRAMS / "threads.c"), "-shared")
    package = sanitizers.package(jobs.folder / "package", sanitizers.THREADS)
    command = *mpirun(1, "torch"), jobs.script(THREADS + SAYS_SO_AND_WAITS), library
    job = sanitizers.run(jobs, package, command, sanitizers.THREADS)
    log = log_of(job, 0)
    assert sanitizers.races_in(job.stderr) == []
    assert ring_of(log).pending == []
    comms = [comm for comm in log.communicators() if comm.channels]
    (world,) = [comm for comm in comms if comm.name == "COMM_WORLD"]
    assert sum(channel.sent for channel in world.channels) == 3 * 500 + 2 * 300
    assert all(comm.exact for comm in comms)
    assert all(channel.sent == channel.received for comm in comms for channel in comm.channels)
