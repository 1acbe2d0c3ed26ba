"""From PyTorch's reduce operations to the package's operators."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import tutti
from tutti._elements import OpName

Operator = Callable[[Tensor], tutti.Op]  # a factor must be given the type of its tensor

_NAMES: dict[object, OpName] = {
    dist.ReduceOp.SUM: "sum",
    dist.ReduceOp.PRODUCT: "prod",
    dist.ReduceOp.MIN: "min",
    dist.ReduceOp.MAX: "max",
    dist.ReduceOp.AVG: "avg",
    dist.ReduceOp.BAND: "band",
    dist.ReduceOp.BOR: "bor",
    dist.ReduceOp.BXOR: "bxor",
}
# Hashing an operation takes half as long as asking for its type and comparing that.
NAMES_BY_HASH = {hash(dist.ReduceOp(op)): name for op, name in _NAMES.items()}

# What an operator does to two tensors of one rank. The others add them.
_LOCALLY: dict[object, Callable[[Tensor, Tensor], Tensor]] = {
    "prod": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}


def _scalar(factor: float, dtype: torch.dtype) -> Tensor:
    """The factor may be rounded, but must not be cut off, or underflow or overflow."""
    if dtype.is_complex or dtype is torch.bool:
        raise tutti.ArgumentError(f"PREMUL_SUM takes real numbers, not {dtype}")
    if dtype.is_floating_point:
        scalar = torch.tensor(factor, dtype=torch.float64, device="cpu").to(dtype)
        rounded, precision = scalar.item(), torch.finfo(dtype).eps
        if math.isnan(factor) or math.isclose(rounded, factor, rel_tol=precision):
            return scalar
    elif torch.iinfo(dtype).min <= factor <= torch.iinfo(dtype).max and factor == int(factor):
        return torch.tensor(int(factor), dtype=dtype, device="cpu")
    raise tutti.ArgumentError(
        f"PREMUL_SUM's factor {factor} does not fit {dtype}; reduce a tensor of a wider float type"
    )


def _always_fits(source: torch.dtype, target: torch.dtype) -> bool:
    if source.is_floating_point and target.is_floating_point:
        return torch.finfo(target).tiny <= torch.finfo(source).tiny
    return source is target


def _premul_sum(factor: float | Tensor, tensor: Tensor) -> tutti.PremulSum:
    if not isinstance(factor, Tensor):
        return tutti.PremulSum(_scalar(factor, tensor.dtype))
    factor.record_stream(torch.cuda.current_stream(factor.device))
    if factor.device == tensor.device and _always_fits(factor.dtype, tensor.dtype):
        return tutti.PremulSum(factor.to(tensor.dtype))
    return tutti.PremulSum(_scalar(factor.item(), tensor.dtype))


def operator_in(options: Any) -> Operator:
    """`options` are PyTorch's for a reduction, or None."""
    if options is None:
        return lambda _: "sum"
    op = options.reduceOp
    if name := NAMES_BY_HASH.get(hash(op)):
        return lambda _: name
    factor = op.__getstate__()[1]
    if isinstance(factor, Tensor):
        factor = factor.detach().clone() if factor.is_cuda else factor.item()
    return lambda tensor: _premul_sum(factor, tensor)


def combined(tensors: list[Tensor], op: tutti.Op) -> Tensor:
    """This rank's contribution: its tensor, or else a new one made of its several."""
    if len(tensors) == 1:
        return tensors[0]
    return functools.reduce(_LOCALLY.get(op, torch.add), [t.detach() for t in tensors])
