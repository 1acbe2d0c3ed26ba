"""PyTorch's reconfiguration: groups that shrink, grow and change their order."""

from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from processes import KILLED, Processes, barrier, kill_here, run
from test_shrink import TIMEOUT, device, gathered  # noqa: F401, a fixture
from torch._C._distributed_c10d import ErrorType
from torch.nn.parallel import DistributedDataParallel

import tutti
from tutti.torch import _gloo, faulty_ranks

pytestmark = pytest.mark.skipif(torch.__version__ < (2, 16), reason="it came with PyTorch 2.16")


class Member:
    """Exchanges handles through a store, by names."""

    def __init__(self, name, rank, size, folder, backend="tutti"):
        self.name, self.store = name, dist.FileStore(str(folder / "store"))
        place = {"store": self.store, "rank": rank, "world_size": size, "timeout": TIMEOUT}
        dist.init_process_group(backend, **place, enable_reconfigure=True)
        assert dist._supports_reconfigure()
        self.store.set(f"handle {name}", dist._get_reconfigure_handle())

    def handles(self, names):
        return [self.store.get(f"handle {name}").decode() for name in names]

    def join(self, uuid, names, device="cpu", kind=list):  # noqa: F811
        dist._reconfigure(uuid, kind(self.handles(names))).wait()
        rank, size = names.index(self.name), len(names)
        assert (dist.get_rank(), dist.get_world_size()) == (rank, size)
        assert dist.get_process_group_ranks(dist.group.WORLD) == list(range(size))
        assert gathered(self.name, device=device) == names
        if size > 1:
            received = torch.zeros(1, dtype=torch.int64, device=device)
            work = dist.irecv(received, (rank - 1) % size)
            dist.send(torch.tensor([self.name], device=device), (rank + 1) % size)
            work.wait()
            assert received == names[rank - 1]
        dist.barrier()


def regroup(rank, size, folder, device, together):  # noqa: F811
    member = Member(rank, rank, size, folder)
    assert (dist.get_rank(), dist.get_world_size()) == (rank, size)
    with pytest.raises(tutti.ArgumentError, match="no members until a reconfiguration"):
        dist.all_reduce(torch.ones(1))
    steps = [[[0, 1, 2]], [[2, 0, 1]], [[1], [2, 0]], [[0], [1], [2]], [[1, 2]], [[2, 1, 0]]]
    for number, groups in enumerate(steps):
        for index, names in enumerate(groups):
            if rank in names:
                member.join(10 * number + index, names, device)
        together.wait()
    member.join(100, [0, 1, 2], device, set)
    dist.destroy_process_group()


def test_shrink_grow_and_reorder(tmp_path, device):  # noqa: F811
    run(regroup, 3, tmp_path, device, barrier(3))


def replace_rank_0(name, folder, device, backend):  # noqa: F811
    """Member 3 is started after member 0 has died, with the same rank."""
    if backend == "gloo":
        _gloo.replace_gloo("GLOO_DEVICE_TRANSPORT")
    member = Member(name, name % 3, 3, folder, backend)
    module = torch.nn.Linear(1, 1, bias=False, device=device)

    def check_step(names):
        model = DistributedDataParallel(module)
        model.zero_grad()
        model(torch.tensor([float(name)], device=device)).backward()
        assert module.weight.grad == sum(names) / len(names)
        assert gathered(name, dist.new_group(timeout=TIMEOUT), device) == names
        return model

    if name < 3:
        member.join(1, [0, 1, 2], device)
        model = check_step([0, 1, 2])
        dist.barrier()
        kill_here(name == 0, 3)
        with pytest.raises(RuntimeError) as caught:
            model(torch.ones(1, device=device)).backward()
            dist.barrier()
        assert faulty_ranks(caught.value) == faulty_ranks() == [0]
        assert dist.group.WORLD.get_error() == ErrorType.COMM_ERROR
        del model, caught
        member.join(2, [2, 1], device)
        check_step([2, 1])
        member.store.set(f"shrunk {name}", "")
    else:
        member.store.wait(["shrunk 1", "shrunk 2"])
    member.join(3, [3, 1, 2], device)
    assert dist.group.WORLD.get_error() == ErrorType.SUCCESS and dist.get_backend() == backend
    check_step([3, 1, 2])
    dist.destroy_process_group()


@pytest.mark.parametrize("backend", ["tutti", "gloo"])
def test_a_killed_rank_is_replaced(tmp_path, device, backend):  # noqa: F811
    with Processes() as processes:
        first = [processes.start(replace_rank_0, n, tmp_path, device, backend) for n in range(3)]
        processes.wait_until(lambda: not first[0].is_alive())
        processes.start(replace_rank_0, 3, tmp_path, device, backend)
        assert processes.exit_codes() == [KILLED, 0, 0, 0]


def recover_from_failures(rank, size, folder, together):
    member, world = Member(rank, rank, size, folder), dist.group.WORLD
    member.join(1, [0, 1])
    own, other = member.handles([rank, 1 - rank])
    for uuid, handles, text in [
        (1, [own], "already used"),
        (2, [other], "not among the handles"),
        (2, [], "not among the handles"),
        (2, [own, own], "listed twice"),
        (2, [own, "gloo:1"], "not the handle of a group on Tutti"),
    ]:
        with pytest.raises(tutti.ArgumentError, match=text):
            dist._reconfigure(uuid, handles)
    assert gathered(rank) == [0, 1]
    part = world.split_group([0, 1], TIMEOUT)
    assert part.size() == 2 and part.barrier().wait()
    part.shutdown()
    with pytest.raises(TypeError):
        dist.shrink_group([1 - rank])

    together.wait()
    unanswered = dist.irecv(torch.ones(1), 1 - rank)
    together.wait()
    member.join(2, [1, 0])
    with pytest.raises(tutti.AbortedError):
        unanswered.wait()

    together.wait()
    if rank == 0:  # nobody else comes
        with pytest.raises(tutti.TimedOutError):
            dist._reconfigure(3, [own, other], timeout=timedelta(seconds=0.5))
        assert world.get_error() == ErrorType.COMM_ERROR
        with pytest.raises(tutti.ArgumentError, match="no members"):
            dist.barrier()
        world.set_timeout(TIMEOUT)
    together.wait()
    member.join(4, [0, 1])

    together.wait()
    world.abort()
    with pytest.raises(tutti.AbortedError):
        dist.barrier()
    member.join(5, [0, 1])
    dist.destroy_process_group()
    with pytest.raises(tutti.ArgumentError, match="has been destroyed"):
        dist._reconfigure(6, [own], world)


def test_refusals_timeouts_and_aborts(tmp_path):
    run(recover_from_failures, 2, tmp_path, barrier(2))


def configure_often(rank, size, folder):
    def resources():
        return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("fd", "task")]

    member = Member(rank, rank, size, folder)
    for uuid in range(30):
        member.join(uuid, [uuid % 2, 1 - uuid % 2])
        dist.barrier(async_op=True).get_future().wait()
        late = resources()
        if uuid == 2:
            early = late
        member.store.set(f"{uuid} {rank}", "")
        member.store.wait([f"{uuid} {1 - rank}"])
    assert all(now < before + 10 for now, before in zip(late, early, strict=True))


def test_nothing_accumulates(tmp_path):
    run(configure_often, 2, tmp_path)
