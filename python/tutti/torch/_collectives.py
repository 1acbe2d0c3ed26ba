"""The methods that PyTorch calls on a backend, under the names of both older and newer releases."""

import itertools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

import tutti
from tutti import ArgumentError, Communicator
from tutti.torch._meeting import GroupOptions
from tutti.torch._runner import Runner
from tutti.torch._tensors import (
    fill,
    fill_all,
    flat,
    joined,
    lengths,
    packed,
    room_for,
    room_for_all,
)
from tutti.torch._work import Finished

Item = TypeVar("Item")
Options = Any  # one of PyTorch's classes of options, or None

Operand = Callable[[Tensor], tuple[Tensor, tutti.Op]]  # what is to be reduced of an input, and how


def _plain(op: tutti.Op) -> Operand:
    return lambda tensor: (packed(tensor), op)


_OPERANDS = {
    dist.ReduceOp.SUM: _plain("sum"),
    dist.ReduceOp.PRODUCT: _plain("prod"),
    dist.ReduceOp.MIN: _plain("min"),
    dist.ReduceOp.MAX: _plain("max"),
    dist.ReduceOp.AVG: _plain("avg"),
    dist.ReduceOp.BAND: _plain("band"),
    dist.ReduceOp.BOR: _plain("bor"),
    dist.ReduceOp.BXOR: _plain("bxor"),
}


def _only(items: Sequence[Item]) -> Item:
    if len(items) != 1:
        raise ArgumentError(f"tutti takes one tensor for each rank, not a list of {len(items)}")
    return items[0]


def _operator(options: Options) -> Operand:
    if operand := _OPERANDS.get(dist.ReduceOp.SUM if options is None else options.reduceOp.op):
        return operand
    factor = options.reduceOp.__getstate__()[1]
    if isinstance(factor, Tensor) and factor.is_cuda:
        factor = factor.clone()
        return lambda tensor: (packed(tensor.detach() * factor.to(tensor.dtype).view(())), "sum")
    value = float(factor)
    return lambda tensor: (
        packed(tensor),
        tutti.PremulSum(torch.tensor(value, dtype=tensor.dtype, device="cpu")),
    )


def _pairwise(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], call: Callable[[Tensor, Tensor], object]
) -> None:
    """Calls `call(buffer, input)` for each pair, as one group, and fills the outputs."""
    buffers = [room_for(output) for output in outputs]
    if len(inputs) == 1:
        call(buffers[0], inputs[0])
    else:
        with tutti.group():
            for buffer, tensor in zip(buffers, inputs, strict=True):
                call(buffer, tensor)
    for output, buffer in zip(outputs, buffers, strict=True):
        fill(output, buffer)


def _rows(tensor: Tensor, splits: Sequence[int], size: int) -> list[int]:
    """An all-to-all's parts, in elements."""
    rows = len(tensor)
    if not splits and rows % size:
        raise ArgumentError(f"a tensor's {rows} rows do not divide by the {size} ranks")
    if splits and (len(splits) != size or sum(splits) != rows):
        raise ArgumentError(f"the split sizes {splits} do not fit {rows} rows and {size} ranks")
    return [count * tensor.shape[1:].numel() for count in splits or [rows // size] * size]


class Collectives:
    def __init__(self, group: GroupOptions) -> None:
        self._runner = Runner(group)
        self._rank = group.group_rank
        self._size = group.group_size
        self._monitored = itertools.count()

    def _one_for_each_rank(self, tensors: list[Tensor]) -> list[Tensor]:
        if len(tensors) != self._size:
            raise ArgumentError(f"a list has {len(tensors)} tensors, for {self._size} ranks")
        return tensors

    def _alike_for_each_rank(self, tensors: list[Tensor], model: Tensor) -> list[Tensor]:
        if set(lengths(self._one_for_each_rank(tensors))) != {model.numel()}:
            raise ArgumentError(
                f"a list's tensors have {lengths(tensors)} elements, but need {model.numel()} each"
            )
        return tensors

    def allreduce(self, tensors: list[Tensor], opts: Options = None) -> Finished:
        tensor, operand = _only(tensors), _operator(opts)

        def job(comm: Communicator) -> None:
            data, op = operand(tensor)
            fill(tensor, comm.allreduce(data, op, out=data))

        return self._runner.run(job, [], tensors, opts)

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Options = None) -> Finished:
        operand = _operator(opts)

        def job(comm: Communicator) -> None:
            with tutti.group():
                sums = [comm.allreduce(data, op, out=data) for data, op in map(operand, tensors)]
            for tensor, data in zip(tensors, sums, strict=True):
                fill(tensor, data)

        return self._runner.run(job, [], tensors, opts)

    def reduce(self, tensors: list[Tensor], opts: Options) -> Finished:
        tensor, operand, root = _only(tensors), _operator(opts), opts.rootRank

        def job(comm: Communicator) -> None:
            data, op = operand(tensor)
            if comm.reduce(data, op, root, out=data) is not None:
                fill(tensor, data)

        return self._runner.run(job, [], tensors, opts)

    def broadcast(self, tensors: list[Tensor], opts: Options) -> Finished:
        tensor, root = _only(tensors), opts.rootRank

        def job(comm: Communicator) -> None:
            data = packed(tensor) if comm.rank == root else room_for(tensor)
            comm.broadcast(data, root, out=data)
            if comm.rank != root:
                fill(tensor, data)

        return self._runner.run(job, [], tensors, opts)

    def allgather(
        self, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], opts: Options = None
    ) -> Finished:
        outputs, tensor = self._one_for_each_rank(_only(output_tensors)), _only(input_tensors)

        def job(comm: Communicator) -> None:
            data, whole, counts = flat(packed(tensor)), room_for_all(outputs), lengths(outputs)
            if len(set(counts)) == 1:
                comm.allgather(data, out=whole)
            else:
                comm.allgatherv(data, counts, out=whole)
            fill_all(outputs, whole)

        return self._runner.run(job, input_tensors, outputs, opts)

    def allgather_coalesced(
        self, output_lists: list[list[Tensor]], input_list: list[Tensor], opts: Options = None
    ) -> Finished:
        if [lengths(outputs) for outputs in output_lists] != [lengths(input_list)] * self._size:
            raise ArgumentError("each rank needs a list of outputs with the sizes of the inputs")
        outputs = [output for outputs in output_lists for output in outputs]

        def job(comm: Communicator) -> None:
            fill_all(outputs, comm.allgather(joined(input_list), out=room_for_all(outputs)))

        return self._runner.run(job, input_list, outputs, opts)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Finished:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Options = None
    ) -> Finished:
        def job(comm: Communicator) -> None:
            _pairwise(
                outputs, inputs, lambda out, data: comm.allgather(flat(packed(data)), out=flat(out))
            )

        return self._runner.run(job, inputs, outputs, opts)

    def reduce_scatter(
        self, output_tensors: list[Tensor], input_tensors: list[list[Tensor]], opts: Options = None
    ) -> Finished:
        output, inputs = _only(output_tensors), self._one_for_each_rank(_only(input_tensors))
        operand = _operator(opts)

        def job(comm: Communicator) -> None:
            (data, op), buffer = operand(joined(inputs)), room_for(output)
            comm.reduce_scatterv(data, lengths(inputs), op, out=flat(buffer))
            fill(output, buffer)

        return self._runner.run(job, inputs, output_tensors, opts)

    def reduce_scatter_single(
        self, output: Tensor, tensor: Tensor, opts: Options = None
    ) -> Finished:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Options = None
    ) -> Finished:
        operand = _operator(opts)

        def job(comm: Communicator) -> None:
            def call(out: Tensor, tensor: Tensor) -> None:
                data, op = operand(tensor)
                comm.reduce_scatter(flat(data), op, out=flat(out))

            _pairwise(outputs, inputs, call)

        return self._runner.run(job, inputs, outputs, opts)

    def gather(
        self, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], opts: Options
    ) -> Finished:
        tensor, root = _only(input_tensors), opts.rootRank
        outputs = (
            self._alike_for_each_rank(_only(output_tensors), tensor) if self._rank == root else []
        )

        def job(comm: Communicator) -> None:
            whole = room_for_all(outputs) if outputs else None
            comm.gather(flat(packed(tensor)), root, out=whole)
            if whole is not None:
                fill_all(outputs, whole)

        return self._runner.run(job, input_tensors, outputs, opts)

    def gather_single(self, output: Tensor, tensor: Tensor, opts: Options) -> Finished:
        root = opts.rootRank

        def job(comm: Communicator) -> None:
            buffer = room_for(output)
            if comm.gather(flat(packed(tensor)), root, out=flat(buffer)) is not None:
                fill(output, buffer)

        return self._runner.run(job, [tensor], [output], opts)

    def scatter(
        self, output_tensors: list[Tensor], input_tensors: list[list[Tensor]], opts: Options
    ) -> Finished:
        output, root = _only(output_tensors), opts.rootRank
        inputs = (
            self._alike_for_each_rank(_only(input_tensors), output) if self._rank == root else []
        )

        def job(comm: Communicator) -> None:
            buffer = room_for(output)
            comm.scatter(joined(inputs) if inputs else None, root, out=flat(buffer))
            fill(output, buffer)

        return self._runner.run(job, inputs, output_tensors, opts)

    def alltoall(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Options = None
    ) -> Finished:
        sent = lengths(self._one_for_each_rank(inputs))
        received = lengths(self._one_for_each_rank(outputs))

        def job(comm: Communicator) -> None:
            fill_all(
                outputs, comm.alltoallv(joined(inputs), sent, received, out=room_for_all(outputs))
            )

        return self._runner.run(job, inputs, outputs, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_splits: list[int],
        input_splits: list[int],
        opts: Options = None,
    ) -> Finished:
        sent = _rows(tensor, input_splits, self._size)
        received = _rows(output, output_splits, self._size)

        def job(comm: Communicator) -> None:
            # The variable form, since other ranks may give split sizes where this one does not.
            buffer = room_for(output)
            comm.alltoallv(flat(packed(tensor)), sent, received, out=flat(buffer))
            fill(output, buffer)

        return self._runner.run(job, [tensor], [output], opts)

    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def barrier(self, opts: Options = None) -> Finished:
        return self._runner.barrier(opts)

    def monitored_barrier(self, opts: Options, wait_all_ranks: bool = False) -> None:
        """Each rank names all those that did not come in time."""
        store, number = self._runner.store, next(self._monitored)
        keys = [f"monitored/{rank}" for rank in range(self._size)]
        store.add(keys[self._rank], 1)
        timeout = opts if isinstance(opts, timedelta) else opts.timeout
        try:
            self.barrier().wait(timeout)
        except tutti.TimedOutError as error:
            absent = [rank for rank, key in enumerate(keys) if store.add(key, 0) <= number]
            message = f"monitored_barrier: ranks {absent} did not come, and {error}"
            raise tutti.TimedOutError(message, absent) from None

    def send(self, tensors: list[Tensor], peer: int, tag: int) -> Finished:
        return self._runner.messages.send(_only(tensors), peer, tag)

    def recv(self, tensors: list[Tensor], peer: int, tag: int) -> Finished:
        return self._runner.messages.receive(_only(tensors), peer, tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Finished:
        return self._runner.messages.receive(_only(tensors), None, tag)

    def set_timeout(self, timeout: timedelta) -> None:
        self._runner.set_timeout(timeout)

    def abort(self) -> None:
        self._runner.abort()

    def shutdown(self) -> None:
        self._runner.close()

    def getBackendName(self) -> str:  # noqa: N802
        return "tutti"
