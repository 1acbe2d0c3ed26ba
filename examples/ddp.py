"""Trains a classifier of scikit-learn's handwritten digits with DistributedDataParallel.

torchrun --nproc-per-node 2 examples/ddp.py
"""

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn

import tutti.torch  # noqa: F401  (registers the backend)

TRAINING = 1440  # of 1,797 images; the rest are held out
BATCH = 96  # over all ranks


def main() -> None:
    dist.init_process_group("tutti")
    rank, size = dist.get_rank(), dist.get_world_size()
    digits = load_digits()
    images, labels = torch.tensor(digits.data).float() / 16, torch.tensor(digits.target)

    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(15):
        for batch in torch.randperm(TRAINING).split(BATCH):
            mine = batch[rank::size]
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[mine]), labels[mine]).backward()
            optimizer.step()

    mine = torch.arange(TRAINING + rank, len(images), size)
    correct = (network(images[mine]).argmax(dim=1) == labels[mine]).sum()
    dist.all_reduce(correct)
    if rank == 0:
        print(f"{size} ranks: held-out accuracy {correct / (len(images) - TRAINING):.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
