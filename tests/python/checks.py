"""Programs for three ranks that go beyond Gloo, and so check their results themselves."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from programs import SIZE, network, several, values
from torch.distributed import ReduceOp

import tutti

CHECKS = []
BRIEF = timedelta(seconds=0.3)


def check(function):
    CHECKS.append(function)
    return function


def same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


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
    needs_newer_pytorch()
    dist.monitored_barrier()
    store = dist.group.WORLD.get_group_store()
    if dist.get_rank() == 0:
        with pytest.raises(tutti.TimedOutError) as caught:
            dist.monitored_barrier(timeout=BRIEF)
        assert caught.value.ranks == (1, 2)
        store.set("done", "")
    store.wait(["done"])
    with pytest.raises(tutti.AbortedError, match="rank 0"):
        dist.barrier()


@check
def a_new_timeout(device):
    needs_newer_pytorch()
    dist.set_timeout(timedelta(seconds=3))
    start = time.monotonic()
    if dist.get_rank() == 0:
        with pytest.raises(tutti.TimedOutError):
            dist.barrier()
        assert time.monotonic() - start < 20
        dist.group.WORLD.get_group_store().set("done", "")
    dist.group.WORLD.get_group_store().wait(["done"])


@check
def beside_another_backend(device):
    needs_newer_pytorch()
    group = dist.new_group(backend="cpu:tutti,cuda:gloo")
    tensor = torch.ones(1)
    dist.all_reduce(tensor, group=group)
    assert tensor == SIZE and group._get_backend(torch.device("cpu")).name() == "tutti"
