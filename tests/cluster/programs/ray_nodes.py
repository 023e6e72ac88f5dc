"""A driver on one node. Its ranks are on both, and then it waits for an actor on the other."""

import os
import sys
import threading
import time

import ray


@ray.remote(num_cpus=0)
class Learner:
    def train(self, rank, seconds):
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo", "tcp://10.79.0.2:29500", rank=rank, world_size=2)
        for _ in range(10 * seconds):
            dist.all_reduce(torch.ones(1))
            time.sleep(0.1)


@ray.remote(num_cpus=0, resources={"node2": 0.1})
class Scorer:
    def surroundings(self):
        return os.environ["OF_THE_JOB"], "/of/the/node" in sys.path

    def score(self):
        threading.Event().wait()


ray.init(address="auto", runtime_env={"env_vars": {"OF_THE_JOB": "kept"}})
if seconds := int(sys.argv[1]):
    learners = [Learner.options(resources={node: 0.1}).remote() for node in ("node1", "node2")]
    ray.get([learner.train.remote(rank, seconds) for rank, learner in enumerate(learners)])
    for learner in learners:
        ray.kill(learner)
scorer = Scorer.remote()
print("the worker has", *ray.get(scorer.surroundings.remote()), flush=True)
ray.get(scorer.score.remote())
