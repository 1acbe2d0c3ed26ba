"""Programs for three ranks that run on Gloo and on Tutti, and return what must be equal.

Their values are small integers or halves, so that the order of a sum makes no difference.
"""

import shutil
import tempfile
import warnings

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
