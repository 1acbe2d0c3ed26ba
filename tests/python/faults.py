"""More of checks.py's programs: what must end in the right value or an error, never a wrong one."""

import contextlib
import functools
import signal
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from checks import BRIEF, check, everyone, same, set_event, wait_for_event
from programs import SIZE, values
from ranks import in_a_forked_child
from torch._subclasses import FakeTensorMode

import tutti

premul_sum = dist._make_nccl_premul_sum


def short_timeout_group():
    """A group whose sends and receives time out soon, but whose start may take long."""
    group = dist.new_group()
    group.set_timeout(BRIEF)
    return group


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
def a_message_after_the_groups_timeout(device):
    """Rank 0 sends to rank 1. Whichever is not late times out, and then both must fail."""
    rank = dist.get_rank()
    for late, source in [(0, 0), (0, None), (1, 0)]:
        group = short_timeout_group()
        tensor = torch.full((1 << 21,), rank, device=device)
        start = functools.partial(dist.irecv if rank else dist.isend, tensor, group=group)
        if rank == late:
            wait_for_event(f"failed {group.group_name}")
        for _ in range(2 if rank < 2 else 0):
            with pytest.raises(tutti.TimedOutError, match=r"message 1: i(send|recv).* has waited"):
                start(source if rank else 1).wait()
        if rank == 1 - late:
            set_event(f"failed {group.group_name}")
        dist.barrier()
        assert (tensor == rank).all()


@check
def a_wait_with_its_own_timeout_can_be_repeated_but_not_its_call(device):
    rank, tensors = dist.get_rank(), [torch.full((1 << 16,), n, device=device) for n in range(4)]
    if rank == 0:
        works = [dist.irecv(tensors[0]), dist.isend(tensors[1], 2)]
        for work in works:
            with pytest.raises(tutti.TimedOutError):
                work.wait(BRIEF)
        for retry in (lambda: dist.recv(tensors[2], 1), lambda: dist.send(tensors[1], 2)):
            with pytest.raises(tutti.ArgumentError, match="wait for its work again"):
                retry()
        set_event("timed out")
        assert all(work.wait() for work in works)
        dist.recv(tensors[1], 1)
        dist.send(tensors[2], 2)
        assert (tensors[0] == 2).all() and (tensors[1] == 3).all()
        return
    wait_for_event("timed out")
    for number in (1, 2):
        if rank == 1:
            dist.send(tensors[number + 1], 0)
        else:
            dist.recv(tensors[0], 0)
            assert (tensors[0] == number).all()


@check
def a_collective_after_its_own_timeout(device):
    tensor, options = torch.ones(4), dist.AllreduceOptions()
    options.timeout = BRIEF
    if dist.get_rank() == 0:
        with pytest.raises(tutti.TimedOutError):
            dist.group.WORLD.allreduce([tensor], options).wait()
        set_event("timed out")
    wait_for_event("timed out")
    with pytest.raises(tutti.TimedOutError, match="alive, but late"):
        dist.all_reduce(torch.ones(4))
    assert (tensor == 1).all()


@check
def a_collective_is_not_repeated_after_a_wait_timed_out(device):
    if dist.get_rank() != 0:
        wait_for_event("refused")
        return
    with pytest.raises(tutti.TimedOutError):
        dist.all_reduce(torch.ones(4), async_op=True).wait(BRIEF)
    with pytest.raises(tutti.ArgumentError, match="earlier collective like this one timed out"):
        dist.all_reduce(torch.ones(4), async_op=True)
    dist.group.WORLD.abort()
    set_event("refused")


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
def a_send_that_nobody_waits_for(device):
    group, rank = dist.new_group(), dist.get_rank()
    tensors = [values(device, length, rank=0) for length in (1, 1 << 20)]
    if rank == 0:
        for tensor in tensors:
            dist.isend(tensor, 1, group)
    dist.barrier(group)
    if rank == 1:
        time.sleep(0.2)
        for tensor in tensors:
            received = torch.empty_like(tensor)
            dist.irecv(received, 0, group).wait(timedelta(seconds=20))
            same(received, tensor)
    dist.destroy_process_group(group)


@check
def a_send_that_nobody_receives(device):
    group, rank = dist.new_group(), dist.get_rank()
    tensor = torch.ones(1 << 24, device=device)
    if rank == 0:
        dist.send(tensor[:1], 1, group)
        dist.isend(tensor, 1, group)
        set_event("sent")
        with pytest.warns(RuntimeWarning, match="to rank 1 was not delivered"):
            dist.destroy_process_group(group)
    elif rank == 1:
        dist.recv(tensor[:1], 0, group)
        wait_for_event("sent")
        time.sleep(0.2)
        dist.destroy_process_group(group)


@check
def a_peer_that_left_before_any_message(device):
    group, rank = dist.new_group(), dist.get_rank()
    tensor = torch.ones(1, device=device)
    if rank < 2:
        with pytest.raises(tutti.PeerLostError, match="rank 2 was lost") as caught:
            dist.recv(tensor, 2, group)
        assert caught.value.ranks == (2,)
        (dist.recv if rank else dist.send)(tensor, 1 - rank, group)
    dist.destroy_process_group(group)


@check
def receives_that_wait_for_each_other(device):
    rank = dist.get_rank()
    group = dist.new_group(group_desc="pipeline")
    group.set_timeout(timedelta(seconds=3))
    circle = r"wait for each other, in a circle: .* irecv\(.*tag=5.*pipeline"
    with pytest.raises(tutti.TimedOutError, match=circle):
        dist.recv(torch.ones(1, device=device), (rank + 1) % SIZE, group, tag=5)


@check
def a_listener_on_every_rank(device):
    """Work ends without a wait too."""
    rank, tensors = dist.get_rank(), [torch.zeros(1 << 16, device=device) for _ in range(3)]
    with ThreadPoolExecutor(1) as pool:
        source = pool.submit(dist.recv, tensors[0], tag=1)
        future = dist.irecv(tensors[1], tag=2).get_future()
        work = dist.irecv(tensors[2], tag=3)
        dist.barrier()
        for tag in (3, 2, 1):
            dist.send(torch.full_like(tensors[0], rank + tag), (rank + 1) % SIZE, tag=tag)
        before = source.result()
    future.wait()
    work.get_future_result().wait()
    assert before == (rank - 1) % SIZE
    assert all((tensor == before + tag).all() for tag, tensor in enumerate(tensors, 1))


@check
def an_interrupted_receive_can_be_repeated(device):
    rank, tensor = dist.get_rank(), torch.full((1,), dist.get_rank())
    if rank == 0:
        before = signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            dist.recv(tensor, 1)
        signal.signal(signal.SIGALRM, before)
    dist.barrier()
    if rank < 2:
        (dist.send if rank else dist.recv)(tensor, 1 - rank)
        assert tensor == 1


@check
def callbacks_that_communicate(device):
    """One starts a collective, and sends before it waits. Another outlasts its work."""
    rank, group, tensor, ended = dist.get_rank(), dist.new_group(), torch.ones(1), []

    def start_and_send(_):
        work = dist.all_reduce(tensor, group=group, async_op=True)
        dist.send(torch.ones(1), 1, group)
        work.wait()

    if rank != 0:
        wait_for_event("attached")
    future = dist.barrier(group, async_op=True).get_future()
    if rank == 0:
        future = future.then(start_and_send)
        set_event("attached")
    future.wait()
    if rank == 1:
        dist.recv(torch.ones(1), 0, group)
    if rank != 0:
        dist.all_reduce(tensor, group=group)
    assert tensor == SIZE

    work = dist.irecv(torch.ones(1, device=device), (rank + 1) % SIZE, group)
    work.get_future().then(lambda _: ended.append(time.sleep(0.2)))
    dist.barrier(group)
    dist.send(torch.ones(1, device=device), (rank - 1) % SIZE, group)
    while not work.is_completed():
        time.sleep(0.01)
    dist.destroy_process_group(group)
    assert ended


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


@check
def a_forked_child_cannot_wait(device):
    rank, tensors = dist.get_rank(), [torch.ones(4), torch.ones(4)]
    if rank != 0:
        wait_for_event("forked")
    works = [dist.all_reduce(tensors[0], async_op=True)]
    works += [dist.irecv(tensors[1], 1)] if rank == 0 else []
    works += [dist.isend(tensors[1], 0)] if rank == 1 else []
    if rank == 0:
        for call in (works[0].wait, works[0].is_completed, works[0].get_future, works[1].wait):
            assert "belongs to the parent" in in_a_forked_child(call)
        set_event("forked")
    assert all(work.wait() for work in works) and (tensors[0] == SIZE).all()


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
def aborted_work_is_no_success(device):
    tensor = torch.ones(4, device=device)
    dist.all_reduce(tensor)
    dist.barrier()
    set_event(f"ready {dist.get_rank()}")
    if dist.get_rank() != 0:
        wait_for_event("aborted")
        return
    for rank in range(SIZE):
        wait_for_event(f"ready {rank}")
    work = dist.all_reduce(tensor, async_op=True)
    dist.group.WORLD.abort()
    set_event("aborted")
    if device == "cuda":
        torch.cuda.synchronize()
    with pytest.raises(tutti.AbortedError):
        work.wait(timedelta(seconds=60))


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
