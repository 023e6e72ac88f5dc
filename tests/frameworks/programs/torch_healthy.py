"""Seeded training, by way of much that PyTorch offers. Prints what hangwatch must not change."""

import copy
import hashlib
import os
import pickle
import time
import warnings

import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.utils import counters
from torch.distributed import all_reduce
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)


def say(*words):
    os.write(1, f"result {rank} {words}\n".encode())


def network():
    return nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.1), nn.Tanh(), nn.Linear(8, 2))


def train(model, steps, workers=0):
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    samples = torch.randn(4 * steps, 8)
    for batch in torch.utils.data.DataLoader(samples, 4, shuffle=True, num_workers=workers):
        optimizer.zero_grad()
        model(batch).square().sum().backward()
        optimizer.step()
        schedule.step()
    weights = (getattr(p, "to_local", p.detach)().detach().numpy() for p in model.parameters())
    say(hashlib.sha256(b"".join(w.tobytes() for w in weights)).hexdigest())


class Broken(nn.Module):
    def forward(self, batch):
        print(end="")  # a graph break of the program's own
        return batch.cos()


class Keys(dist.Store):
    def get(self, key):
        return key.encode()


class Finished(dist.Work):
    def wait(self, timeout=None):
        return True


with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    train(DistributedDataParallel(network()), 5, workers=1)

    uneven = DistributedDataParallel(network())
    uneven.register_comm_hook(None, allreduce_hook)
    with uneven.join():
        train(uneven, 5 if rank == 0 else 2)

    train(fully_shard(network()), 5)

    hooked = network()
    hooked[0].register_forward_hook(lambda _module, _inputs, output: output + 1)
    train(torch.compile(hooked, backend="eager", fullgraph=True), 5)
    mixed = nn.Sequential(network(), Broken())
    train(torch.compile(DistributedDataParallel(mixed), backend="eager"), 5)
    say(dict(counters["frames"]), sum(counters["graph_break"].values()), dict(counters["stats"]))

    plain = pickle.loads(pickle.dumps(copy.deepcopy(network().eval())))
    for form in (torch.jit.script(plain), torch.fx.symbolic_trace(plain)):
        say(form(torch.ones(8)).tolist())

    value = torch.ones(2) * rank
    groups = [dist.new_group([0]), dist.new_group([0, 1])]
    all_reduce(value, group=groups[1], async_op=True).wait()
    ring = [dist.P2POp(dist.isend, value, 1 - rank), dist.P2POp(dist.irecv, value + 1, 1 - rank)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    dist.monitored_barrier()
    store = dist.PrefixStore("own", dist.distributed_c10d._get_default_store())
    store.set(str(rank), "ready")
    say(store.wait([str(1 - rank)]), store.get(str(1 - rank)), Keys().get("any"))
    gathered = [None, None]
    dist.all_gather_object(gathered, rank)
    say(value.tolist(), gathered, Finished().is_completed())
    try:
        dist.group.WORLD.allreduce("no tensor")
    except TypeError as error:
        say(type(error).__name__)
say(sorted(str(warning.message)[:60] for warning in caught if warning.category is UserWarning))
dist.destroy_process_group()
time.sleep(1)  # PyTorch aborts if one of gloo's threads frees its last work as Python shuts down
