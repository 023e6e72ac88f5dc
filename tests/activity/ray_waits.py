"""Leaves a driver and its actors each in one wait, and prints their pids.

With the argument "ranks", two plain actors form a group instead, and one of them ends up blocked.
"""

import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ray

PAUSE_S = 9  # longer than the tests let a closed wait last


@ray.remote(num_cpus=0)
def rest(seconds):
    time.sleep(seconds)


def await_callback():
    done = threading.Event()
    rest.remote(PAUSE_S).future().add_done_callback(lambda _: done.set())
    done.wait()


def load_batch():
    threading.Event().wait()


class Worker:
    def pid(self):
        return os.getpid()

    def block(self):
        load_batch()

    def get(self, refs):
        ray.get(refs[0])

    def get_aside(self, refs):
        ThreadPoolExecutor().submit(ray.get, refs[0]).result()

    def train(self, rank, store):
        import torch.distributed as dist

        dist.init_process_group("gloo", store, rank=rank, world_size=2)
        dist.barrier()
        if rank == 0:
            await_callback()
        dist.barrier()
        if rank == 1:
            load_batch()
        dist.barrier()


class AsyncWorker(Worker):
    async def block(self):
        load_batch()


def start_waits():
    never = [rest.remote(3600)]
    plain = ray.remote(num_cpus=0)(Worker)
    actors = {
        "blocked": plain.remote(),
        "idle": plain.remote(),
        "gets": plain.remote(),
        "gets in a thread": plain.remote(),
        "threaded": plain.options(max_concurrency=2).remote(),
        "grouped": ray.remote(num_cpus=0, concurrency_groups={"control": 1})(Worker).remote(),
        "async": ray.remote(num_cpus=0)(AsyncWorker).remote(),
    }
    pids = {name: ray.get(actor.pid.remote()) for name, actor in actors.items()}
    for name in ("blocked", "threaded", "grouped", "async"):
        actors[name].block.remote()
    actors["gets"].get.remote(never)
    actors["gets in a thread"].get_aside.remote(never)
    print("pids", json.dumps({**pids, "driver": os.getpid()}), flush=True)
    threading.Event().wait()


def train():
    workers = [ray.remote(num_cpus=0)(Worker).remote() for _ in range(2)]
    store = "file://" + os.path.abspath("store")
    ray.get([worker.train.remote(rank, store) for rank, worker in enumerate(workers)])


ray.init(
    num_cpus=1, include_dashboard=False, object_store_memory=80 << 20,
    _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1],
)  # fmt: skip
if "ranks" in sys.argv:
    train()
start_waits()
