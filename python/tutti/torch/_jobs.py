"""Collectives on one input and one output, of any layout.

They pass flat tensors, so that the ranks compare types but not shapes, as PyTorch asks. Those that
return a tensor may be in a group: the caller fills the output from it once the call has run.
"""

from torch import Tensor

from tutti import Communicator, Op, _core
from tutti._core import flat_fast_path
from tutti.torch._tensors import buffer_for, fill, flat, packed, packed_beside


def allreduce(comm: Communicator, tensor: Tensor, op: Op) -> None:
    if flat_fast_path(comm._handle, _core.ALLREDUCE, tensor, tensor, None, op, 0) is None:
        buffer = packed(tensor)
        data = flat(buffer)
        comm.allreduce(data, op, out=data)
        fill(tensor, buffer)


def reduce(comm: Communicator, tensor: Tensor, op: Op, root: int) -> None:
    buffer = packed(tensor)
    data = flat(buffer)
    if comm.reduce(data, op, root, out=data) is not None:
        fill(tensor, buffer)


def broadcast(comm: Communicator, tensor: Tensor, root: int) -> None:
    if flat_fast_path(comm._handle, _core.BROADCAST, tensor, tensor, None, "sum", root) is None:
        buffer = packed(tensor) if comm.rank == root else buffer_for(tensor)
        data = flat(buffer)
        comm.broadcast(data, root, out=data)
        if comm.rank != root:
            fill(tensor, buffer)


def allgather(comm: Communicator, output: Tensor, tensor: Tensor) -> Tensor:
    buffer = buffer_for(output)
    data = packed_beside(tensor, buffer, comm.rank * tensor.nbytes)
    if flat_fast_path(comm._handle, _core.ALLGATHER, data, buffer, None, "sum", 0) is None:
        comm.allgather(flat(data), out=flat(buffer))
    return buffer


def reduce_scatter(comm: Communicator, output: Tensor, tensor: Tensor, op: Op) -> Tensor:
    buffer = buffer_for(output)
    data = packed_beside(tensor, buffer, -comm.rank * output.nbytes)
    if flat_fast_path(comm._handle, _core.REDUCE_SCATTER, data, buffer, None, op, 0) is None:
        comm.reduce_scatter(flat(data), op, out=flat(buffer))
    return buffer


def gather(comm: Communicator, output: Tensor, tensor: Tensor, root: int) -> None:
    buffer = buffer_for(output)
    data = packed_beside(tensor, buffer, root * tensor.nbytes)
    if comm.gather(flat(data), root, out=flat(buffer)) is not None:
        fill(output, buffer)


def alltoall(
    comm: Communicator, output: Tensor, tensor: Tensor, sent: list[int], received: list[int]
) -> None:
    """The variable form, since other ranks may give split sizes where this one does not."""
    buffer = buffer_for(output)
    data = packed_beside(tensor, buffer, 0 if sent == received else None)
    comm.alltoallv(flat(data), sent, received, out=flat(buffer))
    fill(output, buffer)
