"""Scenarios that train a model across the ranks, and compare each step's loss with that of a
single process on the whole batch."""

import functools

import torch
import torch.distributed as dist
import transformer
from scenarios import GPU, RANK, RANKS
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import init_device_mesh

DEVICE = torch.device("cuda", GPU)
STEPS = 8
TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 2e-2}  # of each step's loss


def summed(tensor, op=ReduceOp.SUM, group=None):
    dist.all_reduce(tensor, op, group)
    return tensor


def train(trainer):
    return torch.stack([trainer.step() for _ in range(STEPS)])


@functools.cache
def losses_alone(dtype):
    return train(transformer.Trainer(transformer.make_model(DEVICE, dtype)))


def compare(losses, dtype):
    alone = losses_alone(dtype)
    error = ((losses - alone).abs() / alone).max().item()
    remark = f"[{dtype}: loss {losses[0]:.3f} to {losses[-1]:.5f}, at most {error:.1e} from alone]"
    assert losses[-1] < 0.8 * losses[0], remark
    assert error < TOLERANCE[dtype], f"{remark} {losses} {alone}"
    return remark


def train_in_shares(wrap):
    mesh = init_device_mesh(DEVICE.type, (RANKS,))
    remarks = []
    for dtype in TOLERANCE:
        model = wrap(transformer.make_model(DEVICE, dtype), mesh)
        losses = train(transformer.Trainer(model, RANK, RANKS))
        remarks.append(compare(summed(losses) / RANKS, dtype))
    return " ".join(remarks)


def ddp():
    return train_in_shares(transformer.replicate)


def fsdp2():
    return train_in_shares(transformer.shard)
