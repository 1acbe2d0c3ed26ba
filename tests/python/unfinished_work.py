"""More of checks.py's programs: timeouts, interrupts, aborts and peers that leave."""

import functools
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from checks import BRIEF, check, same, set_event, wait_for_event
from programs import SIZE, values
from ranks import in_a_forked_child

import tutti


def short_timeout_group():
    """A group whose sends and receives time out soon, but whose start may take long."""
    group = dist.new_group()
    group.set_timeout(BRIEF)
    return group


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
