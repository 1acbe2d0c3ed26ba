"""Importing this registers the backend "tutti" of torch.distributed, for CPU and CUDA tensors."""

import torch.distributed as dist

from tutti.torch._faults import faulty_ranks
from tutti.torch._registration import create_backend
from tutti.torch._shrink import shrink

__all__ = ["faulty_ranks", "register", "shrink"]


def register() -> None:
    """Importing does this. PyTorch's newer releases also call it, as an entry point."""
    dist.Backend.register_backend(
        "tutti", create_backend, extended_api=True, devices=["cpu", "cuda"]
    )


register()
