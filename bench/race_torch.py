#!/usr/bin/env python3
"""Race Tutti against Gloo, both called from PyTorch, on this machine's cores."""

import argparse
import itertools
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import tutti
import tutti.torch

BACKENDS = ("gloo", "tutti")
SIZES = [8 * 4**power for power in range(13)]
MODEL_SIZES = [1 << 20, 16 << 20, 64 << 20]
LEAST_PAIRS = 5
BATCH_SECONDS = 0.01
ROWS = 8  # in a rank's batch

Timed = Callable[[], float]  # makes one call, and gives the seconds that it took


def slowest_mean(comm: tutti.Communicator, call: Timed, count: int) -> float:
    times = torch.tensor([call() for _ in range(count)], dtype=torch.float64)
    return float(comm.allreduce(times, "max").mean())


def race(comm: tutti.Communicator, label: str, calls: list[Timed], seconds: float) -> None:
    """Alternates between the two calls, since a machine's speed drifts."""
    counts = []
    for call in calls:
        call()
        counts.append(min(int(BATCH_SECONDS / slowest_mean(comm, call, 1)) + 1, 50))
    pairs: list[list[float]] = []
    end = time.monotonic() + seconds
    while len(pairs) < LEAST_PAIRS or comm.broadcast(torch.tensor(time.monotonic() < end)):
        pairs.append([slowest_mean(comm, *batch) for batch in zip(calls, counts, strict=True)])
    theirs, ours = (1e6 * statistics.median(times) for times in zip(*pairs, strict=True))
    speedup = statistics.median(gloo / mine for gloo, mine in pairs)
    if comm.rank == 0:
        print(f"{label:<26}{theirs:>12.1f}{ours:>12.1f}{speedup:>9.2f}x", flush=True)


def timed_allreduce(group: dist.ProcessGroup, tensor: torch.Tensor) -> Timed:
    rank, size = group.rank(), group.size()

    def call() -> float:
        tensor.fill_(rank + 1)
        dist.barrier(group)
        start = time.perf_counter()
        dist.all_reduce(tensor, group=group)
        seconds = time.perf_counter() - start
        if any(value != size * (size + 1) / 2 for value in tensor.aminmax()):
            raise SystemExit(f"{dist.get_backend(group)} gave a wrong sum")
        return seconds

    return call


def timed_step(group: dist.ProcessGroup, model: nn.Module, batch: torch.Tensor) -> Timed:
    parallel = nn.parallel.DistributedDataParallel(model, process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def call() -> float:
        dist.barrier(group)
        start = time.perf_counter()
        optimizer.zero_grad()
        parallel(batch).square().mean().backward()
        optimizer.step()
        return time.perf_counter() - start

    return call


def perceptron(size: int) -> tuple[nn.Module, torch.Tensor]:
    """Four square layers, and a batch."""
    width = math.isqrt(size // 16)
    layers = (nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(4))
    return nn.Sequential(*layers), torch.randn(ROWS, width)


def recommender(size: int) -> tuple[nn.Module, torch.Tensor]:
    """Scores sets of 20 items from a table of embeddings, whose gradient is dense."""
    items = size // (4 * 64)
    model = nn.Sequential(nn.EmbeddingBag(items, 64), nn.Tanh(), nn.Linear(64, 1))
    return model, torch.randint(items, (ROWS, 20))


def size_name(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, 2)
    return f"{size / 1024**power:.3g} {('B', 'KiB', 'MiB')[power]}"


def allreduce_races(
    comm: tutti.Communicator, groups: list[dist.ProcessGroup], largest: int
) -> Iterator[tuple[str, list[Timed]]]:
    for size in SIZES:
        if size <= largest:
            tensor = torch.empty(size // 4)
            calls = [timed_allreduce(group, tensor) for group in groups]
            yield f"all-reduce, {size_name(size)}", calls


def ddp_races(
    comm: tutti.Communicator, groups: list[dist.ProcessGroup], largest: int
) -> Iterator[tuple[str, list[Timed]]]:
    torch.manual_seed(comm.rank)
    for make, size in itertools.product((recommender, perceptron), MODEL_SIZES):
        if size > largest:
            continue
        models, batches = zip(*(make(size) for _ in groups), strict=True)
        calls = list(map(timed_step, groups, models, batches))
        yield f"DDP {make.__name__}, {size_name(size)}", calls
        for backend, model in zip(BACKENDS, models, strict=True):
            weights = next(model.parameters()).detach()
            if not torch.equal(comm.broadcast(weights), weights):
                raise SystemExit(f"{backend} left the ranks with different weights")


RACES = {"allreduce": allreduce_races, "ddp": ddp_races}


def run_rank(comm: tutti.Communicator, store: Path, options: argparse.Namespace) -> None:
    dist.init_process_group("gloo", store.as_uri(), rank=comm.rank, world_size=comm.size)
    groups = [dist.new_group(backend=backend) for backend in BACKENDS]
    for name in [options.only] if options.only else RACES:
        for label, calls in RACES[name](comm, groups, options.largest << 20):
            race(comm, label, calls, options.time)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", "--ranks", type=int, default=2)
    parser.add_argument("--only", choices=RACES)
    parser.add_argument("--time", type=float, default=1, help="seconds for each row")
    parser.add_argument("--largest", type=int, default=128, metavar="MIB", help="skip larger rows")
    options = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # as torchrun does
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TUTTI_IFACE="lo")
    print(f"PyTorch {torch.__version__}, {options.ranks} ranks")
    print(f"{'':<26}{'Gloo, µs':>12}{'Tutti, µs':>12}{'speed-up':>10}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        tutti.spawn(run_rank, options.ranks, Path(folder, "store"), options)


if __name__ == "__main__":
    main()
