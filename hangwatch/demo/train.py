"""A data-parallel loop that deadlocks.

Rank 0 keeps the lock on a cache. Rank 2 comes to need it, while rank 0 waits for rank 2.
"""

import fcntl
import time
from pathlib import Path

from mpi4py import MPI

comm = MPI.COMM_WORLD
lock = Path(__file__).with_name("cache.lock").open("w")


def read_shard(step: int) -> float:
    if (comm.rank, step) in ((0, 10), (2, 40)):
        fcntl.flock(lock, fcntl.LOCK_EX)
    time.sleep(0.02)
    return 1 / (step + 1)


def train_step(batch: float) -> float:
    return float(comm.allreduce(batch)) / comm.size


for step in range(1000):
    loss = train_step(read_shard(step))
    if comm.rank == 0 and step % 10 == 0:
        print(f"step {step}: loss {loss:.3f}", flush=True)
