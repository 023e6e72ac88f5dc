"""verl's single controller, as its own trainer has it: in an actor that the driver waits for.

Two learners all-reduce, and a judge scores. The file `block` makes the second one stop for good.
"""

import os
import threading
import time

import ray
from local_ray import local_ray


def make_group(cls, size):
    from verl.single_controller.ray import RayClassWithInitArgs, RayResourcePool, RayWorkerGroup

    pool = RayResourcePool([size], use_gpu=False, max_colocate_count=1)
    return RayWorkerGroup(pool, RayClassWithInitArgs(ray.remote(cls)))


def make_groups(folder):
    import torch.distributed as dist
    from verl import DataProto
    from verl.single_controller.base import Worker
    from verl.single_controller.base.decorator import Dispatch, register

    class Learner(Worker):
        @register(Dispatch.ONE_TO_ALL)
        def connect(self):
            dist.init_process_group("gloo", rank=self.rank, world_size=self.world_size)

        @register(Dispatch.DP_COMPUTE_PROTO)
        def learn(self, data):
            if self.rank == 1 and os.path.exists(f"{folder}/block"):
                threading.Event().wait()
            total = data.batch["reward"].sum()
            dist.all_reduce(total)
            return DataProto.from_dict({"total": total.reshape(1)})

    class Judge(Worker):
        @register(Dispatch.DP_COMPUTE_PROTO)
        def judge(self, data):
            return DataProto.from_dict({"reward": data.batch["tokens"] * 2})

    return make_group(Learner, 2), make_group(Judge, 1)


@ray.remote
class Runner:
    def run(self, folder):
        import torch
        from verl import DataProto

        learners, judge = make_groups(folder)
        learners.connect()
        for step in range(1, 100_000):
            learners.learn(judge.judge(DataProto.from_dict({"tokens": torch.ones(4)})))
            print(f"step {step} done", flush=True)
            time.sleep(0.2)


with local_ray(cpus=3):
    runner = Runner.remote()
    ray.get(runner.run.remote(os.getcwd()))
