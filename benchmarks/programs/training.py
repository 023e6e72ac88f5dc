"""Trains a model with DDP or Horovod, a few steps whenever it is told to, and says how long.

The narrow model has the layers of the wide one, and so makes the same calls with next to no work.
"""

import json
import socket
import sys
import time
from collections.abc import Callable

import torch

framework, address = sys.argv[1:]
WIDTHS = {"wide": 256, "narrow": 4}
LAYERS, BATCH, STEPS = 8, 256, 10


def trainer(name: str) -> Callable[[], float]:
    width = WIDTHS[name]
    layers = (m for _ in range(LAYERS) for m in (torch.nn.Linear(width, width), torch.nn.Tanh()))
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    if framework == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model)
    else:
        optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters(prefix=name))
    batch = torch.randn(BATCH, width)

    def step() -> float:
        began = time.perf_counter()
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        return time.perf_counter() - began

    return step


if framework == "ddp":
    torch.distributed.init_process_group("gloo")
else:
    import horovod.torch as hvd

    hvd.init()
trainers = {name: trainer(name) for name in WIDTHS}
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(address)
    for line in connection.makefile():
        times = [trainers[line.strip()]() for _ in range(STEPS + 1)]
        connection.sendall(f"{json.dumps(times[1:])}\n".encode())  # the first has cold caches
