"""Finds the entries of a coalesced call that repeat or overlap others."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tutti import ArgumentError
from tutti._storage import span


class _Use(NamedTuple):
    start: int
    end: int
    entry: int
    written: bool
    tensor: Tensor


def _elements(tensor: Tensor) -> Hashable:
    layout = tensor.numel() if tensor.is_contiguous() else (tensor.shape, tensor.stride())
    return tensor.data_ptr(), tensor.dtype, layout, tensor.is_conj(), tensor.is_neg()


def _clusters(uses: list[_Use]) -> Iterator[list[_Use]]:
    """Groups the uses whose address ranges overlap, directly or through others."""
    cluster: list[_Use] = []
    end = 0
    for use in sorted(uses, key=lambda use: use.start):
        if cluster and use.start >= end:
            yield cluster
            cluster = []
        cluster.append(use)
        end = max(end, use.end)
    yield cluster


def _check_apart(cluster: list[_Use]) -> None:
    """Ranges can overlap without sharing an element, as columns do, so elements are marked."""
    start, end = cluster[0].start, max(use.end for use in cluster)
    sizes = {use.tensor.itemsize for use in cluster}
    aligned = all((use.start - start) % min(sizes) == 0 for use in cluster)
    unit = min(sizes) if aligned else 1
    writers = torch.zeros((end - start) // unit, dtype=torch.int32, device="cpu")
    for use in sorted(cluster, key=lambda use: not use.written):
        units = use.tensor.itemsize // unit
        strides = [stride * units for stride in use.tensor.stride()]
        marks = writers.as_strided(
            (*use.tensor.shape, units), (*strides, 1), (use.start - start) // unit
        )
        if other := int(marks.masked_fill(marks == use.entry + 1, 0).max()):
            first, second = sorted([other - 1, use.entry])
            raise ArgumentError(f"a list's entries {first} and {second} overlap, but differ")
        if use.written:
            marks.fill_(use.entry + 1)


def repeats(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[bool]:
    """Whether each pair equals an earlier one. No output may overlap another pair otherwise."""
    first_of: dict[Hashable, int] = {}
    uses, repeated = [], []
    for entry, (output, tensor) in enumerate(zip(outputs, inputs, strict=True)):
        pair = (output,) if tensor is output else (output, tensor)
        repeated.append(first_of.setdefault(tuple(map(_elements, pair)), entry) != entry)
        for used in pair:
            if used.numel() and not repeated[-1]:
                start = used.data_ptr()
                uses.append(_Use(start, start + span(used), entry, used is output, used))
    for cluster in _clusters(uses):
        if len({use.entry for use in cluster}) > 1 and any(use.written for use in cluster):
            _check_apart(cluster)
    return repeated
