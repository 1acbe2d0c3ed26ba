"""cupy.cuda.nccl, between processes and between one thread's ranks."""

import os
from multiprocessing.connection import Client, Listener
from time import sleep

import cupy
import numpy as np
from cupy.cuda import nccl
from scenarios import GPU, NEXT, PREVIOUS, RANK, RANKS, TRIANGLE, check_is_tuttis, expect_equal, run

COUNT = 100_003
F32 = nccl.NCCL_FLOAT32
cupy.cuda.Device(GPU).use()
stream = cupy.cuda.Stream(non_blocking=True)
stream.use()


def share_id():
    address = f"\0tutti-test-{os.environ['TORCHELASTIC_RUN_ID']}"
    if RANK == 0:
        unique = nccl.get_unique_id()
        with Listener(address, backlog=RANKS) as listener:
            for _ in range(RANKS - 1):
                listener.accept().send(unique)
        return unique
    for _ in range(6000):
        try:
            return Client(address).recv()
        except ConnectionRefusedError:
            sleep(0.01)
    raise TimeoutError("rank 0 sent no id")


comm = nccl.NcclCommunicator(RANKS, share_id(), RANK)


def full(value, count=COUNT):
    return cupy.asarray(np.full(count, value, np.float32))


def expect(array, expected):
    expect_equal(array.get(), expected)


def queries():
    check_is_tuttis(comm.comm)
    assert (comm.rank_id(), comm.size(), comm.device_id()) == (RANK, RANKS, GPU)
    return f"CuPy {cupy.__version__}"


def collectives():
    mine, out, wide = full(RANK + 1), full(0), full(0, RANKS * COUNT)
    comm.allReduce(mine.data.ptr, out.data.ptr, COUNT, F32, nccl.NCCL_SUM, stream.ptr)
    expect(out, TRIANGLE)
    comm.reduce(mine.data.ptr, out.data.ptr, COUNT, F32, nccl.NCCL_MAX, 1, stream.ptr)
    expect(out, RANKS if RANK == 1 else TRIANGLE)
    comm.bcast(out.data.ptr, COUNT, F32, 1, stream.ptr)
    expect(out, RANKS)
    comm.allGather(mine.data.ptr, wide.data.ptr, COUNT, F32, stream.ptr)
    expect(wide, np.repeat(np.arange(RANKS) + 1, COUNT))
    comm.reduceScatter(wide.data.ptr, out.data.ptr, COUNT, F32, nccl.NCCL_SUM, stream.ptr)
    expect(out, RANKS * (RANK + 1))
    comm.check_async_error()


def ring():
    mine, out = full(RANK), full(-1)
    nccl.groupStart()
    comm.send(mine.data.ptr, COUNT, F32, NEXT, stream.ptr)
    comm.recv(out.data.ptr, COUNT, F32, PREVIOUS, stream.ptr)
    nccl.groupEnd()
    expect(out, PREVIOUS)


def split():
    half = comm.commSplit(RANK % 2, RANK)
    mine = full(RANK)
    half.allReduce(mine.data.ptr, mine.data.ptr, COUNT, F32, nccl.NCCL_SUM, stream.ptr)
    expect(mine, sum(range(RANK % 2, RANKS, 2)))
    half.destroy()


def one_thread():
    comms = nccl.NcclCommunicator.initAll([GPU] * 3)
    arrays = [full(rank + 1) for rank in range(3)]
    nccl.groupStart()
    for one, array in zip(comms, arrays, strict=True):
        one.allReduce(array.data.ptr, array.data.ptr, COUNT, F32, nccl.NCCL_SUM, stream.ptr)
    nccl.groupEnd()
    for array in arrays:
        expect(array, 6)


def finish():
    comm.destroy()


run(queries, collectives, ring, split, one_thread, finish)
