#!/usr/bin/env python3
"""Time whole calls on a communicator of one rank: a bound on what Python adds to the C call."""

import argparse
import importlib
import statistics
import timeit
from typing import Any

import numpy as np

import tutti

CALLS = [
    "comm.allreduce(data, out=data)",
    "comm.allreduce(data, 'max', out=out)",
    "comm.allreduce(data)",
    "comm.broadcast(data, out=data)",
    "comm.reduce_scatter(data, out=out)",
    "comm.allgather(data, out=out)",
    "comm.allgather(data)",
    "comm.alltoall(data, out=out)",
    "comm.reduce(data, out=out)",
    "comm.gather(data, out=out)",
    "comm.scatter(data, out=out)",
    "comm.barrier()",
    "comm.grow()",
]
BATCH = 2000


def microseconds(call: str, comm: tutti.Communicator, libraries: list[Any]) -> list[float]:
    """The libraries' batches alternate, so that a change in the machine's load affects all."""
    timers = []
    for library in libraries:
        data, out = (library.ones(2, dtype=library.float32) for _ in range(2))
        timers.append(timeit.Timer(call, globals={"comm": comm, "data": data, "out": out}))
    rounds = [[timer.timeit(BATCH) for timer in timers] for _ in range(25)]
    return [1e6 * statistics.median(batches) / BATCH for batches in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", action="store_true", help="time PyTorch's tensors too")
    libraries = [np, *([importlib.import_module("torch")] if parser.parse_args().torch else [])]
    print(f"{'µs':<40}", *(f"{library.__name__:>6}" for library in libraries))
    with tutti.init() as comm:
        for call in CALLS:
            print(f"{call:<40}", *(f"{time:6.2f}" for time in microseconds(call, comm, libraries)))


if __name__ == "__main__":
    main()
