#!/usr/bin/env python3
"""Race Tutti against Gloo, both called from PyTorch, on this machine's cores."""

import argparse
import functools
import itertools
import math
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from alternating import Timed, print_header, race, size_name
from torch import nn

import tutti
import tutti.torch

BACKENDS = ("gloo", "tutti")
SIZES = [8 * 4**power for power in range(13)]
MODEL_SIZES = [1 << 20, 16 << 20, 64 << 20]
ROWS = 8  # in a rank's batch


def timed(
    group: dist.ProcessGroup, tensor: torch.Tensor, operation: Callable[[], object], due: float
) -> Timed:
    def call() -> float:
        tensor.fill_(group.rank() + 1)
        dist.barrier(group)
        start = time.perf_counter()
        operation()
        seconds = time.perf_counter() - start
        if any(value != due for value in tensor.aminmax()):
            raise SystemExit(f"{dist.get_backend(group)} gave a wrong result")
        return seconds

    return call


def timed_allreduce(group: dist.ProcessGroup, tensor: torch.Tensor) -> Timed:
    total = group.size() * (group.size() + 1) / 2
    return timed(group, tensor, lambda: dist.all_reduce(tensor, group=group), total)


def timed_functional(group: dist.ProcessGroup, tensor: torch.Tensor) -> Timed:
    """An async call and then a wait, as DTensor makes them."""
    operators = torch.ops._c10d_functional

    def operation() -> None:
        operators.wait_tensor(operators.all_reduce_(tensor, "sum", group.group_name))

    return timed(group, tensor, operation, group.size() * (group.size() + 1) / 2)


def timed_gather(group: dist.ProcessGroup, tensor: torch.Tensor) -> Timed:
    """Into a list. The size is one rank's."""
    parts = [torch.zeros_like(tensor) for _ in range(group.size())]
    call = timed(group, tensor, lambda: dist.all_gather(parts, tensor, group), group.rank() + 1)

    def checked() -> float:
        for part in parts:
            part[-1] = 0
        seconds = call()
        if [part[-1] for part in parts] != list(range(1, len(parts) + 1)):
            raise SystemExit(f"{dist.get_backend(group)} gave a wrong result")
        return seconds

    return checked


def timed_broadcast(group: dist.ProcessGroup, tensor: torch.Tensor) -> Timed:
    return timed(group, tensor, lambda: dist.broadcast(tensor, 0, group), 1)


def timed_round_trip(group: dist.ProcessGroup, tensor: torch.Tensor) -> Timed:
    """From each even rank to the next, and back."""
    rank, peer = group.rank(), group.rank() ^ 1
    steps = [dist.send, dist.recv][:: -1 if rank % 2 else 1] if peer < group.size() else []
    return timed(
        group, tensor, lambda: [step(tensor, peer, group) for step in steps], min(rank, peer) + 1
    )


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


def sized_races(
    name: str,
    make: Callable[[dist.ProcessGroup, torch.Tensor], Timed],
    comm: tutti.Communicator,
    groups: list[dist.ProcessGroup],
    largest: int,
) -> Iterator[tuple[str, list[Timed]]]:
    for size in SIZES:
        if size <= largest:
            tensor = torch.empty(size // 4)
            yield f"{name}, {size_name(size)}", [make(group, tensor) for group in groups]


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


RACES: dict[str, Callable[..., Iterator[tuple[str, list[Timed]]]]] = {
    "allreduce": functools.partial(sized_races, "all-reduce", timed_allreduce),
    "functional": functools.partial(sized_races, "functional", timed_functional),
    "allgather": functools.partial(sized_races, "list all-gather", timed_gather),
    "broadcast": functools.partial(sized_races, "broadcast", timed_broadcast),
    "round-trip": functools.partial(sized_races, "round trip", timed_round_trip),
    "ddp": ddp_races,
}


class NoWork(dist.Work):
    def wait(self, timeout: timedelta | None = None) -> bool:
        return True


def register_idle_backend() -> None:
    """A backend in Python that does nothing, in the form that Tutti's has on this release."""
    base = torch._C._distributed_c10d.Backend if torch.__version__ >= (2, 16) else dist.ProcessGroup
    methods = {"allreduce": lambda *_: NoWork(), "getBackendName": lambda _: "idle"}
    idle = type("Idle", (base,), methods)
    dist.Backend.register_backend("idle", lambda _, rank, size, __: idle(rank, size), devices="cpu")


def race_overhead(comm: tutti.Communicator, seconds: float) -> None:
    """On groups of one rank, so that no time goes to waiting."""

    def timed_calls(backend: str) -> Timed:
        group = dist.new_group([comm.rank], backend=backend, use_local_synchronization=True)
        tensor, count = torch.ones(2), 20

        def call() -> float:
            start = time.perf_counter()
            for _ in range(count):
                dist.all_reduce(tensor, group=group)
            return (time.perf_counter() - start) / count

        return call

    register_idle_backend()
    if comm.rank == 0:
        print_header("Idle")
    race(comm, "all-reduce alone, 8 B", [timed_calls("idle"), timed_calls("tutti")], seconds)


def spin(core: int, parent: int) -> None:
    os.sched_setaffinity(0, [core])
    while os.getppid() == parent:
        sum(range(100000))


def start_spinners() -> None:
    """They end with this process."""
    for core in os.sched_getaffinity(0):
        multiprocessing.Process(target=spin, args=(core, os.getpid()), daemon=True).start()


def run_rank(comm: tutti.Communicator, store: Path, options: argparse.Namespace) -> None:
    dist.init_process_group("gloo", store.as_uri(), rank=comm.rank, world_size=comm.size)
    groups = [dist.new_group(backend=backend) for backend in BACKENDS]
    chosen = options.only or [*RACES, "overhead"]
    against_gloo = [RACES[name] for name in chosen if name in RACES]
    if against_gloo and comm.rank == 0:
        print_header("Gloo")
    for races in against_gloo:
        for label, calls in races(comm, groups, options.largest << 20):
            race(comm, label, calls, options.time)
    if "overhead" in chosen:
        race_overhead(comm, options.time)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", "--ranks", type=int, default=2)
    parser.add_argument(
        "--only", choices=[*RACES, "overhead"], action="append", help="may be repeated"
    )
    parser.add_argument("--busy", action="store_true", help="run a spinning process on each core")
    parser.add_argument("--time", type=float, default=1, help="seconds for each row")
    parser.add_argument("--largest", type=int, default=128, metavar="MIB", help="skip larger rows")
    options = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # as torchrun does
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TUTTI_IFACE="lo")
    print(f"PyTorch {torch.__version__}, {options.ranks} ranks", flush=True)
    if options.busy:
        start_spinners()
    with tempfile.TemporaryDirectory() as folder:
        tutti.spawn(run_rank, options.ranks, Path(folder, "store"), options)


if __name__ == "__main__":
    main()
