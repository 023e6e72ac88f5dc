"""PyTorch: one rank skips a batch whose loss is NaN, and ends the epoch a step short.

hangwatch run -- torchrun --nproc-per-node 3 examples/hangs/torch_skipped_batch.py
"""

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

UNLABELLED = -100  # cross_entropy ignores this label


def make_dataset():
    features = torch.randn(600, 16)
    labels = features[:, :4].argmax(dim=1)
    labels[205:215] = UNLABELLED  # these fill one whole batch of rank 1
    return TensorDataset(features, labels)


def train_epoch(model, optimizer, loader):
    for features, labels in loader:
        loss = cross_entropy(model(features), labels)
        if loss.isnan():
            continue
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    dataset = make_dataset()
    loader = DataLoader(dataset, batch_size=4, sampler=DistributedSampler(dataset, shuffle=False))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(2):
        if dist.get_rank() == 0:
            print(f"epoch {epoch} begins", flush=True)
        train_epoch(model, optimizer, loader)
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
