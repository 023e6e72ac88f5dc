"""PyTorch: one rank's DataLoader worker waits for a lock that it already holds.

hangwatch run -- torchrun --nproc-per-node 2 examples/hangs/torch_loader.py
"""

import threading

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
cache_lock = threading.Lock()


def refill_cache():
    with cache_lock:
        pass


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        with cache_lock:
            if index == 161:  # only rank 1's shard has this sample
                refill_cache()
        return torch.ones(8)


images = Images()
shard = torch.utils.data.DistributedSampler(images, shuffle=False)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in torch.utils.data.DataLoader(images, batch_size=4, sampler=shard, num_workers=2):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
