"""A healthy job that does a little of everything, for as many seconds as its argument says."""

import os
import subprocess
import sys
import threading
import time

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size


def train() -> None:
    gradients = np.ones(50_000)
    time.sleep(0.25)  # a GPU would be at work
    world.Allreduce(MPI.IN_PLACE, gradients)
    halo = np.empty_like(gradients)
    MPI.Request.Waitall(
        [world.Irecv(halo, (rank - 1) % size), world.Isend(gradients, (rank + 1) % size)]
    )


def evaluate(step: int) -> None:
    half = world.Split(rank % 2)
    half.allgather({"step": step, "rank": rank})
    half.Free()
    if rank:
        world.send(step, 0, tag=step % 30_000)
    else:
        for _ in range(size - 1):
            world.recv(source=MPI.ANY_SOURCE, tag=step % 30_000)


def checkpoint() -> None:
    with open("checkpoint", "wb") as file:
        for _ in range(48):
            file.write(os.urandom(1 << 18))
            time.sleep(0.25)
    subprocess.run(["gzip", "-f", "checkpoint"], check=True)


def prefetch() -> None:
    loader = threading.Thread(target=time.sleep, args=(2,))
    loader.start()
    loader.join()


def main() -> None:
    deadline, step = time.monotonic() + float(sys.argv[1]), 0
    while world.bcast(time.monotonic() < deadline):
        step += 1
        train()
        if step % 10 == 0:
            evaluate(step)
        if step % 150 == 0 and rank == step // 150 % size:
            prefetch()
        if step % 700 == 0 and rank == 0:
            checkpoint()


main()
