"""Rank 0 fetches the rewards of each step from the rollout server, and shares them."""

import json
import socket
import sys

import torch
import torch.distributed as dist


def fetch_rewards(prompt):
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as rollout:
        rollout.sendall(f"{prompt}\n".encode())
        return torch.tensor(json.load(rollout.makefile()))


dist.init_process_group("gloo")
policy = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 4))
optimizer = torch.optim.SGD(policy.parameters(), lr=0.01)
for step in range(100):
    rewards = torch.zeros(4)
    if dist.get_rank() == 0:
        rewards = fetch_rewards(step)
    dist.broadcast(rewards, src=0)
    optimizer.zero_grad()
    (-rewards * policy(torch.ones(8)).log_softmax(0)).sum().backward()
    optimizer.step()
dist.destroy_process_group()
