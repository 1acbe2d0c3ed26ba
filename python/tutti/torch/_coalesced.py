"""Several collectives of one kind in one call."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import tutti
from tutti import ArgumentError, Communicator
from tutti._groups import skip
from tutti.torch._overlap import repeats
from tutti.torch._reductions import operator_in
from tutti.torch._runner import Call
from tutti.torch._tensors import fill, flat, packed

# Issues the call for an output and an input, and gives the buffer to fill the output from.
Pair = Callable[[Communicator, Tensor, Tensor], Tensor]


def pairs(kind: int, pair: Pair, outputs: list[Tensor], inputs: list[Tensor], options: Any) -> Call:
    """One group, with a call for each distinct pair."""
    if len(outputs) != len(inputs):
        raise ArgumentError(f"a call has {len(inputs)} inputs, but {len(outputs)} outputs")

    def job(comm: Communicator, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        results = []
        alone = len(inputs) == 1  # as for each functional collective
        repeated = [False] if alone else repeats(outputs, inputs)
        with contextlib.nullcontext() if alone else tutti.group():
            for output, tensor, again in zip(outputs, inputs, repeated, strict=True):
                if again:
                    skip(comm._handle, kind)
                else:
                    results.append((output, pair(comm, output, tensor)))
            # Marks the end, or a longer list on another rank would run into this rank's next call.
            skip(comm._handle, kind)
        for output, buffer in results:
            fill(output, buffer)

    return Call(job, inputs, outputs, options, len(inputs) + 1)


def allreduce(tensors: list[Tensor], options: Any) -> Call:
    operator = operator_in(options)
    # A list has one operator, and a factor or a sum of bools makes that depend on the type.
    by_type = options is not None and options.reduceOp.op == dist.ReduceOp.PREMUL_SUM
    keys = [t.dtype if by_type else t.dtype is torch.bool for t in tensors]
    lists = dict.fromkeys(keys)

    def job(comm: Communicator, _: list[Tensor], tensors: list[Tensor]) -> None:
        repeated = repeats(tensors, tensors)
        buffers = {i: packed(tensor) for i, tensor in enumerate(tensors) if not repeated[i]}
        with tutti.group():
            for key in lists:
                entries: list[Tensor | None] = [None] * len(tensors)
                for i, buffer in buffers.items():
                    entries[i] = flat(buffer) if keys[i] == key else None
                comm.allreduce_list(entries, operator(tensors[keys.index(key)]))
        for i, buffer in buffers.items():
            fill(tensors[i], buffer)

    return Call(job, [], tensors, options, len(lists))
