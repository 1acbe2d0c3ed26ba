"""All-reduce of sparse tensors in COO form.

The ranks exchange their indices, and all-reduce dense values for the union of them. So each gets
the bits of a dense all-reduce, whatever the operator.
"""

import struct

import torch
from torch import Tensor

from tutti import Communicator, MismatchError, Op
from tutti.torch import _jobs

COLLECTIVES = 3

_HEADER = struct.Struct("q248s")  # the number of entries, and the shape as text


def _entry_counts(comm: Communicator, local: Tensor) -> list[int]:
    shape = f"{tuple(local.shape)} with sparse_dim={local.sparse_dim()}"
    headers = bytearray(_HEADER.size * comm.size)
    comm.allgather(_HEADER.pack(local._nnz(), shape.encode()), out=headers)
    counts, padded = zip(*_HEADER.iter_unpack(headers), strict=True)
    shapes = [text.rstrip(b"\0").decode() for text in padded]
    if others := [rank for rank, text in enumerate(shapes) if text != shapes[0]]:
        raise MismatchError(
            f"all_reduce: rank 0 has a sparse tensor of shape {shapes[0]}, but rank {others[0]} "
            f"has {shapes[others[0]]}",
            others,
        )
    return list(counts)


def _reduced(comm: Communicator, local: Tensor, op: Op) -> Tensor:
    counts = _entry_counts(comm, local)
    indices = comm.allgatherv(local.indices().t().contiguous(), counts)
    positions = indices.new_zeros(len(indices))  # in the dense tensor, so sorted as COO wants
    for axis in range(local.sparse_dim()):
        positions = positions * local.shape[axis] + indices[:, axis]
    union, places = positions.unique(return_inverse=True)
    merged = indices.new_empty(len(union), local.sparse_dim())
    merged[places] = indices
    values = local.values().new_zeros(len(union), *local.values().shape[1:])
    values[places.split(counts)[comm.rank]] = local.values()
    _jobs.allreduce(comm, values, op)
    # The public constructor warns about unchecked invariants, on some releases whatever it is told.
    return torch.ops.aten._sparse_coo_tensor_unsafe(
        merged.t().contiguous(),
        values,
        local.shape,
        dtype=values.dtype,
        layout=torch.sparse_coo,
        device=values.device,
        is_coalesced=True,
    )


def allreduce(comm: Communicator, tensors: list[Tensor], local: Tensor, op: Op) -> None:
    """Reduces `local`, and replaces each tensor's indices and values with the result."""
    with torch.no_grad():
        result = _reduced(comm, local.coalesce(), op)
    for tensor in tensors:
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            tensor.copy_(result)
