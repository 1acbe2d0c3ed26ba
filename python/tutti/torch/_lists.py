"""Collectives with a tensor for each rank.

On the host the library addresses the tensors themselves, as parts at offsets from the lowest one.
Other lists are staged through one buffer. Each rank chooses alone, so both ways make the same call.
"""

import itertools
from array import array
from collections.abc import Sequence

from torch import Tensor

from tutti import Communicator, Op, _core
from tutti._elements import ELEMENTS, INDEX_BY_NAME, Element, named_operator
from tutti._groups import this_thread
from tutti.torch import _jobs
from tutti.torch._tensors import (
    buffer_for,
    buffer_for_all,
    fill,
    fill_all,
    flat,
    is_packed,
    joined,
    lengths,
    packed,
)

Tensors = Sequence[Tensor]

# Below this many bytes in a part, staging costs less than the fixed-size calls' algorithms gain.
_LEAST_ADDRESSED = 32 << 10


def _element(tensor: Tensor) -> Element | None:
    index = INDEX_BY_NAME.get(str(tensor.dtype).removeprefix("torch."))
    return None if index is None else ELEMENTS[index]


def _is_long(part: Tensor) -> bool:
    """Whether to make the variable-size call. The same on all ranks whose calls match."""
    return part.is_cpu and part.nbytes >= _LEAST_ADDRESSED and _element(part) is not None


def _are_addressable(*tensors: Tensor) -> bool:
    dtype, ranges = tensors[0].dtype, []
    for tensor in tensors:
        if not (tensor.is_cpu and tensor.dtype is dtype and is_packed(tensor)):
            return False
        start = tensor.data_ptr()
        if start % dtype.itemsize:
            return False
        if size := tensor.nbytes:
            ranges.append((start, start + size))
    ranges.sort()
    apart = all(one[1] <= other[0] for one, other in itertools.pairwise(ranges))
    return apart and _element(tensors[0]) is not None


def _table(tensors: Tensors, unit: int) -> tuple[int, bytes]:
    """The lowest address, and the counts followed by the offsets from it."""
    counts = [tensor.nbytes // unit for tensor in tensors]
    starts = [tensor.data_ptr() for tensor in tensors]
    lowest = min(itertools.compress(starts, counts), default=0)
    offsets = [max(start - lowest, 0) // unit for start in starts]
    return lowest, array("Q", counts + offsets).tobytes()


def _issue(
    comm: Communicator, kind: int, inputs: Tensors, outputs: Tensors, op: Op = "sum", root: int = 0
) -> None:
    element = _element((inputs or outputs)[0])
    assert element is not None
    code = named_operator(op, element) if isinstance(op, str) else op
    tables = _table(inputs, element.native_size), _table(outputs, element.native_size)
    this_thread.submitted += 1
    _core.issue_parts(comm._handle, kind, *tables, element.native, element.compared, code, root)


def _issue_rooted(
    comm: Communicator, kind: int, inputs: Tensors, outputs: Tensors, root: int
) -> None:
    tensors = [*inputs, *outputs]
    if _are_addressable(*tensors):
        _issue(comm, kind, inputs, outputs, root=root)
        return
    staged = buffer_for_all(tensors).split_with_sizes(lengths(tensors))
    sources, targets = staged[: len(inputs)], staged[len(inputs) :]
    for source, tensor in zip(sources, inputs, strict=True):
        fill(source.view_as(tensor), tensor)
    _issue(comm, kind, sources, targets, root=root)
    for tensor, target in zip(outputs, targets, strict=True):
        fill(tensor, target.view_as(tensor))


def allgather(comm: Communicator, outputs: Tensors, tensor: Tensor) -> None:
    counts, own = lengths(outputs), outputs[comm.rank]
    is_fixed = len(set(counts)) == 1 and not _is_long(own)
    data = packed(tensor)
    if not is_fixed and (data.dtype, data.numel()) == (own.dtype, own.numel()):
        beside = () if data.data_ptr() == own.data_ptr() else (data,)  # or else in place
        if _are_addressable(*outputs, *beside):
            _issue(comm, _core.ALLGATHERV, [data], outputs)
            return
    whole = buffer_for_all(outputs)
    if is_fixed:
        _jobs.allgather(comm, whole, data)
    else:
        comm.allgatherv(flat(data), counts, out=whole)
    fill_all(outputs, whole)


def reduce_scatter(comm: Communicator, output: Tensor, inputs: Tensors, op: Op) -> None:
    counts = lengths(inputs)
    if counts[comm.rank] == output.numel() and _are_addressable(output, *inputs):
        _issue(comm, _core.REDUCE_SCATTERV, inputs, [output], op)
        return
    buffer = buffer_for(output)
    comm.reduce_scatterv(joined(inputs), counts, op, out=flat(buffer))
    fill(output, buffer)


def alltoall(comm: Communicator, outputs: Tensors, inputs: Tensors) -> None:
    if _are_addressable(*inputs, *outputs):
        _issue(comm, _core.ALLTOALLV, inputs, outputs)
        return
    whole = buffer_for_all(outputs)
    comm.alltoallv(joined(inputs), lengths(inputs), lengths(outputs), out=whole)
    fill_all(outputs, whole)


def gather(comm: Communicator, outputs: Tensors, tensor: Tensor, root: int) -> None:
    """Only the root has outputs."""
    if _is_long(tensor):
        _issue_rooted(comm, _core.GATHER, [tensor], outputs, root)
        return
    whole = buffer_for_all(outputs) if outputs else None
    comm.gather(flat(packed(tensor)), root, out=whole)
    if whole is not None:
        fill_all(outputs, whole)


def scatter(comm: Communicator, output: Tensor, inputs: Tensors, root: int) -> None:
    """Only the root has inputs."""
    if _is_long(output):
        _issue_rooted(comm, _core.SCATTER, inputs, [output], root)
        return
    buffer = buffer_for(output)
    comm.scatter(joined(inputs) if inputs else None, root, out=flat(buffer))
    fill(output, buffer)
