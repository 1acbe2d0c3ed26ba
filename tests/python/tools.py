"""More of checks.py's programs: PyTorch's tools for debugging, profiling and compiling."""

import json
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from checks import check, needs_newer_pytorch, set_event, wait_for_event
from programs import SIZE, network, several, sparse, values

import tutti


@check
def debug_mode(device):
    rank = dist.get_rank()
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    try:
        group = dist.new_group()
        model = torch.nn.parallel.DistributedDataParallel(network(device), process_group=group)
        model(values(device, 4, 8, dtype=torch.float64)).sum().backward()
        tensor, parts = torch.ones(2, device=device), several(device, 2)
        if rank < 2:
            (dist.recv if rank else dist.send)(tensor, 1 - rank, group)
        dist.all_reduce(tensor, group=group)
        dist.all_gather(parts, tensor, group, async_op=True).wait()
        dist.barrier(group)
        assert (torch.cat(parts) == SIZE).all()
        if torch.__version__ >= (2, 16):
            with pytest.raises(RuntimeError, match="Detected mismatch between collectives"):
                dist.all_reduce(tensor.view(2, 1) if rank else tensor, group=group)
        backend = group._get_backend(torch.device(device))
        dist.destroy_process_group(group)
        with pytest.raises(tutti.ArgumentError, match="has been destroyed"):
            getattr(backend, "wrapped_pg", backend).barrier()
    finally:
        dist.set_debug_level(dist.DebugLevel.OFF)


@check
def profiler_rows(device):
    rank, tensor = dist.get_rank(), torch.ones(5, device=device)
    group, activities = dist.new_group(), [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        dist.all_reduce(tensor, group=group)
        dist.all_reduce(tensor, group=group, async_op=True).get_future().wait()
        dist.all_reduce(sparse(device, 9, 3, entries=2), group=group)
        dist.all_gather(several(device, 5), tensor, group, async_op=True).wait()
        dist.broadcast(tensor, 0, group)
        for source in ((rank - 1) % SIZE, None):
            receive = dist.irecv(tensor.clone(), source, group)
            dist.send(tensor, (rank + 1) % SIZE, group)
            receive.wait()
        dist.destroy_process_group(group)  # also waits for the threads that end rows
        dist.barrier()
    rows = [event for event in profile.events() if event.name.startswith("tutti:")]
    rows.sort(key=lambda row: row.time_range.start)
    assert [row.name.removeprefix("tutti:") for row in rows] == [
        *("all_reduce", "all_reduce", "sparse_all_reduce", "all_gather", "broadcast"),
        *("recv", "send", "recvAnySource", "send", "barrier"),
    ]
    assert rows[0].input_shapes == rows[1].input_shapes == [[5]]
    assert all(row.time_range.elapsed_us() > 0 for row in rows)
    assert all(row.time_range.end <= rows[-1].time_range.start for row in rows[:-1])


@check
def flight_recorder(device):
    def states():
        dump = torch._C._distributed_c10d._dump_fr_trace_json(backend="tutti")
        entries = json.loads(dump)["entries"]
        return [(e["profiling_name"], e["state"]) for e in entries if "seen" in e["process_group"]]

    needs_newer_pytorch()
    group, rank, tensor = dist.new_group(group_desc="seen"), dist.get_rank(), torch.ones(1)
    earlier = len(states())
    dist.all_reduce(tensor, group=group)
    if rank < 2:
        (dist.send if rank else dist.recv)(tensor, 1 - rank, group)
    if rank == 1:
        wait_for_event("dumped")
    work = dist.broadcast(tensor, 1, group, async_op=True)
    if rank == 0:
        assert states()[-1] == ("tutti:broadcast", "scheduled")
        set_event("dumped")
    work.wait()
    dist.barrier(group)
    dist.destroy_process_group(group)  # also waits for the threads that report ends
    mine = states()[earlier:]
    assert len(mine) == 3 + (rank < 2) and {state for _, state in mine} == {"completed"}


@check
def names(device):
    world, rank = dist.group.WORLD, dist.get_rank()
    assert world.name() == world._get_backend_name() == "tutti"
    assert dist.new_group(backend="gloo").name() == "gloo"
    named = dist.new_group(group_desc="stage 1")
    part = world.split_group([0, 1, 2], timedelta(seconds=60), None, "part", "é" * 200)
    assert part.name() == part._get_backend(torch.device(device)).options.backend == "tutti"
    for group, name in [
        (named, rf"group {named.group_name} \(stage 1\)"),
        (part, r"group part \(éé"),
        (world, r"group 0 \(default_pg\)"),
    ]:
        with pytest.raises(tutti.MismatchError, match=name):
            group.allreduce([torch.ones(1 + rank)]).wait()
    part.shutdown()


@check
def compiled_ddp_with_buffers(device):
    from torch._dynamo import convert_frame

    torch._dynamo.reset()
    model = torch.nn.parallel.DistributedDataParallel(network(device))
    compiled = torch.compile(model, backend="eager")
    for step in range(2):
        compiled(values(device, 4, 8, dtype=torch.float64, seed=step)).sum().backward()
    files = {code().co_filename for code in convert_frame.input_codes.seen if code()}
    assert files and not [name for name in files if name.startswith(tutti.__path__[0])]
    gradients = several(device, 33, 8, dtype=torch.float64)
    dist.all_gather(gradients, model.module[0].weight.grad)
    assert all(torch.equal(gradients[0], other) for other in gradients)
