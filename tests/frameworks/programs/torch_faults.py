"""The first argument names the function that makes the job hang."""

import datetime
import os
import queue
import sys
import threading

import torch
import torch.distributed as dist


class Gate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.is_shut = False

    def forward(self, batch):
        if self.is_shut:
            threading.Event().wait()
        return batch


def network():
    return torch.nn.Sequential(torch.nn.Linear(8, 8), Gate(), torch.nn.Linear(8, 1))


def passes(model, count):
    for _ in range(count):
        model(torch.ones(4, 8)).sum().backward()


def log_on_one_rank(rank):
    # gloo counts these as collectives, and rank 1 takes no part.
    if rank != 1:
        (dist.send if rank == 0 else dist.recv)(torch.ones(1), 2 - rank)
    model = torch.nn.parallel.DistributedDataParallel(network())
    passes(model, 3)
    if rank == 2:
        dist.barrier()
    passes(model, 1)


def receive_first(rank):
    pair = dist.new_group([1, 2])
    if rank == 0:
        dist.barrier(async_op=True).wait()
    work = dist.irecv(torch.ones(1), src=3 - rank, group=pair)
    work.wait()


def make_only_own_groups(rank):
    for pair in ([0, 1], [1, 2]):
        if rank in pair:
            dist.new_group(pair)
    dist.barrier()


class Requests(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield queue.Queue().get()


def starve_while_one_waits_on_the_store(rank):
    store = dist.distributed_c10d._get_default_store()
    if rank == 0:
        store.set("vocabulary", next(iter(torch.utils.data.DataLoader(Requests(), num_workers=1))))
    store.get("vocabulary")


def stick_in_forward(rank, wrap=torch.nn.parallel.DistributedDataParallel):
    layers = network()
    model = wrap(layers)
    passes(model, 3)
    layers[1].is_shut = rank == 1
    passes(model, 1)


def stick_in_sharded_forward(rank):
    from torch.distributed.fsdp import fully_shard

    stick_in_forward(rank, fully_shard)


def time_out(rank):
    impatient = dist.new_group()
    dist.barrier(impatient)
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=5), impatient)
    if rank == 1:
        threading.Event().wait()
    dist.all_reduce(torch.ones(1), group=impatient)


def fail_then_disagree(rank):
    dist.barrier()
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        if rank == 1:
            raise ValueError("a bad first attempt")
        threading.Event().wait()
    dist.broadcast(torch.ones(1), src=rank)
    dist.barrier()


def main(rank, size, init_method):
    dist.init_process_group("gloo", init_method, rank=rank, world_size=size)
    globals()[sys.argv[1]](rank)


if __name__ == "__main__":
    # A store that outlives an attempt would hand the next one the addresses of the dead.
    store = f"file://{os.getcwd()}/store{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}"
    if len(sys.argv) > 2:
        size = int(sys.argv[2])
        torch.multiprocessing.spawn(main, (size, store), size)
    elif "RANK" in os.environ:
        main(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), store)
    else:
        main(*(int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE")), store)
