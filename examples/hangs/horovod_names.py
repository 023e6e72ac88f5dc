"""Horovod with PyTorch: one rank averages a metric under another name than the rest.

hangwatch run -- horovodrun -np 3 python examples/hangs/horovod_names.py
"""

import horovod.torch as hvd
import torch

hvd.init()
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
hvd.broadcast_parameters(model.state_dict(), root_rank=0)


def report(loss, is_best):
    return hvd.allreduce(loss.detach(), name="best_loss" if is_best else "loss")


for step in range(100):
    optimizer.zero_grad()
    loss = model(torch.ones(4, 8)).sum()
    loss.backward()
    optimizer.step()
    report(loss, is_best=hvd.rank() == 1 and step == 20)
