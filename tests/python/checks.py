"""Programs for three ranks that go beyond Gloo, and so check their results themselves."""

import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from programs import LONG, SIZE, network, several, sparse, values
from torch._C._distributed_c10d import WorkResult
from torch.distributed import ReduceOp

import tutti

CHECKS = []
BRIEF = timedelta(seconds=0.3)
TIMEOUT = timedelta(seconds=float(os.environ.get("TESTS_TIMEOUT", "60")))


def check(function):
    CHECKS.append(function)
    return function


def same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def set_event(event):
    dist.group.WORLD.get_group_store().set(event, "")


def wait_for_event(event):
    dist.group.WORLD.get_group_store().wait([event], TIMEOUT)


def everyone(device, *shape, **how):
    return torch.stack([values(device, *shape, rank=rank, **how) for rank in range(SIZE)])


def needs_newer_pytorch():
    if torch.__version__ < (2, 16):
        pytest.skip("before 2.16, PyTorch offers this to its own backends only")


@check
def average_and_premultiplied_sum(device):
    total = everyone(device, 6).sum(0)
    scalar = torch.tensor([0.5], device=device)
    for op, wanted in [
        (ReduceOp.AVG, 2 * total),
        (dist._make_nccl_premul_sum(0.5), 3 * total),
        (dist._make_nccl_premul_sum(scalar), 3 * total),
    ]:
        tensor, share = 6 * values(device, 6), values(device, 2)
        dist.reduce_scatter_tensor(share, tensor, op)
        dist.all_reduce(tensor, op)
        same(tensor, wanted)
        same(share, wanted.chunk(SIZE)[dist.get_rank()])


@check
def lists_of_unequal_tensors(device):
    rank, sizes = dist.get_rank(), [2, 0, 4]
    pieces = everyone(device, 6).split(sizes, dim=1)
    mine = list(values(device, 6).split(sizes))
    share, received, gathered = (
        values(device, sizes[rank]),
        several(device, sizes[rank]),
        [torch.empty_like(piece) for piece in mine],
    )
    dist.reduce_scatter(share, mine)
    dist.all_to_all(received, mine)
    dist.all_gather(gathered, mine[rank])
    same(share, pieces[rank].sum(0))
    same(received, list(pieces[rank]))
    same(gathered, [pieces[other][other] for other in range(SIZE)])


@check
def tensors_with_gaps_or_lazy_signs(device):
    rank, parts = dist.get_rank(), everyone(device, 6, 2)
    for asynchronous in (False, True):
        with torch.inference_mode():
            tensor = parts[rank].clone()
            work = dist.all_reduce(tensor[:, 0], async_op=asynchronous)
        assert not work or work.wait()
        same(tensor, torch.stack([parts[:, :, 0].sum(0), parts[rank, :, 1]], 1))
    tensor = parts[rank].clone()
    dist.all_to_all_single(tensor[:, 0], parts[rank, :, 1])
    same(tensor[:, 0], parts[:, 2 * rank : 2 * rank + 2, 1].flatten())
    dist.reduce_scatter_tensor(tensor[:2, 0], parts[rank, :, 1])
    same(tensor[:2, 0], parts[:, 2 * rank : 2 * rank + 2, 1].sum(0))
    for work in [
        dist.irecv(tensor[:, 1], (rank + 1) % SIZE),
        dist.isend(parts[rank, :, 0], (rank - 1) % SIZE),
    ]:
        work.wait()
    same(tensor[:, 1], parts[(rank + 1) % SIZE, :, 0])
    negated = values(device, 1, dtype=torch.complex64).conj().imag
    gathered = values(device, SIZE)
    dist.all_gather_into_tensor(gathered, negated)
    same(gathered, -everyone(device, 1, dtype=torch.complex64).imag.flatten())


def strided(tensor):
    return torch.stack([tensor, tensor], 1)[:, 0]


def unaligned(tensor):
    if tensor.is_cuda:
        return tensor.clone()
    memory = bytearray(tensor.nbytes + 1)
    return torch.frombuffer(memory, dtype=tensor.dtype, offset=1).copy_(tensor)


@check
def lists_that_only_some_ranks_stage(device):
    rank, parts = dist.get_rank(), everyone(device, SIZE, LONG)

    def mine():
        return list(map([torch.clone, strided, unaligned][rank], parts[rank]))

    gathered, received, (share, *_) = mine(), mine(), mine()
    dist.all_gather(gathered, mine()[0])
    dist.all_to_all(received, mine())
    dist.reduce_scatter(share, mine(), dist._make_nccl_premul_sum(2.0))
    same([gathered, received], [list(parts[:, 0]), list(parts[:, rank])])
    same(share, 2 * parts[:, rank].sum(0))
    for root in range(SIZE):
        dist.gather(mine()[1], gathered if rank == root else None, root)
        dist.scatter(share, mine() if rank == root else None, root)
        same(share, parts[root, rank])
    same(gathered, list(parts[:, 1]))


@check
def any_overlap_of_an_output_and_an_input(device):
    """Where Gloo's own result depends on timing."""
    rank, parts = dist.get_rank(), everyone(device, SIZE, LONG, dtype=torch.complex64)
    whole = parts[rank].clone()
    dist.all_gather_into_tensor(whole.view(-1), whole[1], async_op=True).wait()
    same(whole, parts[:, 1])
    memory = torch.cat([parts[rank], parts[rank, :1]])
    dist.all_to_all_single(memory[1:], memory[:-1])
    same(memory[1:], parts[:, rank])
    for call, wanted in [
        (lambda mine: dist.all_to_all(mine, mine), parts[:, rank]),
        (lambda mine: dist.all_gather(mine, mine[2]), parts[:, 2]),
        (lambda mine: dist.reduce_scatter(mine[0], mine), parts[:, rank].sum(0, keepdim=True)),
    ]:
        whole = parts[rank].clone()
        call(list(whole))
        same(whole[: len(wanted)], wanted)


@check
def gather_into_a_tensor(device):
    needs_newer_pytorch()
    whole = values(device, SIZE, 2)
    dist.gather_single(whole[0], whole if dist.get_rank() == 1 else None, 1)
    if dist.get_rank() == 1:
        same(whole, everyone(device, SIZE, 2)[:, 0])


@check
def sparse_results_have_the_bits_of_dense_ones(device):
    torch.manual_seed(dist.get_rank())
    for dtype in (torch.float32, torch.bfloat16):
        for op in (ReduceOp.SUM, ReduceOp.AVG, ReduceOp.MAX):
            dense = (torch.randn(40, 5) * (torch.rand(40, 1) < 0.6)).to(device, dtype)
            with torch.inference_mode():
                tensor = dense.to_sparse(1)
            dist.all_reduce(tensor, op, async_op=True).wait()
            dist.all_reduce(dense, op)
            same(tensor.to_dense(), dense)
    with pytest.raises(tutti.MismatchError, match=r"\(9, 3\).* rank 2 has \(8, 3\)"):
        dist.all_reduce(sparse(device, 8 if dist.get_rank() == 2 else 9, 3, entries=2))


@check
def async_work_needs_no_wait(device):
    tensor = torch.ones(1)
    work = dist.all_reduce(tensor, async_op=True)
    if dist.get_rank() == 0:
        wait_for_event("reduced")
    assert work.wait() and tensor == SIZE
    set_event("reduced")
    assert work.get_future_result().wait() == int(WorkResult.SUCCESS)


@check
def a_blocking_call_of_the_group_has_results(device):
    options = dist.AllreduceOptions()
    options.asyncOp = False
    work = dist.group.WORLD.allreduce([torch.ones(1, device=device)], options)
    assert work.get_future().wait()[0] == SIZE


@check
def streams(device):
    if device == "cpu":
        pytest.skip("the host has none")
    for asynchronous in (False, True):
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = torch.zeros(1 << 20, device=device)
            torch.cuda._sleep(30_000_000 * dist.get_rank())
            work = dist.all_reduce(tensor.add_(1), async_op=asynchronous)
            if not work:
                assert (tensor == SIZE).all()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert (work.get_future().wait()[0] == SIZE).all()
    assert work.wait(timedelta(seconds=30)) and work.is_completed()


@check
def bad_arguments_do_no_harm(device):
    tensor = values(device, 4)
    for message, call in [
        ("must have", lambda: dist.all_gather_into_tensor(values(device, 11), tensor)),
        ("do not divide", lambda: dist.all_to_all_single(tensor.clone(), tensor)),
        ("2 tensors, for 3 ranks", lambda: dist.all_gather(several(device, 4)[:2], tensor)),
        ("float32 has only", lambda: dist.all_reduce(tensor, ReduceOp.BOR)),
        ("root is 7", lambda: dist.broadcast(tensor, 7)),
        ("not another of the 3", lambda: dist.isend(tensor, 7)),
    ]:
        with pytest.raises(tutti.ArgumentError, match=message):
            call()
    dist.all_reduce(tensor)
    same(tensor, everyone(device, 4).sum(0))


@check
def a_message_of_the_wrong_size(device):
    if dist.get_rank() == 0:
        dist.send(values(device, 1000), 1)
        dist.send(values(device, 2), 1)
    elif dist.get_rank() == 1:
        with pytest.raises(tutti.MismatchError, match=r"4000 bytes.* 3996"):
            dist.recv(values(device, 999), 0)
        tensor = values(device, 2)
        dist.recv(tensor, 0)
        same(tensor, values(device, 2, rank=0))


@check
def a_mismatch_reaches_waits_and_futures(device):
    work = dist.all_reduce(torch.ones(5 if dist.get_rank() == 2 else 4), async_op=True)
    with pytest.raises(RuntimeError, match="count=5"):
        work.get_future().wait()
    with pytest.raises(tutti.MismatchError) as caught:
        work.wait()
    assert 2 in caught.value.ranks and work.is_completed()
    assert work.get_future_result().wait() == int(WorkResult.COMM_ERROR)


@check
def a_failure_reaches_ddp(device):
    model = torch.nn.parallel.DistributedDataParallel(network("cpu"))
    loss = model(values("cpu", 4, 8, dtype=torch.float64)).sum()
    store = dist.group.WORLD.get_group_store()
    store.set(f"ready{dist.get_rank()}", "")
    store.wait([f"ready{rank}" for rank in range(SIZE)])
    if dist.get_rank() == 1:
        dist.group.WORLD.abort()
    else:
        with pytest.raises(RuntimeError, match="rank 1 aborted"):
            loss.backward()


@check
def timeouts(device):
    rank = dist.get_rank()
    group = dist.new_group(timeout=timedelta(seconds=3))
    work = None
    if rank == 0:
        work = dist.all_reduce(torch.ones(1), async_op=True)
        with pytest.raises(tutti.TimedOutError):
            work.wait(BRIEF)
        with pytest.raises(tutti.TimedOutError, match="for rank 2"):
            dist.irecv(torch.ones(1), 2, group).wait(BRIEF)
        with pytest.raises(tutti.TimedOutError) as caught:
            dist.all_reduce(torch.ones(1), group=group)
        assert set(caught.value.ranks) <= {1, 2} and caught.value.ranks
        for other in (1, 2):
            dist.send(torch.ones(1), other)
    else:
        dist.recv(torch.ones(1), 0)
        work = dist.all_reduce(torch.ones(1), async_op=True)
    assert work.wait() and work.result()[0] == SIZE


@check
def a_monitored_barrier(device):
    world = dist.group.WORLD
    barrier = dist.monitored_barrier if torch.__version__ >= (2, 16) else world.monitored_barrier
    barrier()
    store = world.get_group_store()
    if dist.get_rank() == 0:
        with pytest.raises(tutti.TimedOutError) as caught:
            barrier(timeout=BRIEF)
        assert caught.value.ranks == (1, 2)
        store.set("done", "")
    store.wait(["done"])
    with pytest.raises(tutti.TimedOutError, match="alive, but late"):
        dist.barrier()


@check
def a_new_timeout_on_one_rank(device):
    world = dist.group.WORLD
    backend = world._get_backend(torch.device(device))
    if dist.get_rank() == 0:
        world.set_timeout(BRIEF)
        assert backend.options._timeout == BRIEF and backend.get_error().name == "SUCCESS"
        with pytest.raises(tutti.TimedOutError, match=r"waited \d\."):
            dist.barrier()
        assert backend.get_error().name == "TIMEOUT"
        set_event("done")
    wait_for_event("done")


@check
def a_calls_own_timeout(device):
    """Longer than the group's, which holds again afterwards; and zero."""
    rank, options, tensor = dist.get_rank(), dist.AllreduceOptions(), torch.ones(1)
    short, other = dist.new_group(), dist.new_group()
    short.set_timeout(BRIEF)
    options.timeout = timedelta(seconds=60)
    for options.asyncOp in (False, True):
        time.sleep(3 * BRIEF.total_seconds() * (rank == 1))
        short.allreduce([tensor], options).wait()
    assert tensor == SIZE**2
    if rank == 0:
        with pytest.raises(tutti.TimedOutError, match=r"waited \d\."):
            dist.barrier(short)
        options.timeout = timedelta(0)
        work = other.allreduce([tensor], options)
        assert work.get_future_result().wait() == int(WorkResult.TIMEOUT)
        with pytest.raises(tutti.TimedOutError, match=r"waited \d\."):
            work.wait()
        set_event("done")
    wait_for_event("done")


@check
def groups_of_a_world_that_is_bound_to_a_gpu(device):
    """Older releases split only such a world. Binding it does not touch the GPU."""
    world, rank = dist.group.WORLD, dist.get_rank()
    world.bound_device_id = torch.device("cuda", 0)
    part = dist.split_group(split_ranks=[[0, 2], [1]])
    merged = part.merge_remote_group(dist.PrefixStore("merged", world.get_group_store()), SIZE)
    pair = dist.new_group([0, 1])
    for group, size in [(part, 1 if rank == 1 else 2), (merged, SIZE), (pair, 2)][: 3 - rank // 2]:
        tensor = torch.ones(1, device=device)
        group.allreduce([tensor]).wait()
        assert tensor == size == group.size()
    merged.shutdown()
    with pytest.raises(tutti.ArgumentError, match=r"given \[0, 7\]"):
        world.split_group([0, 7])


@check
def beside_another_backend(device):
    needs_newer_pytorch()
    group = dist.new_group(backend="cpu:tutti,cuda:gloo")
    tensor = torch.ones(1)
    dist.all_reduce(tensor, group=group)
    assert tensor == SIZE and group._get_backend(torch.device("cpu")).name() == "tutti"
