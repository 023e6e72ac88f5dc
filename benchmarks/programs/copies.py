"""For each line that it reads, prints its pid and the nanoseconds of a Dup, Barrier and Free."""

import os
import sys
import time

from mpi4py import MPI


def nanoseconds(turns: int) -> float:
    began = time.thread_time_ns()
    for _ in range(turns):
        copy = MPI.COMM_WORLD.Dup()
        copy.Barrier()
        copy.Free()
    return (time.thread_time_ns() - began) / turns


for _ in sys.stdin:
    print([os.getpid(), nanoseconds(int(sys.argv[1]))], flush=True)
