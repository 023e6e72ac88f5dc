"""Starts ranks as torchrun does, but by forking, so that they share one import of PyTorch.

forked.py RANKS PORT SCRIPT [ARGUMENT...]
"""

import multiprocessing
import os
import runpy
import sys

import torch._dynamo  # noqa: F401

size, port, *sys.argv = sys.argv[1:]


def rank(number):
    os.environ.update(RANK=str(number), WORLD_SIZE=size, MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    os.environ["NCCL_HOSTID"] = str(os.getpid())  # as the stand-in sets it when it is loaded
    runpy.run_path(sys.argv[0], run_name="__main__")


context = multiprocessing.get_context("fork")
ranks = [context.Process(target=rank, args=(number,)) for number in range(int(size))]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
sys.exit(any(process.exitcode for process in ranks))
