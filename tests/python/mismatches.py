"""More of checks.py's programs: ranks whose calls differ."""

import contextlib

import pytest
import torch
import torch.distributed as dist
from checks import check, same
from programs import SIZE

import tutti

premul_sum = dist._make_nccl_premul_sum


@check
def a_message_of_another_type(device):
    ones = torch.ones(2, 3, device=device)
    if dist.get_rank() == 0:
        assert all(work.wait() for work in [dist.isend(ones, 1, tag=tag) for tag in range(3)])
    elif dist.get_rank() == 1:
        for tag in (1, 0):
            with pytest.raises(tutti.MismatchError, match=r"of float32, but rank 1 .* int32"):
                dist.recv(ones.int(), 0, tag=tag)
        raw = ones.new_zeros(24, dtype=torch.uint8)
        dist.recv(raw, 0, tag=2)
        same(raw.view(torch.float32), ones.flatten())


@check
def a_message_from_other_memory(device):
    if device == "cpu":
        return
    rank, group = dist.get_rank(), dist.new_group()
    for tag, places in enumerate([("cpu", device), (device, "cpu")]):
        tensor = torch.ones(100, dtype=torch.uint8, device=places[rank % 2])
        if rank == 0:
            dist.isend(tensor, 1, group, tag)
        elif rank == 1:
            with pytest.raises(tutti.MismatchError, match="but the receive's is on"):
                dist.recv(tensor, 0, group, tag)
    dist.barrier()
    group.abort()


def left_out_calls(device):
    """Each leaves out one collective, at another stage of the backend."""
    tensor = torch.ones(SIZE, device=device)
    freed = tensor.clone()
    freed.untyped_storage().resize_(0)
    return [
        lambda group: dist.all_reduce(tensor[:0], group=group),
        lambda group: dist.all_gather([tensor], tensor, group),
        lambda group: dist.all_reduce(freed, group=group),
        lambda group: dist.all_reduce(tensor.long(), premul_sum(0.5), group),
        lambda group: dist.all_reduce(tensor.long(), premul_sum(0.5), group, True).wait(),
        lambda group: dist.all_reduce(tensor, dist.ReduceOp.BOR, group),
        lambda group: dist.broadcast(tensor, group=group, group_src=7),
        lambda group: dist.all_reduce_coalesced([tensor, tensor[1:]], group=group),
        lambda group: group._get_backend(torch.device(device)).allreduce_coalesced([]),
    ]


@check
def a_call_that_one_rank_leaves_out(device):
    for call in left_out_calls(device):
        group = dist.new_group()
        dist.all_reduce(torch.ones(SIZE, device=device), group=group)
        dist.barrier(group)
        with pytest.raises(tutti.MismatchError, match="rank 1 called"):
            if dist.get_rank() == 1:
                with contextlib.suppress(tutti.ArgumentError):
                    call(group)
            dist.all_reduce(torch.ones(SIZE, device=device), group=group)
            dist.barrier(group)
        dist.barrier()
        dist.destroy_process_group(group)


@check
def calls_that_all_ranks_leave_out(device):
    """Each rank in another way, and behind work that has not begun."""
    calls, rank = left_out_calls(device), dist.get_rank()
    works = [dist.all_reduce(torch.ones(1, device=device), async_op=True)]
    for step in range(len(calls) - 1):
        works.append(dist.all_reduce(torch.ones(1, device=device), async_op=True))
        with contextlib.suppress(tutti.ArgumentError):
            calls[(step + rank) % (len(calls) - 1)](dist.group.WORLD)
    calls[-1](dist.group.WORLD)
    works.append(dist.all_reduce(torch.ones(1, device=device), async_op=True))
    assert all(work.wait() and work.result()[0] == SIZE for work in works)
    dist.barrier()


@check
def lists_of_different_lengths(device):
    def reduce(group, tensors):
        dist.all_reduce_coalesced(tensors, group=group)

    def gather(group, tensors):
        with dist._coalescing_manager(group):
            for tensor in tensors:
                dist.all_gather_into_tensor(tensor.new_empty(SIZE), tensor, group)

    for call in (reduce, gather):
        group = dist.new_group()
        with pytest.raises(tutti.MismatchError):
            for length in (1, 2) if dist.get_rank() == 1 else (2, 1):
                call(group, [torch.ones(1, device=device) for _ in range(length)])
            dist.barrier(group)
        dist.barrier()
        dist.destroy_process_group(group)


@check
def types_are_compared_but_not_shapes(device):
    rank = dist.get_rank()
    tensor = torch.ones((2, 3) if rank else (3, 2), device=device)
    dist.all_reduce(tensor)
    dist.all_reduce_coalesced([tensor])
    dist.reduce(tensor.clone(), 0)
    dist.broadcast(tensor.view(torch.uint8) if rank == 2 else tensor, 0)
    assert (tensor == SIZE * SIZE).all()
    with pytest.raises(tutti.MismatchError, match=r"(?s)(?=.*float32)(?=.*int32)"):
        dist.broadcast(tensor.int() if rank == 1 else tensor, 0)
        dist.barrier()
