"""Three ranks on Gloo, of which rank 0 dies under DDP, and the store with it."""

import os
import signal

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank = dist.get_rank()
module = torch.nn.Linear(1, 1, bias=False)
model = DistributedDataParallel(module)
pair = dist.new_group([1, 2])
if rank == 2:
    pair = dist.shrink_group([0], pair)
    assert dist.get_process_group_ranks(pair) == [2]
if rank == 0:
    dist.barrier()
    os.kill(os.getpid(), signal.SIGKILL)
try:
    dist.barrier()
    model(torch.ones(1)).backward()
except RuntimeError as error:
    assert "(global ranks at fault: 0)" in str(error)
    dist.shrink_group([0])

assert (dist.get_rank(), dist.get_world_size()) == (rank - 1, 2)
assert dist.get_backend() == dist.group.WORLD.name() == "gloo"
model = DistributedDataParallel(module, process_group=dist.new_group())
model.zero_grad()
model(torch.tensor([float(rank)])).backward()
assert module.weight.grad == 1.5
dist.monitored_barrier()
dist.destroy_process_group()
os.write(1, b"went on\n")
