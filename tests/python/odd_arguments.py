"""More of checks.py's programs: arguments that must give the right value or an error."""

import weakref

import pytest
import torch
import torch.distributed as dist
from checks import check, everyone, same, set_event, wait_for_event
from programs import SIZE, values
from torch._subclasses import FakeTensorMode

import tutti

premul_sum = dist._make_nccl_premul_sum


@check
def factors_that_do_not_fit(device):
    for dtype, factor in [
        (torch.int64, 0.5),
        (torch.int64, 2.5),
        (torch.int8, 200.0),
        (torch.uint8, -1.0),
        (torch.float16, 1e-8),
        (torch.float16, 1e-7),
        (torch.float16, 1e5),
    ]:
        for given in (factor, torch.tensor([factor], device=device)):
            tensor = torch.ones(SIZE, dtype=dtype, device=device)
            with pytest.raises(tutti.ArgumentError, match=f"does not fit {dtype}"):
                dist.all_reduce(tensor, premul_sum(given))
            with pytest.raises(tutti.ArgumentError, match=f"does not fit {dtype}"):
                dist.reduce_scatter_tensor(tensor[:1].clone(), tensor, premul_sum(given))
            assert (tensor == 1).all()


@check
def factors_that_fit(device):
    for dtype, factor, parts, wanted in [
        (torch.int64, -2.0, [1, 2, 3], -12),
        (torch.bfloat16, 1 / 3, [3, 3, 3], 3),
        (torch.float16, 2.0**-20, [1024, 1024, 2048], 2.0**-8),
        (torch.float16, 2.0, [60000, -60000, 1], 2),
        (torch.float16, 0.0, [1, 2, 3], 0),
    ]:
        for given in (factor, torch.tensor([factor], device=device)):
            tensor = torch.tensor(parts[dist.get_rank()], dtype=dtype, device=device)
            dist.all_reduce(tensor, premul_sum(given), async_op=True).wait()
            assert tensor.item() == wanted


@check
def a_tensor_listed_twice(device):
    rank, total = dist.get_rank(), everyone(device, 6, 2).sum(0)
    for entries in [
        lambda x: [x, x],
        lambda x: [x, x.new_ones(1), x.view(-1)],
        lambda x: [x.t(), x.t()],
        lambda x: [x[:, 0], x[:, 1], x[:, 0]],
    ]:
        tensor = values(device, 6, 2)
        dist.all_reduce_coalesced(entries(tensor))
        same(tensor, total)
    tensor = values(device, 6, 2)
    with dist._coalescing_manager():
        for _ in range(2):
            dist.reduce_scatter_tensor(tensor.chunk(SIZE)[rank], tensor)
    same(tensor.chunk(SIZE)[rank], total.chunk(SIZE)[rank])


@check
def tensors_of_a_list_that_overlap(device):
    x = values(device, 6, 2)
    for entries in [[x[:4], x[2:]], [x, x[:, 1]], [x[::2], x[::3]]]:
        with pytest.raises(tutti.ArgumentError, match="entries 0 and 1 overlap"):
            dist.all_reduce_coalesced(entries)
    with pytest.raises(tutti.ArgumentError, match="overlap"), dist._coalescing_manager():
        dist.all_gather_into_tensor(x, x.new_ones(2, 2))
        dist.all_gather_into_tensor(x, x.new_ones(2, 2))
    same(x, values(device, 6, 2))


@check
def tensors_without_storage(device):
    freed = values(device, 4, 4)
    parts = [freed[1:], freed[:, 1]]
    freed.untyped_storage().resize_(0)
    peer = (dist.get_rank() + 1) % SIZE
    for call in (dist.all_reduce, lambda x: dist.isend(x, peer), lambda x: dist.irecv(x, peer)):
        for part in parts:
            with pytest.raises(tutti.ArgumentError, match="storage was resized to 0"):
                call(part)
    # Newer releases hand a subclass to its own dispatch first.
    backend = dist.group.WORLD._get_backend(torch.device(device))
    with pytest.raises(tutti.ArgumentError, match="FakeTensor without storage"):
        backend.allreduce([FakeTensorMode().from_tensor(torch.ones(4))])


@check
def storage_that_changes_during_work(device):
    """A GPU collective is enqueued at once, and PyTorch's allocator then protects its memory."""
    rank, length = dist.get_rank(), 1 << 18
    tensors = [torch.ones(length, device=where) for where in ("cpu", "cpu", device, device)]
    aliases = [tensor.detach() for tensor in tensors]
    if rank != 0:
        wait_for_event("changed")
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors[:2]]
    works += [dist.isend(tensors[2].add_(rank), (rank + 1) % SIZE)]
    works += [dist.irecv(tensors[3], (rank - 1) % SIZE)]
    if rank == 0:
        for tensor in tensors:
            with pytest.raises(RuntimeError, match="not resizable"):
                tensor.untyped_storage().resize_(0)
            tensor.data = torch.full_like(tensor, 7)
        set_event("changed")
    for work in works:
        work.wait()
    for alias, wanted in zip(aliases, [SIZE, SIZE, 1 + rank, 1 + (rank - 1) % SIZE], strict=True):
        assert (alias == wanted).all()
        alias.untyped_storage().resize_(0)
    assert rank != 0 or all((tensor == 7).all() for tensor in tensors)


@check
def finished_work_keeps_no_storage(device):
    tensor = torch.ones(4)
    storage = weakref.ref(tensor.untyped_storage())
    dist.all_reduce(tensor, async_op=True).wait()
    dist.barrier(async_op=True).wait()
    tensor.set_()
    assert storage() is None


@check
def integer_average(device):
    for dtype, value in [(torch.uint8, 200), (torch.int32, 1798711200)]:
        tensor = torch.full((SIZE,), value, dtype=dtype, device=device)
        share = tensor[:1].clone()
        dist.reduce_scatter_tensor(share, tensor, dist.ReduceOp.AVG)
        dist.all_reduce(tensor, dist.ReduceOp.AVG)
        assert tensor.tolist() == [value] * SIZE and share.item() == value
    with pytest.raises(tutti.ArgumentError, match="bool has only"):
        dist.all_reduce(tensor.bool(), dist.ReduceOp.AVG)


@check
def results_reach_lazy_views(device):
    rank, parts = dist.get_rank(), everyone(device, 2, dtype=torch.complex64)
    for asynchronous in (False, True):
        tensor = parts[rank].clone()
        work = dist.all_reduce(tensor.conj().imag, async_op=asynchronous)
        assert not work or work.wait()
        same(tensor.imag, parts.sum(0).imag)
    tensor = parts[rank].clone()
    dist.group.WORLD.broadcast([tensor.conj() if rank else tensor], dist.BroadcastOptions()).wait()
    same(tensor, parts[0].conj().resolve_conj() if rank else parts[0])
    tensor = parts[rank].clone()
    for work in [
        dist.irecv(tensor.conj().imag[:1], (rank + 1) % SIZE),
        dist.isend(parts[rank].real[:1], (rank - 1) % SIZE),
    ]:
        work.wait()
    same(tensor.imag[0], -parts[(rank + 1) % SIZE].real[0])
    # Another backend still gets the view's values.
    gathered = torch.zeros(SIZE)
    negated = parts[rank].cpu().conj().imag[:1]
    dist.all_gather_into_tensor(gathered, negated, dist.new_group(backend="gloo"))
    same(gathered, -parts[:, 0].imag.cpu())
