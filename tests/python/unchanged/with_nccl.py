"""One group for both devices, and a mesh, whose groups PyTorch splits off a bound group."""

import os

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional

gpu = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(gpu)
dist.init_process_group("cpu:gloo,cuda:nccl", device_id=gpu)
size = dist.get_world_size()
for group in dist.group.WORLD, *dist.init_device_mesh("cuda", (1, size)).get_all_groups():
    assert "NCCL" in type(group._get_backend(gpu)).__name__
    assert not isinstance(group._get_backend(torch.device("cpu")), dist.ProcessGroupGloo)
    for device in "cpu", gpu:
        ones = torch.ones(1, device=device)
        assert functional.all_reduce(ones, "sum", group) == group.size()
        dist.all_reduce(ones, group=group)
        assert ones == group.size()
        model = torch.nn.Linear(1, 1, device=device)
        parallel = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
        parallel(torch.full((1, 1), 2.0 * group.rank(), device=device)).backward()
        assert model.weight.grad == group.size() - 1
    dist.barrier(group)
dist.barrier(dist.new_group(backend="gloo"))
dist.destroy_process_group()
print("both halves work", flush=True)
