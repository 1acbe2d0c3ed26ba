"""PyTorch's nccl backend. With the argument `lazy`, communicators are made at their first use."""

import ctypes
import os
import sys
import time

import torch
import torch.distributed as dist
import transformer
from scenarios import GPU, NEXT, PREVIOUS, RANK, RANKS, TRIANGLE, check_is_tuttis, expect_equal, run
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch_training import DEVICE, compare, ddp, fsdp2, summed, train

LAZY = sys.argv[1:] == ["lazy"]


def full(value, count=1000, dtype=torch.float32):
    return torch.full((count,), value, dtype=dtype, device=DEVICE)


def expect(found, expected):
    expected = torch.as_tensor(expected).cpu().float()
    expect_equal(found.cpu().float().numpy(), expected.numpy())


def backend():
    return dist.group.WORLD._get_backend(DEVICE)


def start():
    torch.set_num_threads(1)
    torch.cuda.set_device(GPU)
    dist.init_process_group("nccl", device_id=None if LAZY else DEVICE)
    expect(summed(full(RANK + 1)), TRIANGLE)
    check_is_tuttis(backend()._comm_ptr())
    expandable = "expandable_segments:True" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    assert {segment["is_expandable"] for segment in torch.cuda.memory_snapshot()} == {expandable}
    return f"PyTorch {torch.__version__}, expandable segments: {expandable}"


def reductions():
    for dtype in (torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.float64):
        expect(summed(full(RANK + 1, dtype=dtype)), TRIANGLE)
    expect(summed(full(RANK == 1, dtype=torch.bool)), True)
    expect(summed(full(RANK + 1, 20_000_003)), TRIANGLE)
    expect(summed(full(RANK + 1), ReduceOp.AVG), TRIANGLE / RANKS)
    expect(summed(full(RANK + 1), ReduceOp.MAX), RANKS)
    expect(summed(full(2), ReduceOp.PRODUCT), 2**RANKS)
    expect(summed(full(1), dist._make_nccl_premul_sum(RANK + 1.0)), TRIANGLE)
    expect(summed(full(1), dist._make_nccl_premul_sum(full(RANK + 1, 1))), TRIANGLE)
    tensor = full(RANK + 1)
    dist.reduce(tensor, 1)
    expect(tensor, TRIANGLE if RANK == 1 else RANK + 1)
    uneven = full(0, RANK + 1)
    dist.reduce_scatter(uneven, [full(RANK + 1, rank + 1) for rank in range(RANKS)])
    expect(uneven, TRIANGLE)


def copies():
    tensor = full(RANK)
    dist.broadcast(tensor, 1)
    expect(tensor, 1)
    parts = [full(-1, rank + 1) for rank in range(RANKS)]
    dist.all_gather(parts, full(RANK, RANK + 1))
    expect(torch.cat(parts), torch.cat([full(rank, rank + 1) for rank in range(RANKS)]))
    parts = [full(-1) for _ in range(RANKS)] if RANK == 0 else None
    dist.gather(full(RANK + 5), parts)
    dist.scatter(tensor, parts)
    expect(tensor, RANK + 5)
    dist.barrier()


def uneven_all_to_all():
    def count(source, target):
        return (3 * source + target) % 4 * 50_001

    sent = [full(10 * RANK + rank, count(RANK, rank)) for rank in range(RANKS)]
    due = [full(10 * rank + RANK, count(rank, RANK)) for rank in range(RANKS)]
    received = full(-1, sum(map(len, due)))
    dist.all_to_all_single(received, torch.cat(sent), list(map(len, due)), list(map(len, sent)))
    expect(received, torch.cat(due))
    received = full(-1, RANKS)
    dist.all_to_all_single(received, full(RANK, RANKS))
    expect(received, torch.arange(RANKS).float())


def batch_isend_irecv():
    for count in (1, 9_000_001):
        received = full(-1, count)
        transfers = [
            dist.P2POp(dist.isend, full(RANK, count), NEXT),
            dist.P2POp(dist.irecv, received, PREVIOUS),
        ]
        for work in dist.batch_isend_irecv(transfers):
            work.wait()
        expect(received, PREVIOUS)


def pipeline():
    tensor = full(0)
    if RANK > 0:
        dist.recv(tensor, PREVIOUS)
    expect(tensor, RANK)
    if NEXT > 0:
        dist.send(tensor + 1, NEXT)


def objects():
    everyones = [None] * RANKS
    dist.all_gather_object(everyones, {"name": "x" * RANK})
    assert everyones == [{"name": "x" * rank} for rank in range(RANKS)]
    messages = [f"from {RANK}"]
    dist.broadcast_object_list(messages, 1)
    assert messages == ["from 1"]
    dist.scatter_object_list(messages, everyones if RANK == 0 else None)
    assert messages == [everyones[RANK]]


def new_group():
    halves = [list(range(first, RANKS, 2)) for first in (0, 1)]
    mine = [dist.new_group(ranks) for ranks in halves][RANK % 2]
    expect(summed(full(RANK), group=mine), sum(halves[RANK % 2]))
    dist.destroy_process_group(mine)
    options = dist.ProcessGroupNCCL.Options()
    options.config.blocking = 0
    options.config.max_ctas = 2
    expect(summed(full(RANK + 1, 1 << 20), group=dist.new_group(pg_options=options)), TRIANGLE)


def tensor_parallel():
    mesh = init_device_mesh(DEVICE.type, (RANKS,))
    model = transformer.make_model(DEVICE, torch.float32)
    plan = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
    plan |= {name: RowwiseParallel() for name in ("merge", "down")}
    for block in transformer.blocks(model):
        parallelize_module(block, mesh, plan)
    trainer = transformer.Trainer(model)
    trainer.optimizer.param_groups[0]["foreach"] = False  # it cannot mix tensors and DTensors
    return compare(train(trainer), torch.float32)


def cuda_graph():
    source, gathered, received = full(0), full(-1, 1000 * RANKS), full(-1)

    def work():
        total = summed(source * (RANK + 1))
        dist.all_gather_into_tensor(gathered, total)
        transfers = [
            dist.P2POp(dist.isend, total + RANK, NEXT),
            dist.P2POp(dist.irecv, received, PREVIOUS),
        ]
        for transfer in dist.batch_isend_irecv(transfers):
            transfer.wait()

    work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    for value in range(1, 5):
        source.fill_(value)
        graph.replay()
        expect(summed(full(value)), value * RANKS)
        expect(gathered, value * TRIANGLE)
        expect(received, value * TRIANGLE + PREVIOUS)


def sleep_mode():
    """As in vLLM: a graph is replayed after its communicator has been suspended and resumed."""
    nccl = ctypes.CDLL("libnccl.so.2")
    comm = ctypes.c_void_p(backend()._comm_ptr())
    source = full(RANK + 1, 1 << 23)
    summed(source.clone())
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = summed(source.clone())
    releasable = ctypes.c_uint64()
    assert nccl.ncclCommMemStats(comm, 0, ctypes.byref(releasable)) == 0
    assert releasable.value >= 16 << 20
    for value in range(1, 4):
        dist.barrier()
        before = torch.cuda.mem_get_info()[0]
        dist.barrier()
        start = time.monotonic()
        assert nccl.ncclCommSuspend(comm, 1) == 0
        asleep = time.monotonic()
        freed = torch.cuda.mem_get_info()[0] - before
        time.sleep(0.2)  # for a figure that no other rank's resume has changed
        waking = time.monotonic()
        assert nccl.ncclCommResume(comm) == 0
        awake = time.monotonic()
        source.fill_(value)
        graph.replay()
        expect(total, value * RANKS)
    return (
        f"released {releasable.value >> 20} MiB, freed {freed >> 20} MiB in "
        f"{1000 * (asleep - start):.0f} ms, resumed in {1000 * (awake - waking):.0f} ms"
    )


def registered_pool():
    if not backend().supports_tensor_alloc(DEVICE):
        return "left out, as PyTorch offers NCCL's allocator only on GPUs with multicast"
    pool = torch.cuda.MemPool(backend().mem_allocator)
    with torch.cuda.use_mem_pool(pool):
        tensor = full(RANK + 1, 1 << 22)
    backend().register_mem_pool(pool)
    expect(summed(tensor), TRIANGLE)
    backend().deregister_mem_pool(pool)
    return None


def finish():
    dist.destroy_process_group()


calls = [reductions, copies, uneven_all_to_all, batch_isend_irecv, pipeline, objects, new_group]
training = [ddp, fsdp2, tensor_parallel]
# PyTorch's pools do not go with expandable segments.
pools = [] if "PYTORCH_CUDA_ALLOC_CONF" in os.environ else [registered_pool]
run(
    start, *(training + calls if LAZY else calls + training), cuda_graph, sleep_mode, *pools, finish
)
