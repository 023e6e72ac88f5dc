"""Two actors that are ranks, and a driver that leaves them idle in several ways and then errs."""

import signal
import threading
import time

import ray
from local_ray import local_ray

PAUSE_S = 9  # longer than the tests' limit for a stall


@ray.remote
class Learner:
    def join(self, rank, store):
        import torch.distributed as dist

        dist.init_process_group("gloo", store, rank=rank, world_size=2)

    def meet(self):
        import torch.distributed as dist

        dist.barrier()


@ray.remote
class Ticker:
    def tick(self, seconds):
        time.sleep(seconds)


with local_ray(cpus=3) as (_, scratch):
    learners, ticker = [Learner.remote(), Learner.remote()], Ticker.remote()
    ray.get([each.join.remote(n, f"file://{scratch}/store") for n, each in enumerate(learners)])
    ray.get([each.meet.remote() for each in learners] + [ticker.tick.remote(0)])
    print("joined", flush=True)

    time.sleep(PAUSE_S)

    # As a driver waits for ever to keep its actors alive, but for the alarm.
    lock = threading.Lock()
    lock.acquire()
    signal.signal(signal.SIGALRM, lambda *_: lock.release())
    signal.alarm(PAUSE_S)
    ticker.tick.remote(PAUSE_S + 1)
    lock.acquire()
    print("rested", flush=True)

    ray.get(learners[0].meet.remote())
