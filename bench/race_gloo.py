#!/usr/bin/env python3
"""Race Tutti's all-reduce against PyTorch's Gloo, between 2 processes over loopback TCP."""

from __future__ import annotations

import argparse
import ctypes
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import start_processes

ROOT = Path(__file__).resolve().parent.parent
RANKS = 2
ID_BYTES = 128
F32 = 10
SUM = 0
HOST = -1
UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
MIN_BATCHES = 3
BATCH_SECONDS = 0.005
MAX_BATCH_CALLS = 64  # each doubles the values, which must stay exact in f32

Allreduce = Callable[[torch.Tensor], object]


class Tutti:
    """One rank's communicator. Rank 0's id travels through Gloo."""

    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path.resolve()))
        self.library.tutti_last_error.restype = ctypes.c_char_p
        self.comm = ctypes.c_void_p()
        identity = torch.zeros(ID_BYTES, dtype=torch.uint8)
        address = ctypes.c_void_p(identity.data_ptr())
        self.check(self.library.tutti_id_create(address))
        dist.broadcast(identity, 0)
        comm = ctypes.byref(self.comm)
        self.check(self.library.tutti_init_rank(comm, address, dist.get_rank(), RANKS, None))

    def check(self, status: int) -> None:
        if status != 0:
            sys.exit(f"race_gloo.py: {self.library.tutti_last_error().decode()}")

    def __call__(self, values: torch.Tensor) -> None:
        data = ctypes.c_void_p(values.data_ptr())
        count = ctypes.c_size_t(values.numel())
        stream = ctypes.c_void_p(0 if values.is_cuda else HOST)
        self.check(self.library.tutti_allreduce(self.comm, data, data, count, F32, SUM, stream))

    def close(self) -> None:
        self.check(self.library.tutti_destroy(self.comm))


def finish(values: torch.Tensor) -> None:
    if values.is_cuda:
        torch.cuda.synchronize()


def time_batch(allreduce: Allreduce, start: torch.Tensor, calls: int, kernels: bool) -> float:
    """The slower rank's seconds per call. The result is checked."""
    values = start * (dist.get_rank() + 1)
    finish(values)
    dist.barrier()
    allreduce(torch.zeros(1))  # aligns the ranks as closely as this library can
    began = time.perf_counter()
    for _ in range(calls):
        allreduce(values)
        if kernels:
            values.mul_(1)
    finish(values)
    seconds = torch.tensor([(time.perf_counter() - began) / calls], dtype=torch.float64)
    if not torch.equal(values, start * (3 * 2.0 ** (calls - 1))):
        sys.exit(f"race_gloo.py: a wrong result at {start.nbytes} bytes")
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def race(runners: list[Allreduce], size: int, options: argparse.Namespace) -> list[list[float]]:
    """Each runner's times, from alternating batches."""
    start = (torch.arange(size // 4, device=options.device) % 251).float()
    for runner in runners:
        time_batch(runner, start, 1, options.kernels)
    first = [time_batch(runner, start, 1, options.kernels) for runner in runners]
    calls = [max(1, min(int(BATCH_SECONDS / seconds), MAX_BATCH_CALLS)) for seconds in first]
    round_seconds = sum(max(seconds, BATCH_SECONDS) for seconds in first)
    times: list[list[float]] = [[] for _ in runners]
    for _ in range(max(int(options.time / round_seconds), MIN_BATCHES)):
        for runner, count, kept in zip(runners, calls, times, strict=True):
            kept.append(time_batch(runner, start, count, options.kernels))
    return times


def print_row(size: int, times: list[list[float]]) -> None:
    gloo, *others = times
    row = f"{size:>10} {statistics.median(gloo) * 1e6:>10.0f}"
    for own in others:
        speedup = statistics.median(peer / seconds for peer, seconds in zip(gloo, own, strict=True))
        row += f" {statistics.median(own) * 1e6:>10.0f} {speedup:>7.1f}x"
    print(row, flush=True)


def run_rank(rank: int, store: Path, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    finish(torch.zeros(1, device=options.device))
    dist.init_process_group("gloo", store.as_uri(), rank=rank, world_size=RANKS)
    builds = [Tutti(path) for path in options.library]
    if rank == 0:
        print(f"{'bytes':>10} {'Gloo, us':>10}" + f" {'Tutti, us':>10} speed-up" * len(builds))
    for size in options.sizes:
        times = race([dist.all_reduce, *builds], size, options)
        if rank == 0:
            print_row(size, times)
    for build in builds:
        build.close()
    dist.destroy_process_group()


def parse_sizes(text: str) -> list[int]:
    words = [word.strip().upper() for word in text.split(",")]
    sizes = [
        int(word[:-1]) * UNITS[word[-1]] if word[-1:] in UNITS else int(word) for word in words
    ]
    if min(sizes) < 4:
        raise argparse.ArgumentTypeError("a size is at least 4 bytes")
    return sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "library",
        nargs="*",
        type=Path,
        default=[ROOT / "build/release/lib/libtutti.so"],
        help="libtutti.so; several builds get a column each",
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--sizes", type=parse_sizes, default="1K,32K,256K,1M,4M,16M,128M")
    parser.add_argument("--time", type=float, default=0.5, help="seconds for each size")
    parser.add_argument("--kernels", action="store_true", help="run a kernel after each call")
    options = parser.parse_args()
    for path in options.library:
        if not path.is_file():
            parser.error(f"there is no {path}; run make, or name the library")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TUTTI_IFACE="lo", TUTTI_TRANSPORT="tcp")
    with tempfile.TemporaryDirectory() as folder:
        arguments = (Path(folder) / "store", options)
        start_processes(run_rank, arguments, RANKS, start_method="fork")


if __name__ == "__main__":
    main()
