"""dist.shrink_group, and the ranks at fault in errors. Rank 0 serves the store, as by default."""

import contextlib
import os
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from processes import barrier, die, kill_here, run, store_of_rank_0
from torch.distributed.distributed_c10d import SHRINK_ABORT, SHRINK_DEFAULT
from torch.nn.parallel import DistributedDataParallel

import tutti
from tutti.torch import faulty_ranks

TIMEOUT = timedelta(seconds=60)
both_flags = pytest.mark.parametrize("flags", [SHRINK_DEFAULT, SHRINK_ABORT], ids=["wait", "abort"])


@pytest.fixture(params=["cpu", "tcp", "cuda"])
def device(request, monkeypatch):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    monkeypatch.setenv("TUTTI_TRANSPORT", "tcp" if request.param == "tcp" else "auto")
    return "cuda" if request.param == "cuda" else "cpu"


def start(rank, size):
    store = store_of_rank_0(rank, size, TIMEOUT)
    dist.init_process_group("tutti", store=store, rank=rank, world_size=size, timeout=TIMEOUT)


def gathered(value, group=None, device="cpu"):
    values = torch.zeros(dist.get_world_size(group), dtype=torch.int64, device=device)
    dist.all_gather(list(values.split(1)), torch.tensor([value], device=device), group)
    dist.barrier(group)  # reports an error on the GPU
    return values.tolist()


def check_world(first_rank, members, device):
    """`members` are the ranks that the survivors had at first."""
    size = len(members)
    assert (dist.get_rank(), dist.get_world_size()) == (members.index(first_rank), size)
    assert dist.get_process_group_ranks(dist.group.WORLD) == list(range(size))
    assert dist.get_backend() == dist.group.WORLD.name() == "tutti"
    assert gathered(first_rank, device=device) == members and faulty_ranks() == []
    # These two need a store.
    dist.group.WORLD.monitored_barrier(TIMEOUT)
    assert gathered(first_rank, dist.new_group(timeout=TIMEOUT), device) == members


def lose_ranks_in_turn(rank, size, device, flags, victims):
    start(rank, size)
    members = list(range(size))
    for victim in victims:
        check_world(rank, members, device)
        kill_here(rank == victim, len(members))
        with pytest.raises(tutti.PeerLostError) as caught:
            gathered(rank, device=device)
        lost = [members.index(victim)]
        assert faulty_ranks(caught.value) == faulty_ranks() == lost
        assert dist.shrink_group(lost, shrink_flags=flags) is dist.group.WORLD
        members.remove(victim)
    check_world(rank, members, device)
    dist.destroy_process_group()


@both_flags
def test_ranks_die_in_turn_and_rank_0_with_the_store(device, flags):
    victims = [2, 0, 4, 1]
    run(lose_ranks_in_turn, 5, device, flags, victims, killed=victims)


def lose_more_than_named(rank, size, together):
    start(rank, size)
    together.wait()
    if rank in (0, 2):
        die()
    dist.shrink_group([2])
    check_world(rank, [1, 3], "cpu")


def test_a_lost_rank_that_nobody_named_is_left_out_too():
    run(lose_more_than_named, 4, barrier(4), killed=[0, 2])


def exclude_a_live_rank(rank, size, device, flags, together):
    start(rank, size)
    old, tensor = dist.group.WORLD, torch.ones(1 << 18, device=device)
    message = torch.full((1 << 18,), rank, device=device)
    assert gathered(rank, device=device) == [0, 1, 2]
    together.wait()
    # With SHRINK_ABORT, rank 0 does not make the call that the others wait in.
    if rank > 0 or flags == SHRINK_DEFAULT:
        if flags == SHRINK_ABORT:
            tensor = tensor.cpu()
        work = dist.all_reduce(tensor, async_op=True)
    if rank > 0:
        unanswered = dist.irecv(torch.ones(1), 0)  # before the other survivor can abort
    together.wait()
    if rank == 0:
        together.wait()
        with pytest.raises(tutti.AbortedError):
            dist.barrier()
        return dist.destroy_process_group()
    if flags == SHRINK_DEFAULT:
        transfer = dist.isend(message, 2) if rank == 1 else dist.irecv(message, 1)
    dist.shrink_group([0], shrink_flags=flags)
    together.wait()
    if flags == SHRINK_DEFAULT:
        work.wait()
        transfer.wait()
        assert (tensor == 3).all() and (message == 1).all()
    else:
        with pytest.raises(tutti.AbortedError):
            work.wait()
    with pytest.raises(tutti.AbortedError):
        unanswered.wait()
    with pytest.raises(tutti.ArgumentError, match="has been destroyed"):
        old.allreduce([torch.ones(1)])
    check_world(rank, [1, 2], device)
    return dist.destroy_process_group()


@both_flags
def test_a_live_rank_is_excluded_during_work(device, flags):
    run(exclude_a_live_rank, 3, device, flags, barrier(3))


def shrink_subgroups(rank, size, device, flags):
    start(rank, size)
    group = dist.new_group([1, 2, 3], TIMEOUT)
    dist.barrier()
    if rank in (1, 3):
        group = dist.shrink_group([1], group, flags)  # which is rank 2
        assert dist.get_process_group_ranks(group) == [1, 3] == gathered(rank, group, device)
        tensor = torch.tensor(rank)
        dist.broadcast(tensor, 3, group)
        assert tensor == 3 and dist.get_rank(group) == rank // 2
    # All processes still give their next group the same name.
    group = dist.new_group([0, 2, 3], TIMEOUT)
    assert gathered(rank, device=device) == [0, 1, 2, 3]
    if rank == 1:
        return
    members = [0, 2, 3]
    for victim in (2, 0):
        assert gathered(rank, group, device) == members
        kill_here(rank == victim, len(members))
        with pytest.raises(tutti.PeerLostError, match=f"global ranks at fault: {victim}") as caught:
            gathered(rank, group, device)
        assert faulty_ranks(caught.value) == faulty_ranks(group) == [victim]
        assert caught.value.ranks == (members.index(victim),)
        group = dist.shrink_group([dist.get_group_rank(group, victim)], group, flags)
        members.remove(victim)
    assert gathered(rank, group, device) == dist.get_process_group_ranks(group) == [3]


@both_flags
def test_subgroups_keep_their_global_ranks(device, flags):
    run(shrink_subgroups, 4, device, flags, killed=[0, 2])


def learn_of_it_second_hand(rank, size, device):
    """In a grid of two by two, rank 3 shares no group with rank 0."""
    start(rank, size)
    rows, columns = [
        dist.new_subgroups_by_enumeration(ranks, TIMEOUT)[0]
        for ranks in ([[0, 1], [2, 3]], [[0, 2], [1, 3]])
    ]
    with pytest.raises((tutti.PeerLostError, tutti.AbortedError)):
        for step in range(3):
            if step == 1:
                kill_here(rank == 0, size)
            gathered(rank, rows, device)
            gathered(rank, columns, device)
    old = dist.group.WORLD
    assert tutti.torch.shrink() is dist.group.WORLD
    with pytest.raises(tutti.ArgumentError, match="has been destroyed"):
        tutti.torch.shrink(old)
    check_world(rank, [1, 2, 3], device)
    group = tutti.torch.shrink(dist.new_group(timeout=TIMEOUT))  # with nobody lost
    assert gathered(rank, group, device) == [1, 2, 3]


def test_survivors_that_wait_in_subgroups_are_released(device):
    run(learn_of_it_second_hand, 4, device, killed=[0])


def shrink_without_leftovers(rank, size):
    def mappings():
        return Path("/proc/self/maps").read_text().count("memfd:tutti")

    start(rank, size)
    alone = mappings()
    groups = [dist.new_group(timeout=TIMEOUT) for _ in range(3)]
    dist.barrier()
    assert mappings() > alone > 0
    kill_here(rank == 2, size)
    dist.shrink_group([2])
    assert mappings() <= alone
    with pytest.raises(tutti.ArgumentError, match="has been destroyed"):
        groups[0].allreduce([torch.ones(1)])
    dist.barrier()


def test_the_other_groups_are_freed():
    run(shrink_without_leftovers, 3, killed=[2])


def with_options(rank, size, together):
    start(rank, size)
    kill_here(rank == 2, size)
    options = dist.group.WORLD._get_backend(torch.device("cpu")).options
    options._timeout = timedelta(seconds=1)
    dist.shrink_group([2], pg_options=options)
    together.wait()
    if rank == 0:
        with pytest.raises(tutti.TimedOutError, match=r"default:shrunken.*at fault: 1\)"):
            dist.barrier()
    together.wait()


def test_options_set_the_timeout():
    run(with_options, 3, barrier(2), killed=[2])


def in_debug_mode(rank, size):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    start(rank, size)
    gathered(rank)
    kill_here(rank == 0, size)
    dist.shrink_group([0])
    assert gathered(rank) == [1, 2]


def test_debug_mode():
    run(in_debug_mode, 3, killed=[0])


def network(device):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(8, 300), torch.nn.BatchNorm1d(300), torch.nn.Linear(300, 300)]
    return torch.nn.Sequential(*layers).to(device, torch.float64)


def loss_of(model, rank, device):
    batch = torch.randn(4, 8, dtype=torch.float64, generator=torch.manual_seed(rank))
    return model(batch.to(device)).sin().sum()


def train_through_a_kill(rank, size, device, members, victim, where):
    start(rank, size)
    group = dist.new_group(members, TIMEOUT) if len(members) < size else dist.group.WORLD
    dist.barrier()
    if rank not in members:
        return
    module = network(device)
    model = DistributedDataParallel(module, process_group=group, bucket_cap_mb=0.01)
    for _ in range(2):
        loss_of(model, rank, device).backward()
    dist.barrier(group)
    with pytest.raises(RuntimeError, match=rf"global ranks at fault: {victim}\)") as caught:
        if where == "forward":
            kill_here(rank == victim, len(members))
        loss = loss_of(model, rank, device)
        if where == "backward":
            kill_here(rank == victim, len(members))
        loss.backward()
        dist.barrier(group)  # on a GPU, only a later call reports it
    assert faulty_ranks(caught.value) == faulty_ranks(group) == [victim]
    try:
        raise ValueError("a framework's own") from caught.value
    except ValueError as wrapped:
        assert faulty_ranks(wrapped) == [victim]

    group = dist.shrink_group([dist.get_group_rank(group, victim)], group, SHRINK_ABORT)
    loss = caught = model = None
    model = DistributedDataParallel(module, process_group=group, bucket_cap_mb=0.01)
    survivors, wanted = [member for member in members if member != victim], network(device)
    for member in survivors:
        (loss_of(wanted, member, device) / len(survivors)).backward()
    for _ in range(3):
        model.zero_grad()
        loss_of(model, rank, device).backward()
        for got, parameter in zip(module.parameters(), wanted.parameters(), strict=True):
            torch.testing.assert_close(got.grad, parameter.grad)
    dist.barrier(group)


@pytest.mark.parametrize(
    ("members", "victim", "where"),
    [([0, 1, 2], 0, "backward"), ([0, 1, 2], 0, "forward"), ([1, 2, 3], 3, "backward")],
    ids=["backward", "forward", "subgroup"],
)
def test_ddp_names_the_lost_rank_and_goes_on(device, members, victim, where):
    arguments = device, members, victim, where
    run(train_through_a_kill, max(members) + 1, *arguments, killed=[victim])


def message_to_a_rank_that_left(rank, size):
    start(rank, size)
    group = dist.new_group([1, 2], TIMEOUT)
    if rank == 1:
        work = dist.irecv(torch.ones(1), 2, group)
        with pytest.raises(tutti.TimedOutError) as caught:
            work.wait(timedelta(seconds=0.01))
        assert faulty_ranks(caught.value) == [2]
    dist.barrier()
    if rank == 1:
        for wait in (work.get_future().wait, lambda: dist.recv(torch.ones(1), 2, group)):
            with pytest.raises(RuntimeError) as caught:
                wait()
            assert faulty_ranks(caught.value) == [2]
            assert str(caught.value).count("(global ranks at fault: 2)") == 1
        assert faulty_ranks(group) == faulty_ranks(ValueError("rank 1")) == []
        with pytest.raises(TypeError):
            faulty_ranks(1)
    if rank == 2:
        dist.destroy_process_group(group)
    dist.barrier()


def test_errors_of_single_messages_have_global_ranks():
    run(message_to_a_rank_that_left, 3)


def test_a_program_for_gloo():
    script = Path(__file__).with_name("unchanged") / "shrinks.py"
    command = ["-m", "tutti", "run", "--gloo", "--keep-going", "-n", "3", sys.executable, script]
    job = subprocess.run([sys.executable, *command], timeout=300, capture_output=True, text=True)
    assert job.stdout.count("went on") == 2, job.stderr
    assert "Traceback" not in job.stderr


def lose_the_stores_machine(ranks):
    """Rank 1 shares a machine with rank 0, so the store first moves to the same host."""

    def main(rank):
        dist.init_process_group("tutti", "tcp://10.77.0.1:29500", TIMEOUT, 4, rank)
        for victim in (0, 1):
            check_world(rank, list(range(victim, 4)), "cpu")
            with contextlib.suppress(tutti.PeerLostError):  # the victim may leave it first
                dist.barrier()
            if rank == victim:
                die()
            dist.shrink_group([0])
        check_world(rank, [2, 3], "cpu")
        store = dist.distributed_c10d._get_default_store()._underlying_non_prefix_store
        print(f"rank {rank} uses the store at {store.host}", flush=True)
        dist.destroy_process_group()

    if len(ranks) == 1 or os.fork():
        main(ranks[0])
    else:
        main(ranks[1])


def test_the_store_moves_between_machines():
    if not (with_hosts := shutil.which("with_hosts")):
        pytest.skip("the build's with_hosts is not in PATH")
    on = 'nsenter --net=$HOST_{} "$0" "$1" {}'.format
    script = f"{on(0, '0 1')} & {on(1, 2)} & {on(2, 3)}; wait"
    command = [with_hosts, "3", "0", "sh", "-c", script, sys.executable, __file__]
    job = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if job.returncode == 77:
        pytest.skip(job.stderr)
    assert job.stdout.count("uses the store at 10.77.0.2") == 2, job.stdout + job.stderr
    assert "Traceback" not in job.stderr


if __name__ == "__main__":
    lose_the_stores_machine(list(map(int, sys.argv[1:])))
