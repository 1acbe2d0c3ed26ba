"""A job in which rank 1 makes another call than the rest (`mismatch`) or is killed (`kill`)."""

import os
import signal
import sys

import torch
import torch.distributed as dist
from scenarios import GPU, RANK

torch.cuda.set_device(GPU)
dist.init_process_group("nccl")
for step in range(5):
    fault = sys.argv[1] if step == 2 and RANK == 1 else None
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    gradient = torch.ones(999 if fault == "mismatch" else 1000, device="cuda")
    dist.all_reduce(gradient)
    total = gradient.sum().item()
    print(f"rank {RANK} {'did' if step < 2 else 'went on after'} step {step}, with {total}")
