"""The methods that PyTorch calls on a backend, under the names of both older and newer releases."""

import functools
import itertools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves

import tutti
from tutti import ArgumentError, Communicator, _core
from tutti._groups import skip
from tutti.torch._bootstrap import GroupOptions
from tutti.torch._overlap import repeats
from tutti.torch._reductions import Operator, operator_for
from tutti.torch._runner import Call, Runner
from tutti.torch._tensors import (
    buffer_for,
    buffer_for_all,
    fill,
    fill_all,
    flat,
    joined,
    lengths,
    packed,
)
from tutti.torch._work import Finished

Item = TypeVar("Item")
Arguments = ParamSpec("Arguments")
Options = Any  # one of PyTorch's classes of options, or None
Tensors = list[Tensor]


def _collective(
    kind: int,
) -> Callable[
    [Callable[Concatenate["Collectives", Arguments], Call]],
    Callable[Concatenate["Collectives", Arguments], Finished],
]:
    """Turns a method that checks its arguments and returns a Call into one that runs it."""

    def decorate(describe: Callable[..., Call]) -> Callable[..., Finished]:
        @functools.wraps(describe)
        def method(self: "Collectives", *arguments: object, **keywords: object) -> Finished:
            try:
                call = describe(self, *arguments, **keywords)
            except BaseException:
                leaves = tree_leaves((arguments, keywords))
                self._runner.skip(kind, [leaf for leaf in leaves if isinstance(leaf, Tensor)])
                raise
            if call.inputs or call.outputs or kind == _core.BARRIER:
                return self._runner.run(kind, call)
            self._runner.check_usable()
            self._runner.skip(kind, [])
            return Finished([])

        return method

    return decorate


def _only(items: Sequence[Item]) -> Item:
    if len(items) != 1:
        raise ArgumentError(f"tutti takes one tensor for each rank, not a list of {len(items)}")
    return items[0]


def _operator(options: Options) -> Operator:
    return operator_for(None if options is None else options.reduceOp)


# Issues the call for an output and an input, and gives the buffer to fill the output from.
Pair = Callable[[Communicator, Tensor, Tensor], Tensor]


def _single(pair: Pair, output: Tensor, tensor: Tensor, options: Options) -> Call:
    def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
        fill(outputs[0], pair(comm, outputs[0], inputs[0]))

    return Call(job, [tensor], [output], options)


def _coalesced(kind: int, pair: Pair, outputs: Tensors, inputs: Tensors, options: Options) -> Call:
    """One group, with a call for each distinct pair."""
    if len(outputs) != len(inputs):
        raise ArgumentError(f"a call has {len(inputs)} inputs, but {len(outputs)} outputs")

    def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
        results = []
        with tutti.group():
            for output, tensor, again in zip(
                outputs, inputs, repeats(outputs, inputs), strict=True
            ):
                if again:
                    skip(comm._handle, kind)
                else:
                    results.append((output, pair(comm, output, tensor)))
            # Marks the end, or a longer list on another rank would run into this rank's next call.
            skip(comm._handle, kind)
        for output, buffer in results:
            fill(output, buffer)

    return Call(job, inputs, outputs, options, len(inputs) + 1)


def _gather_pair(comm: Communicator, output: Tensor, tensor: Tensor) -> Tensor:
    buffer = buffer_for(output)
    comm.allgather(flat(packed(tensor)), out=flat(buffer))
    return buffer


def _scatter_pair(operator: Operator) -> Pair:
    def pair(comm: Communicator, output: Tensor, tensor: Tensor) -> Tensor:
        buffer = buffer_for(output)
        comm.reduce_scatter(flat(packed(tensor)), operator(tensor), out=flat(buffer))
        return buffer

    return pair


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

    @_collective(_core.ALLREDUCE)
    def allreduce(self, tensors: Tensors, opts: Options = None) -> Call:
        operator = _operator(opts)

        def job(comm: Communicator, _: Tensors, tensors: Tensors) -> None:
            buffer = packed(tensors[0])
            data = flat(buffer)
            comm.allreduce(data, operator(data), out=data)
            fill(tensors[0], buffer)

        return Call(job, [], [_only(tensors)], opts)

    @_collective(_core.ALLREDUCE)
    def allreduce_coalesced(self, tensors: Tensors, opts: Options = None) -> Call:
        operator = _operator(opts)
        # A list has one operator, and a factor or a sum of bools makes that depend on the type.
        by_type = opts is not None and opts.reduceOp.op == dist.ReduceOp.PREMUL_SUM
        keys = [t.dtype if by_type else t.dtype is torch.bool for t in tensors]
        lists = dict.fromkeys(keys)

        def job(comm: Communicator, _: Tensors, tensors: Tensors) -> None:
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

        return Call(job, [], tensors, opts, len(lists))

    @_collective(_core.REDUCE)
    def reduce(self, tensors: Tensors, opts: Options) -> Call:
        operator, root = _operator(opts), opts.rootRank

        def job(comm: Communicator, _: Tensors, tensors: Tensors) -> None:
            buffer = packed(tensors[0])
            data = flat(buffer)
            if comm.reduce(data, operator(data), root, out=data) is not None:
                fill(tensors[0], buffer)

        return Call(job, [], [_only(tensors)], opts)

    @_collective(_core.BROADCAST)
    def broadcast(self, tensors: Tensors, opts: Options) -> Call:
        root = opts.rootRank

        def job(comm: Communicator, _: Tensors, tensors: Tensors) -> None:
            buffer = packed(tensors[0]) if comm.rank == root else buffer_for(tensors[0])
            data = flat(buffer)
            comm.broadcast(data, root, out=data)
            if comm.rank != root:
                fill(tensors[0], buffer)

        return Call(job, [], [_only(tensors)], opts)

    @_collective(_core.ALLGATHER)
    def allgather(
        self, output_tensors: list[Tensors], input_tensors: Tensors, opts: Options = None
    ) -> Call:
        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            data, whole, counts = flat(packed(inputs[0])), buffer_for_all(outputs), lengths(outputs)
            if len(set(counts)) == 1:
                comm.allgather(data, out=whole)
            else:
                comm.allgatherv(data, counts, out=whole)
            fill_all(outputs, whole)

        outputs = self._one_for_each_rank(_only(output_tensors))
        return Call(job, [_only(input_tensors)], outputs, opts)

    @_collective(_core.ALLGATHER)
    def allgather_coalesced(
        self, output_lists: list[Tensors], input_list: Tensors, opts: Options = None
    ) -> Call:
        if [lengths(outputs) for outputs in output_lists] != [lengths(input_list)] * self._size:
            raise ArgumentError("each rank needs a list of outputs with the sizes of the inputs")

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            fill_all(outputs, comm.allgather(joined(inputs), out=buffer_for_all(outputs)))

        return Call(job, input_list, list(itertools.chain(*output_lists)), opts)

    @_collective(_core.ALLGATHER)
    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Call:
        return _single(_gather_pair, output, tensor, opts)

    @_collective(_core.ALLGATHER)
    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options = None
    ) -> Call:
        return _coalesced(_core.ALLGATHER, _gather_pair, outputs, inputs, opts)

    @_collective(_core.REDUCE_SCATTERV)
    def reduce_scatter(
        self, output_tensors: Tensors, input_tensors: list[Tensors], opts: Options = None
    ) -> Call:
        operator = _operator(opts)

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            data, buffer = joined(inputs), buffer_for(outputs[0])
            comm.reduce_scatterv(data, lengths(inputs), operator(data), out=flat(buffer))
            fill(outputs[0], buffer)

        inputs = self._one_for_each_rank(_only(input_tensors))
        return Call(job, inputs, [_only(output_tensors)], opts)

    @_collective(_core.REDUCE_SCATTER)
    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Call:
        return _single(_scatter_pair(_operator(opts)), output, tensor, opts)

    @_collective(_core.REDUCE_SCATTER)
    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options = None
    ) -> Call:
        pair = _scatter_pair(_operator(opts))
        return _coalesced(_core.REDUCE_SCATTER, pair, outputs, inputs, opts)

    @_collective(_core.GATHER)
    def gather(self, output_tensors: list[Tensors], input_tensors: Tensors, opts: Options) -> Call:
        tensor, root = _only(input_tensors), opts.rootRank
        outputs = (
            self._alike_for_each_rank(_only(output_tensors), tensor) if self._rank == root else []
        )

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            whole = buffer_for_all(outputs) if outputs else None
            comm.gather(flat(packed(inputs[0])), root, out=whole)
            if whole is not None:
                fill_all(outputs, whole)

        return Call(job, [tensor], outputs, opts)

    @_collective(_core.GATHER)
    def gather_single(self, output: Tensor, tensor: Tensor, opts: Options) -> Call:
        root = opts.rootRank

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            buffer = buffer_for(outputs[0])
            if comm.gather(flat(packed(inputs[0])), root, out=flat(buffer)) is not None:
                fill(outputs[0], buffer)

        return Call(job, [tensor], [output], opts)

    @_collective(_core.SCATTER)
    def scatter(self, output_tensors: Tensors, input_tensors: list[Tensors], opts: Options) -> Call:
        output, root = _only(output_tensors), opts.rootRank
        inputs = (
            self._alike_for_each_rank(_only(input_tensors), output) if self._rank == root else []
        )

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            buffer = buffer_for(outputs[0])
            comm.scatter(joined(inputs) if inputs else None, root, out=flat(buffer))
            fill(outputs[0], buffer)

        return Call(job, inputs, [output], opts)

    @_collective(_core.ALLTOALLV)
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Call:
        sent = lengths(self._one_for_each_rank(inputs))
        received = lengths(self._one_for_each_rank(outputs))

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            fill_all(
                outputs, comm.alltoallv(joined(inputs), sent, received, out=buffer_for_all(outputs))
            )

        return Call(job, inputs, outputs, opts)

    @_collective(_core.ALLTOALLV)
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
            buffer = buffer_for(outputs[0])
            comm.alltoallv(flat(packed(inputs[0])), sent, received, out=flat(buffer))
            fill(outputs[0], buffer)

        return Call(job, [tensor], [output], opts)

    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    @_collective(_core.BARRIER)
    def barrier(self, opts: Options = None) -> Call:
        """As with Gloo, it also waits for the group's earlier collectives, on the GPU too."""
        self._runner.await_gpu()

        def job(comm: Communicator, *_: Tensors) -> None:
            try:
                comm.barrier()
            except tutti.MismatchError:
                # A rank whose GPU work has failed skips the barrier, and that failure is the cause.
                self._runner.raise_gpu_error()
                raise

        return Call(job, [], [], opts)

    def monitored_barrier(self, opts: Options, wait_all_ranks: bool = False) -> None:
        """On a timeout, each rank reports all the ranks that are missing."""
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
