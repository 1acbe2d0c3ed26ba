#!/usr/bin/env python3
"""Race Tutti against DeepSpeed's shared-memory all-reduce, on bf16 tensors and many cores."""

import argparse
import functools
import importlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from alternating import Timed, print_header, race, size_name

import tutti

SIZES = [8 * 4**power for power in range(13)]
# OpenMP's threads spin for a while after their work, and would slow the other library's turn.
PAUSE_SECONDS = 0.03


def timed(
    comm: tutti.Communicator, allreduce: Callable[[], object], tensor: torch.Tensor, idle: bool
) -> Timed:
    total = comm.size * (comm.size + 1) / 2
    bits = tensor.view(torch.int16).numpy()
    own, due = torch.tensor([comm.rank + 1, total]).bfloat16().view(torch.int16).tolist()

    def call() -> float:
        if idle:
            bits.fill(own)
        else:
            tensor.fill_(comm.rank + 1)
        comm.barrier()
        start = time.perf_counter()
        allreduce()
        seconds = time.perf_counter() - start
        if not bits.min() == bits.max() == due:
            raise SystemExit("a sum is wrong")
        return seconds

    return call


def run_rank(job: tutti.Communicator, options: argparse.Namespace) -> None:
    if not options.unbound:
        cores = sorted(os.sched_getaffinity(0))[job.rank * options.cores :]
        os.sched_setaffinity(0, cores[: options.cores])
    comm = job.split(0)
    assert comm
    sys.path.append(str(options.module.parent))
    importlib.import_module(options.module.name.split(".")[0]).initialize(comm.size, comm.rank)
    for size in SIZES:
        if size <= options.largest << 20:
            tensor = torch.empty(size // 2, dtype=torch.bfloat16)
            theirs = functools.partial(torch.ops.deepspeed.inference_all_reduce_, tensor)
            ours = functools.partial(comm.allreduce, tensor, out=tensor)
            calls = [timed(comm, call, tensor, options.idle) for call in (theirs, ours)]
            race(comm, f"all-reduce, {size_name(size)}", calls, options.time, PAUSE_SECONDS)
    comm.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("module", type=Path, help="the deepspeed_shm_comm library that DeepSpeed has built")
    add("-n", "--ranks", type=int, default=2)
    add("--time", type=float, default=0.5, help="seconds for each row")
    add("--largest", type=int, default=128, metavar="MIB", help="skip larger rows")
    add("--unbound", action="store_true", help="let ranks run on any core, as torchrun does")
    add("--idle", action="store_true", help="write inputs without OpenMP, whose threads then sleep")
    options = parser.parse_args()
    if not options.module.is_file():
        parser.error(f"{options.module} is no file")
    options.cores = len(os.sched_getaffinity(0)) // max(options.ranks, 1)
    if options.cores == 0:
        parser.error("each rank needs a core")
    # DeepSpeed names its shared memory after the address and port, and never removes it.
    name = f"race{os.getpid()}"
    os.environ.update(MASTER_ADDR=name, MASTER_PORT="0", LOCAL_SIZE=str(options.ranks))
    os.environ.update(OMP_NUM_THREADS=str(options.cores), TUTTI_IFACE="lo")
    print(f"PyTorch {torch.__version__}, {options.ranks} ranks of {options.cores} cores")
    print_header("DeepSpeed")
    try:
        tutti.spawn(run_rank, options.ranks, options)
    finally:
        for file in Path("/dev/shm").glob(f"deepspeed_*_{name}_*"):
            file.unlink()


if __name__ == "__main__":
    main()
