"""For each line that it reads, prints the nanoseconds of a one-element Allreduce."""

import sys
import time

import numpy as np
from mpi4py import MPI

CALLS = 10_000


def nanoseconds(comm: MPI.Comm) -> float:
    a, b = np.ones(1), np.ones(1)
    began = time.thread_time_ns()
    for _ in range(CALLS):
        comm.Allreduce(a, b)
    return (time.thread_time_ns() - began) / CALLS


for _ in sys.stdin:
    print(nanoseconds(MPI.COMM_SELF), flush=True)
