"""The methods that PyTorch calls on a backend, under the names of both older and newer releases."""

import functools
import itertools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch.distributed as dist
from torch import Tensor

import tutti
from tutti import ArgumentError, Communicator
from tutti.torch._meeting import GroupOptions
from tutti.torch._overlap import repeats
from tutti.torch._reductions import Operator, operator_for
from tutti.torch._runner import Call, Runner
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
Arguments = ParamSpec("Arguments")
Options = Any  # one of PyTorch's classes of options, or None
Tensors = list[Tensor]


def _collective(
    operation: str,
) -> Callable[
    [Callable[Concatenate["Collectives", Arguments], Call]],
    Callable[Concatenate["Collectives", Arguments], Finished],
]:
    """Makes a method that runs a collective of one that checks its arguments and describes it."""

    def decorate(describe: Callable[..., Call]) -> Callable[..., Finished]:
        @functools.wraps(describe)
        def method(self: "Collectives", *arguments: object, **keywords: object) -> Finished:
            return self._runner.run(operation, describe(self, *arguments, **keywords))

        return method

    return decorate


def _only(items: Sequence[Item]) -> Item:
    if len(items) != 1:
        raise ArgumentError(f"tutti takes one tensor for each rank, not a list of {len(items)}")
    return items[0]


def _operator(options: Options) -> Operator:
    return operator_for(None if options is None else options.reduceOp)


def _pairwise(outputs: Tensors, inputs: Tensors, call: Callable[[Tensor, Tensor], Tensor]) -> None:
    """Calls `call(output, input)` once for each distinct pair, as one group.

    Each output is then filled from the buffer that its call returned.
    """
    if len(outputs) != len(inputs):
        raise ArgumentError(f"a call has {len(inputs)} inputs, but {len(outputs)} outputs")
    if len(inputs) == 1:
        fill(outputs[0], call(outputs[0], inputs[0]))
        return
    results = []
    with tutti.group():
        for output, tensor, repeated in zip(outputs, inputs, repeats(outputs, inputs), strict=True):
            if not repeated:
                results.append((output, call(output, tensor)))
    for output, buffer in results:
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

    # The jobs pass flat tensors, so that the ranks compare types but not shapes, as PyTorch asks.

    def allreduce(self, tensors: Tensors, opts: Options = None) -> Finished:
        return self._allreduce(tensors, opts, coalesced=False)

    def allreduce_coalesced(self, tensors: Tensors, opts: Options = None) -> Finished:
        return self._allreduce(tensors, opts, coalesced=True)

    @_collective("allreduce")
    def _allreduce(self, tensors: Tensors, opts: Options, coalesced: bool) -> Call:
        operator = _operator(opts)

        def job(comm: Communicator, _: Tensors, tensors: Tensors) -> None:
            def call(tensor: Tensor, _: Tensor) -> Tensor:
                buffer = packed(tensor)
                data = flat(buffer)
                comm.allreduce(data, operator(data), out=data)
                return buffer

            _pairwise(tensors, tensors, call)

        return Call(job, [], tensors if coalesced else [_only(tensors)], opts)

    @_collective("reduce")
    def reduce(self, tensors: Tensors, opts: Options) -> Call:
        operator, root = _operator(opts), opts.rootRank

        def job(comm: Communicator, _: Tensors, tensors: Tensors) -> None:
            buffer = packed(tensors[0])
            data = flat(buffer)
            if comm.reduce(data, operator(data), root, out=data) is not None:
                fill(tensors[0], buffer)

        return Call(job, [], [_only(tensors)], opts)

    @_collective("broadcast")
    def broadcast(self, tensors: Tensors, opts: Options) -> Call:
        root = opts.rootRank

        def job(comm: Communicator, _: Tensors, tensors: Tensors) -> None:
            buffer = packed(tensors[0]) if comm.rank == root else room_for(tensors[0])
            data = flat(buffer)
            comm.broadcast(data, root, out=data)
            if comm.rank != root:
                fill(tensors[0], buffer)

        return Call(job, [], [_only(tensors)], opts)

    @_collective("allgather")
    def allgather(
        self, output_tensors: list[Tensors], input_tensors: Tensors, opts: Options = None
    ) -> Call:
        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            data, whole, counts = flat(packed(inputs[0])), room_for_all(outputs), lengths(outputs)
            if len(set(counts)) == 1:
                comm.allgather(data, out=whole)
            else:
                comm.allgatherv(data, counts, out=whole)
            fill_all(outputs, whole)

        outputs = self._one_for_each_rank(_only(output_tensors))
        return Call(job, [_only(input_tensors)], outputs, opts)

    @_collective("allgather")
    def allgather_coalesced(
        self, output_lists: list[Tensors], input_list: Tensors, opts: Options = None
    ) -> Call:
        if [lengths(outputs) for outputs in output_lists] != [lengths(input_list)] * self._size:
            raise ArgumentError("each rank needs a list of outputs with the sizes of the inputs")

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            fill_all(outputs, comm.allgather(joined(inputs), out=room_for_all(outputs)))

        return Call(job, input_list, list(itertools.chain(*output_lists)), opts)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Finished:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    @_collective("allgather")
    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options = None
    ) -> Call:
        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            def call(output: Tensor, tensor: Tensor) -> Tensor:
                buffer = room_for(output)
                comm.allgather(flat(packed(tensor)), out=flat(buffer))
                return buffer

            _pairwise(outputs, inputs, call)

        return Call(job, inputs, outputs, opts)

    @_collective("reduce_scatterv")
    def reduce_scatter(
        self, output_tensors: Tensors, input_tensors: list[Tensors], opts: Options = None
    ) -> Call:
        operator = _operator(opts)

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            data, buffer = joined(inputs), room_for(outputs[0])
            comm.reduce_scatterv(data, lengths(inputs), operator(data), out=flat(buffer))
            fill(outputs[0], buffer)

        inputs = self._one_for_each_rank(_only(input_tensors))
        return Call(job, inputs, [_only(output_tensors)], opts)

    def reduce_scatter_single(
        self, output: Tensor, tensor: Tensor, opts: Options = None
    ) -> Finished:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    @_collective("reduce_scatter")
    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options = None
    ) -> Call:
        operator = _operator(opts)

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            def call(output: Tensor, tensor: Tensor) -> Tensor:
                buffer = room_for(output)
                comm.reduce_scatter(flat(packed(tensor)), operator(tensor), out=flat(buffer))
                return buffer

            _pairwise(outputs, inputs, call)

        return Call(job, inputs, outputs, opts)

    @_collective("gather")
    def gather(self, output_tensors: list[Tensors], input_tensors: Tensors, opts: Options) -> Call:
        tensor, root = _only(input_tensors), opts.rootRank
        outputs = (
            self._alike_for_each_rank(_only(output_tensors), tensor) if self._rank == root else []
        )

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            whole = room_for_all(outputs) if outputs else None
            comm.gather(flat(packed(inputs[0])), root, out=whole)
            if whole is not None:
                fill_all(outputs, whole)

        return Call(job, [tensor], outputs, opts)

    @_collective("gather")
    def gather_single(self, output: Tensor, tensor: Tensor, opts: Options) -> Call:
        root = opts.rootRank

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            buffer = room_for(outputs[0])
            if comm.gather(flat(packed(inputs[0])), root, out=flat(buffer)) is not None:
                fill(outputs[0], buffer)

        return Call(job, [tensor], [output], opts)

    @_collective("scatter")
    def scatter(self, output_tensors: Tensors, input_tensors: list[Tensors], opts: Options) -> Call:
        output, root = _only(output_tensors), opts.rootRank
        inputs = (
            self._alike_for_each_rank(_only(input_tensors), output) if self._rank == root else []
        )

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            buffer = room_for(outputs[0])
            comm.scatter(joined(inputs) if inputs else None, root, out=flat(buffer))
            fill(outputs[0], buffer)

        return Call(job, inputs, [output], opts)

    @_collective("alltoallv")
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Call:
        sent = lengths(self._one_for_each_rank(inputs))
        received = lengths(self._one_for_each_rank(outputs))

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            fill_all(
                outputs, comm.alltoallv(joined(inputs), sent, received, out=room_for_all(outputs))
            )

        return Call(job, inputs, outputs, opts)

    @_collective("alltoallv")
    def all_to_all_single(
        self,
        output: Tensor,
        tensor: Tensor,
        output_splits: list[int],
        input_splits: list[int],
        opts: Options = None,
    ) -> Call:
        sent = _rows(tensor, input_splits, self._size)
        received = _rows(output, output_splits, self._size)

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            # The variable form, since other ranks may give split sizes where this one does not.
            buffer = room_for(outputs[0])
            comm.alltoallv(flat(packed(inputs[0])), sent, received, out=flat(buffer))
            fill(outputs[0], buffer)

        return Call(job, [tensor], [output], opts)

    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    @_collective("barrier")
    def barrier(self, opts: Options = None) -> Call:
        """As with Gloo, it also waits for the group's earlier collectives, on the GPU too."""
        self._runner.await_gpu()
        return Call(lambda comm, *_: comm.barrier(), [], [], opts)

    def monitored_barrier(self, opts: Options, wait_all_ranks: bool = False) -> None:
        """Each rank names all those that did not come in time."""
        self._runner.check_usable()
        store, number = self._runner.store, next(self._monitored)
        keys = [f"monitored/{rank}" for rank in range(self._size)]
        store.add(keys[self._rank], 1)
        options = dist.BarrierOptions()
        options.timeout = opts if isinstance(opts, timedelta) else opts.timeout
        try:
            self.barrier(options).wait()
        except (tutti.TimedOutError, tutti.AbortedError) as error:
            # The first rank to time out aborts the others.
            absent = [rank for rank, key in enumerate(keys) if store.add(key, 0) <= number]
            if not absent:
                raise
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
