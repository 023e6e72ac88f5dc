"""An all-reduce loop that a test steers through files in the working folder.

`block.RANK` makes that rank wait on a lock for ever, `raise.RANK` makes it fail, and `finish` ends
the job. Rank 0 keeps the step in the size of `steps`.
"""

import os
import sys
import threading
import time

if sys.argv[1] == "mpi4py":
    from mpi4py import MPI

    rank = MPI.COMM_WORLD.rank
    allreduce = MPI.COMM_WORLD.allreduce
elif sys.argv[1] == "horovod":
    import horovod.torch as hvd
    import torch

    hvd.init()
    rank = hvd.rank()

    def allreduce(value):
        return hvd.allreduce(torch.tensor(value), name="finished", op=hvd.Sum).item()

elif sys.argv[1] == "jax":
    import jax
    from jax.experimental.multihost_utils import process_allgather

    jax.distributed.initialize()
    rank = jax.process_index()

    def allreduce(value):
        return process_allgather(value).sum()

else:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank = dist.get_rank()

    def allreduce(value):
        tensor = torch.tensor(value)
        dist.all_reduce(tensor)
        return tensor.item()


def load_batch():
    time.sleep(0.05)
    if os.path.exists(f"block.{rank}"):
        lock = threading.Lock()
        lock.acquire()
        lock.acquire()
    if os.path.exists(f"raise.{rank}"):
        raise KeyError("label")


def step():
    load_batch()
    return allreduce(int(os.path.exists("finish")))


while not step():
    if rank == 0:
        with open("steps", "a") as steps:
            steps.write(".")
if sys.argv[1] == "gloo":
    time.sleep(1)  # PyTorch aborts if gloo frees its last work as Python shuts down
