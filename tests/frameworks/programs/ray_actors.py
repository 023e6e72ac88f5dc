"""Has Ray end actors that were ranks, in each way that a job can, and then works on for a while."""

import tempfile
import time

import psutil
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy


@ray.remote(num_cpus=1)
class Worker:
    def work(self, rank, store):
        import torch.distributed as dist

        dist.init_process_group("gloo", store, rank=rank, world_size=2)
        dist.barrier()
        time.sleep(1)  # for the agent to see it alive
        return psutil.Process().pid


def kill(workers, _group):
    for worker in workers:
        ray.kill(worker)


def remove(_workers, group):
    ray.util.remove_placement_group(group)


def shut_down(*_):
    ray.shutdown()


with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # its sockets' paths must be short
    ray.init(
        num_cpus=6, include_dashboard=False, object_store_memory=80 << 20,
        _node_ip_address="127.0.0.1", _temp_dir=scratch,
    )  # fmt: skip
    for end in (kill, remove, shut_down):
        group = ray.util.placement_group([{"CPU": 2}])
        placed = Worker.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group))
        workers, store = [placed.remote(), placed.remote()], f"file://{scratch}/{end.__name__}"
        pids = ray.get([worker.work.remote(rank, store) for rank, worker in enumerate(workers)])
        processes = list(map(psutil.Process, pids))
        end(workers, group)
        psutil.wait_procs(processes, timeout=5)
    time.sleep(2)
