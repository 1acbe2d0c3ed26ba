#!/usr/bin/env python3
"""Time whole calls on a communicator of one rank: a bound on what Python adds to the C call."""

import statistics
import timeit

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
]
BATCH = 2000


def main() -> None:
    with tutti.init() as comm:
        names = {"comm": comm, "data": np.ones(2, np.float32), "out": np.ones(2, np.float32)}
        for call in CALLS:
            batches = timeit.repeat(call, number=BATCH, repeat=25, globals=names)
            print(f"{call:<40}{1e6 * statistics.median(batches) / BATCH:6.2f} µs")


if __name__ == "__main__":
    main()
