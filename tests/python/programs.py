"""Programs for three ranks that run on Gloo and on Tutti, and return what must be equal.

Their values are small integers or halves, so that the order of a sum makes no difference.
"""

import shutil
import tempfile
import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

SIZE = 3
PROGRAMS = []
TYPES = [
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.int8,
    torch.uint8,
    torch.int32,
    torch.int64,
    torch.bool,
]

warnings.filterwarnings("ignore", category=FutureWarning)


def program(function):
    PROGRAMS.append(function)
    return function


def values(device, *shape, dtype=torch.float32, seed=0, rank=None):
    generator = torch.Generator().manual_seed(
        100 * seed + (dist.get_rank() if rank is None else rank)
    )
    numbers = torch.randint(0, 2 if dtype == torch.bool else 4, (2, *shape), generator=generator)
    chosen = numbers[0] + 1j * numbers[1] if dtype.is_complex else numbers[0]
    return chosen.to(device, dtype)


def several(device, *shape, **how):
    return [values(device, *shape, seed=seed + 1, **how) for seed in range(SIZE)]


@program
def reductions(device):
    for dtype in TYPES:
        ops = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
        ops += [] if dtype.is_floating_point else [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
        for op in ops:
            tensor = values(device, 5, 7, dtype=dtype)
            dist.all_reduce(tensor, op)
            # Gloo leaves counts in the bytes of a bool.
            yield tensor.view(torch.uint8) != 0 if dtype == torch.bool else tensor
    for shape, dtype in [((), torch.float32), ((0,), torch.float32), ((300_000,), torch.complex64)]:
        tensor = values(device, *shape, dtype=dtype)
        dist.all_reduce(tensor)
        yield tensor
    tensor = values(device, 9)
    dist.reduce(tensor, 1, ReduceOp.MAX)
    yield tensor if dist.get_rank() == 1 else None


@program
def movements(device):
    rank = dist.get_rank()
    for dtype in (torch.float32, torch.bool, torch.bfloat16, torch.complex128):
        tensor = values(device, 2, 4, dtype=dtype)
        parts = several(device, 2, 4, dtype=dtype)
        dist.all_gather(parts, tensor)
        whole = values(device, 6, 4, dtype=dtype)
        dist.all_gather_into_tensor(whole, tensor)
        shuffled = values(device, 6, 4, dtype=dtype)
        dist.all_to_all_single(shuffled, values(device, 6, 4, dtype=dtype))
        piece = values(device, 2, 4, dtype=dtype)
        dist.scatter(piece, several(device, 2, 4, dtype=dtype) if rank == 1 else None, 1)
        dist.broadcast(tensor, 2)
        yield parts, whole, shuffled, piece, tensor
    gathered = several(device, 3) if rank == 2 else None
    dist.gather(values(device, 3), gathered, 2)
    sizes = [0, 3, 1]
    uneven = values(device, SIZE * sizes[rank], 2)
    dist.all_to_all_single(uneven, values(device, 4, 2), [sizes[rank]] * SIZE, sizes)
    share = values(device, 2, 3)
    dist.reduce_scatter_tensor(share, values(device, 6, 3))
    yield gathered, uneven, share


@program
def coalesced(device):
    tensors = [values(device, length) for length in (1, 100, 7)]
    dist.all_reduce_coalesced(tensors)
    outputs = [[values(device, 2), values(device, 3, 2)] for _ in range(SIZE)]
    dist.all_gather_coalesced(
        outputs, [values(device, 2), values(device, 3, 2)], async_op=True
    ).wait()
    wholes = several(device, 6)
    with dist._coalescing_manager():
        for whole, part in zip(wholes, several(device, 2), strict=True):
            dist.all_gather_into_tensor(whole, part)
    yield tensors, outputs, wholes


@program
def non_contiguous(device):
    transposed = values(device, 4, 5).t()
    dist.all_reduce(transposed)
    image = values(device, 2, 3, 4, 5).to(memory_format=torch.channels_last)
    dist.broadcast(image, 1)
    parts = [part.t() for part in several(device, 3, 2)]
    dist.all_gather(parts, values(device, 3, 2).t())
    weight = torch.nn.Parameter(values(device, 3, 2).t())
    dist.all_reduce(weight)
    yield transposed, image, parts, weight


LONG = 9000  # elements from which the host addresses a list's tensors themselves


@program
def long_lists(device):
    rank = dist.get_rank()
    for dtype in (torch.float32, torch.int64):
        parts, gathered, in_place, at_root = (several(device, LONG, dtype=dtype) for _ in range(4))
        share = values(device, LONG, dtype=dtype)
        dist.all_gather(gathered[::-1], parts[1])
        dist.all_gather(in_place, in_place[rank], async_op=True).wait()
        dist.gather(parts[2], at_root if rank == 1 else None, 1)
        dist.scatter(share, parts if rank == 2 else None, 2)
        yield gathered, in_place, at_root, share


@program
def outputs_that_overlap_inputs(device):
    rank = dist.get_rank()
    for start in (0, 1, 2 * rank):
        whole = values(device, 6)
        dist.reduce_scatter_tensor(whole[start : start + 2], whole)
        yield whole[start : start + 2]
    whole = values(device, 6)
    dist.all_gather_into_tensor(whole, whole[2 * rank : 2 * rank + 2])
    parts = several(device, 2)
    dist.all_gather(parts, parts[0])
    yield whole, parts


def sparse(device, *shape, entries, seed=0, **how):
    """With repeated indices, as an embedding's gradient has."""
    indices = values(device, len(shape) - 1, entries, dtype=torch.int64, seed=seed)
    rows = values(device, entries, shape[-1], seed=seed + 1, **how)
    with torch.sparse.check_sparse_tensor_invariants():
        return torch.sparse_coo_tensor(indices, rows, shape)


@program
def sparse_tensors(device):
    rank = dist.get_rank()
    for tensor in [
        sparse(device, 9, 3, entries=2 * rank),
        sparse(device, 4, 5, 2, entries=7, dtype=torch.int64),
        sparse(device, 9, 3, entries=0),
        values(device, 3, 4).to_sparse(),
    ]:
        dist.all_reduce(tensor)
        yield tensor.is_coalesced(), tensor.indices(), tensor.values()
    tensors = [sparse(device, 9, 3, entries=3, seed=seed) for seed in range(2)]
    results = dist.group.WORLD.allreduce(tensors).get_future().wait()
    yield [tensor.to_dense() for tensor in results]


@program
def sparse_gradients(device):
    torch.manual_seed(0)
    layers = [torch.nn.EmbeddingBag(50, 6, sparse=True), torch.nn.Linear(6, 2)]
    model = torch.nn.Sequential(*layers).to(device, torch.float64)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=False)
    for step in range(3):
        optimizer.zero_grad()
        items = values(device, 4, 2, dtype=torch.int64, seed=step) * (dist.get_rank() + 1)
        parallel(items).square().mean().backward()
        optimizer.step()
    yield list(model.parameters()), layers[0].weight.grad.is_sparse


@program
def several_tensors_of_a_rank(device):
    world = dist.group.WORLD
    for op in (ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX, ReduceOp.BXOR):
        tensors = several(device, 5, dtype=torch.int64)
        yield world.allreduce(tensors, op).get_future().wait(), tensors
    tensors, options = several(device, 2, 2), dist.BroadcastOptions()
    options.rootRank, options.rootTensor = 2, 1
    world.broadcast(tensors, options).wait()
    outputs = [several(device, 4) + several(device, 4) for _ in range(2)]
    yield tensors, world.allgather(outputs, several(device, 4)[:2]).get_future().wait()


@program
def a_groups_own_methods(device):
    world, rank, minute = dist.group.WORLD, dist.get_rank(), timedelta(seconds=60)
    tensors = [values(device, SIZE, seed=seed) for seed in range(7)]
    lists = [several(device, SIZE) for _ in range(2)]
    for work in [
        world.allreduce(tensors[0]),
        world.allreduce(tensors=[tensors[1]], op=ReduceOp.MAX, timeout=minute),
        world.broadcast(tensors[2], 1),
        world.reduce(tensors[3], root=2, op=ReduceOp.MIN),
        world.allgather(lists[0], values(device, SIZE)),
        world.gather(lists[1] if rank == 1 else [], values(device, SIZE), 1),
        world.scatter(tensors[4], several(device, SIZE) if rank == 2 else [], 2),
        world.reduce_scatter(tensors[5], several(device, SIZE)),
        world.alltoall_base(tensors[6], values(device, SIZE), [], [], minute),
        world.barrier(minute),
    ]:
        work.wait()
    yield tensors[:3], tensors[3] if rank == 2 else None, tensors[4:], lists
    yield world.rank(), world.size(), world.group_name, world.group_desc


@program
def split_and_merged_groups(device):
    def use(group):
        tensor = values(device, 3)
        group.allreduce([tensor]).wait()
        group.barrier().wait()
        return tensor, group.rank(), group.size(), group.group_desc

    if torch.__version__ < (2, 16):
        pytest.skip("before 2.16, splitting crashes Gloo")
    world, rank = dist.group.WORLD, dist.get_rank()
    members, limit = [1] if rank == 1 else [0, 2], timedelta(seconds=60)
    part = world.split_group(members, group_name=str(members), group_desc="halves")
    yield use(part), part.group_name
    store = dist.PrefixStore("merged", world.get_group_store())
    merged = part.merge_remote_group(store, SIZE, limit, group_name="all", group_desc="again")
    yield use(merged)[::2]  # the ranks are in the order of arrival
    merged.shutdown()
    part.shutdown()
    for _ in range(2):
        group = dist.split_group(split_ranks=[[2, 0]], group_desc="pair")
        if rank != 1:
            yield use(group), dist.get_process_group_ranks(group)
    if rank != 1:
        yield use(dist.split_group(group, [[0], [1]], group_desc="one"))


@program
def asynchronous(device):
    tensors = [values(device, 1 << (step % 18), seed=step) for step in range(40)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    last = values(device, 3)
    dist.broadcast(last, 1)
    for work in reversed(works):
        assert work.wait()
    yield tensors, last
    work = dist.all_reduce(values(device, 4), async_op=True)
    yield work.get_future().then(lambda done: done.value()[0] * 2).wait()
    work.wait()
    yield work.get_future().wait(), work.result()

    def again(done):
        return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()[0]

    yield dist.all_reduce(values(device, 4), async_op=True).get_future().then(again).wait()
    dist.barrier(async_op=True).wait()


@program
def async_work_does_not_hold_up_messages(device):
    tensor, message = values("cpu", 100_000), values("cpu", 2)
    if dist.get_rank() == 1:
        dist.recv(message, 0)
    work = dist.all_reduce(tensor, async_op=True)
    if dist.get_rank() == 0:
        assert not work.is_completed()
        dist.send(message, 1)
    work.wait()
    yield tensor, message, work.is_completed()


@program
def ring_of_messages(device):
    following, previous = (dist.get_rank() + 1) % SIZE, (dist.get_rank() - 1) % SIZE
    for length in (0, 1, 1 << 20):
        received = values(device, length, seed=1)
        for work in [dist.irecv(received, previous), dist.isend(values(device, length), following)]:
            work.wait()
        yield received
    left, right, mine = several(device, 50_000, dtype=torch.complex64)
    operations = [
        (dist.isend, mine, following),
        (dist.isend, mine, previous),
        (dist.irecv, left, previous),
        (dist.irecv, right, following),
    ]
    for work in dist.batch_isend_irecv([dist.P2POp(*operation) for operation in operations]):
        work.wait()
    yield left, right


@program
def tags_in_any_order(device):
    tensors = [values(device, 10**tag, seed=tag) for tag in range(6)]
    if dist.get_rank() == 0:
        for work in [dist.isend(tensor, 2, tag=tag) for tag, tensor in enumerate(tensors)]:
            work.wait()
    elif dist.get_rank() == 2:
        early = dist.irecv(tensors[4], 0, tag=4)
        for tag in (3, 5, 0, 2, 1):
            dist.recv(tensors[tag], 0, tag=tag)
        early.wait()
    yield tensors


@program
def any_source(device):
    if dist.get_rank() == 1:
        received = {0: [], 2: []}
        for _ in range(8):
            tensor = values(device, 3)
            received[dist.recv(tensor)].append(tensor)
        yield received[0], received[2]
    else:
        for seed in range(3 + dist.get_rank()):
            dist.send(values(device, 3, seed=seed), 1)


@program
def objects(device):
    rank = dist.get_rank()
    mine = {"rank": rank, "text": "é" * 1000 * rank}
    everyone, gathered, told, dealt, passed = [None] * 3, [None] * 3, [mine, 1.5], [None], [mine]
    dist.all_gather_object(everyone, mine)
    dist.gather_object(mine, gathered if rank == 1 else None, 1)
    dist.broadcast_object_list(told, 2)
    dist.scatter_object_list(dealt, ["a", ("b",), mine], 0)
    if rank == 2:
        dist.send_object_list(passed, 0)
    elif rank == 0:
        dist.recv_object_list(passed, 2)
    yield repr([everyone, gathered, told, dealt, passed])


@program
def subgroups(device):
    for members in ([0, 2], [1], [1, 2]):
        group = dist.new_group(members)
        tensor = values(device, 5)
        if dist.get_rank() in members:
            dist.all_reduce(tensor, group=group)
            dist.broadcast(tensor, members[-1], group)
            yield tensor, dist.get_rank(group), group.size(), dist.get_process_group_ranks(group)
            dist.barrier(group)
            dist.destroy_process_group(group)


@program
def functional_collectives(device):
    world = dist.group.WORLD
    yield functional.all_reduce(values(device, 5), "sum", world) + 0
    yield functional.all_gather_tensor(values(device, 2, 2), 0, world) + 0
    yield functional.reduce_scatter_tensor(values(device, 6, 2), "max", 0, world) + 0
    yield functional.all_to_all_single(values(device, 6), None, None, world) + 0
    yield functional.broadcast(values(device, 3), 1, world) + 0
    unfinished = functional.all_reduce(values(device, 5), "sum", world)
    dist.all_reduce(unfinished)
    yield unfinished + 0


def network(device):
    torch.manual_seed(dist.get_rank())
    layers = [
        torch.nn.Linear(8, 33),
        torch.nn.BatchNorm1d(33),
        torch.nn.Tanh(),
        torch.nn.Linear(33, 4),
    ]
    return torch.nn.Sequential(*layers).to(device, torch.float64)


def train(model, device):
    optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=False)
    for step in range(3):
        optimizer.zero_grad()
        loss = model(values(device, 16, 8, dtype=torch.float64, seed=step)).square().mean()
        loss.backward()
        optimizer.step()
        yield loss


@program
def data_parallel(device):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    for options in [{}, {"find_unused_parameters": True}, {"gradient_as_bucket_view": True}]:
        model = torch.nn.parallel.DistributedDataParallel(
            network(device), bucket_cap_mb=0.001, **options
        )
        if "gradient_as_bucket_view" in options:
            model.register_comm_hook(None, allreduce_hook)
        yield from train(model, device)
        yield list(model.state_dict().values())


@program
def uneven_inputs_and_a_sharded_optimizer(device):
    from torch.distributed.algorithms import Join
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = torch.nn.parallel.DistributedDataParallel(network(device))
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1)
    with Join([model, optimizer]):
        for step in range(1 + dist.get_rank()):
            model(values(device, 16, 8, dtype=torch.float64, seed=step)).square().mean().backward()
            optimizer.step()
    optimizer.consolidate_state_dict()
    yield list(model.parameters())


@program
def rarer_functions(device):
    import torch.distributed.nn.functional as differentiable

    world, tensor = dist.group.WORLD, values(device, 6).requires_grad_()
    steps = [differentiable.all_reduce(tensor, group=world)]
    steps += [differentiable.broadcast(tensor, 1, world)]
    sum(step.square().sum() for step in steps).backward()
    yield tensor.grad
    alone, _ = dist.new_subgroups(1)
    pair, _ = dist.new_subgroups_by_enumeration([[2, 0], [1]])
    for group in (alone, pair):
        parts = several(device, 2)[: group.size()]
        work = dist.all_gather(parts, values(device, 2), group, async_op=True)
        yield work.wait(timedelta(seconds=60)), work.is_completed(), parts
    backend = world._get_backend(torch.device(device))
    yield backend.options._timeout, backend.rank(), backend.size()
    if torch.__version__ >= (2, 16):
        whole = values(device, SIZE, 2)
        dist.barrier(timeout=timedelta(seconds=60))
        on_host = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=on_host) as profile, dist.record_comm("mine"):
            dist.all_reduce(whole, async_op=True).wait()
        yield whole, "mine" in [event.name for event in profile.events()]


@program
def fully_sharded(device):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh(device, (SIZE,))
    model = network(device)
    for module in (model[0], model[3], model):
        fully_shard(module, mesh=mesh)
    yield from train(model, device)
    yield [parameter.full_tensor() for parameter in model.parameters()]


@program
def tensor_parallel(device):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.parallel import (
        ColwiseParallel,
        RowwiseParallel,
        parallelize_module,
    )

    mesh = dist.init_device_mesh(device, (1, SIZE), mesh_dim_names=("data", "tensor"))["tensor"]
    spread = distribute_tensor(values(device, 7, 6), mesh, [Shard(0)])
    yield spread.redistribute(mesh, [Shard(1)]).to_local() + 0
    yield (spread.t() @ spread).redistribute(mesh, [Replicate()]).to_local() + 0
    model = network(device)
    model[1] = torch.nn.Identity()
    parallelize_module(model, mesh, {"0": ColwiseParallel(), "3": RowwiseParallel()})
    yield model(values(device, 5, 8, dtype=torch.float64, rank=0)) + 0


@program
def checkpoint(device):
    import torch.distributed.checkpoint as checkpoints

    folder = [tempfile.mkdtemp() if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(folder)
    checkpoints.async_save({"weight": values(device, 9, rank=1)}, checkpoint_id=folder[0]).result()
    state = {"weight": values(device, 9)}
    checkpoints.load(state, checkpoint_id=folder[0])
    dist.barrier()
    if dist.get_rank() == 0:
        shutil.rmtree(folder[0])
    yield state["weight"]
