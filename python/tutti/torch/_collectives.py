"""The operations that PyTorch calls on a backend, under both older and newer releases' names."""

import functools
import itertools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves

import tutti
from tutti import ArgumentError, Communicator, _core
from tutti._errors import add_global_ranks
from tutti.torch import _coalesced, _jobs, _lists, _sparse
from tutti.torch._dynamo import not_compiled
from tutti.torch._profiler import profiled
from tutti.torch._reductions import combined, operator_in
from tutti.torch._runner import Call, Runner
from tutti.torch._tensors import buffer_for_all, fill, fill_all, joined, lengths
from tutti.torch._work import Finished

Item = TypeVar("Item")
Arguments = ParamSpec("Arguments")
Options = Any  # one of PyTorch's classes of options, or None
Tensors = list[Tensor]


def _collective(
    kind: int, name: str
) -> Callable[
    [Callable[Concatenate["Collectives", Arguments], Call]],
    Callable[Concatenate["Collectives", Arguments], Finished],
]:
    """Turns a method that checks its arguments and returns a Call into one that runs it.

    `name` is for the profiler.
    """

    def decorate(describe: Callable[..., Call]) -> Callable[..., Finished]:
        @functools.wraps(describe)
        def method(self: "Collectives", *arguments: object, **keywords: object) -> Finished:
            runner = self._runner
            runner.calls += 1
            try:
                call = describe(self, *arguments, **keywords)
            except BaseException:
                leaves = tree_leaves((arguments, keywords))
                runner.skip(kind, [leaf for leaf in leaves if isinstance(leaf, Tensor)])
                raise
            if call.inputs or call.outputs or kind == _core.BARRIER:
                return profiled(name, call.inputs or call.outputs, runner.run, kind, call)
            runner.check_usable()
            runner.skip(kind, [])
            return Finished([])

        return method

    return decorate


def _only(items: Sequence[Item]) -> Item:
    if len(items) != 1:
        raise ArgumentError(f"this call takes a list of one entry, not of {len(items)}")
    return items[0]


def _alike(tensors: Tensors) -> Tensors:
    """Where a rank may pass several tensors, which only a group's own methods allow."""
    if not tensors:
        raise ArgumentError("the list of tensors is empty")
    if len(tensors) > 1 and len({(t.dtype, t.shape, t.layout) for t in tensors}) > 1:
        raise ArgumentError("a list's tensors must have the same dtype, shape and layout")
    return tensors


def _rows(tensor: Tensor, splits: Sequence[int], size: int) -> list[int]:
    """An all-to-all's parts, in elements."""
    rows = len(tensor)
    if not splits and rows % size:
        raise ArgumentError(f"a tensor's {rows} rows do not divide by the {size} ranks")
    if splits and (len(splits) != size or sum(splits) != rows):
        raise ArgumentError(f"the split sizes {splits} do not fit {rows} rows and {size} ranks")
    return [count * tensor.shape[1:].numel() for count in splits or [rows // size] * size]


def _single(pair: _coalesced.Pair, output: Tensor, tensor: Tensor, options: Options) -> Call:
    def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
        fill(outputs[0], pair(comm, outputs[0], inputs[0]))

    return Call(job, [tensor], [output], options)


def _scatter_pair(options: Options) -> _coalesced.Pair:
    operator = operator_in(options)
    return lambda comm, output, tensor: _jobs.reduce_scatter(comm, output, tensor, operator(tensor))


@not_compiled
class Collectives:
    def _run_on(self, runner: Runner) -> None:
        self._runner = runner
        self._rank = runner.connection.comm.rank
        self._size = runner.connection.comm.size
        self._monitored = itertools.count()

    def _one_for_each_rank(self, tensors: Tensors) -> Tensors:
        if len(tensors) != self._size:
            raise ArgumentError(f"a list has {len(tensors)} tensors, for {self._size} ranks")
        return tensors

    def _alike_for_each_rank(self, tensors: Tensors, model: Tensor) -> Tensors:
        if set(lengths(self._one_for_each_rank(tensors))) != {model.numel()}:
            raise ArgumentError(
                f"a list's tensors have {lengths(tensors)} elements, but need {model.numel()} each"
            )
        return tensors

    def allreduce(self, tensors: Tensors, opts: Options = None) -> Finished:
        is_sparse = len(tensors) > 0 and tensors[0].is_sparse
        return (self.allreduce_sparse if is_sparse else self._allreduce_dense)(tensors, opts)

    @_collective(_core.ALLREDUCE, "all_reduce")
    def _allreduce_dense(self, tensors: Tensors, opts: Options) -> Call:
        operator = operator_in(opts)

        def job(comm: Communicator, _: Tensors, tensors: Tensors) -> None:
            op = operator(tensors[0])
            total = combined(tensors, op)
            _jobs.allreduce(comm, total, op)
            for tensor in tensors:
                fill(tensor, total)

        return Call(job, [], _alike(tensors), opts)

    @_collective(_core.ALLGATHER, "sparse_all_reduce")
    def allreduce_sparse(self, tensors: Tensors, opts: Options = None) -> Call:
        operator = operator_in(opts)

        def job(comm: Communicator, _: Tensors, tensors: Tensors) -> None:
            op = operator(tensors[0])
            _sparse.allreduce(comm, tensors, combined(tensors, op), op)

        return Call(job, [], _alike(tensors), opts, _sparse.COLLECTIVES, is_sparse=True)

    @_collective(_core.ALLREDUCE, "all_reduce")
    def allreduce_coalesced(self, tensors: Tensors, opts: Options = None) -> Call:
        return _coalesced.allreduce(tensors, opts)

    @_collective(_core.REDUCE, "reduce")
    def reduce(self, tensors: Tensors, opts: Options) -> Call:
        operator, root = operator_in(opts), opts.rootRank

        def job(comm: Communicator, _: Tensors, tensors: Tensors) -> None:
            _jobs.reduce(comm, tensors[0], operator(tensors[0]), root)

        return Call(job, [], [_only(tensors)], opts)

    @_collective(_core.BROADCAST, "broadcast")
    def broadcast(self, tensors: Tensors, opts: Options) -> Call:
        root, index = opts.rootRank, opts.rootTensor
        if not 0 <= index < len(_alike(tensors)):
            raise ArgumentError(f"rootTensor is {index}, but the list has {len(tensors)} tensors")

        def job(comm: Communicator, _: Tensors, tensors: Tensors) -> None:
            _jobs.broadcast(comm, tensors[index], root)
            for tensor in tensors:
                fill(tensor, tensors[index])

        return Call(job, [], tensors, opts)

    def _gather_joined(
        self, lists: list[Tensors], inputs: Tensors, copies: int, options: Options
    ) -> Call:
        """Each of `copies` equal shares of the lists gets all ranks' inputs, in rank order."""

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            each = len(outputs) // copies
            whole = comm.allgather(joined(inputs), out=buffer_for_all(outputs[:each]))
            for copy in range(copies):
                fill_all(outputs[copy * each : (copy + 1) * each], whole)

        return Call(job, inputs, list(itertools.chain(*lists)), options, results=lists)

    @_collective(_core.ALLGATHER, "all_gather")
    def allgather(
        self, output_tensors: list[Tensors], input_tensors: Tensors, opts: Options = None
    ) -> Call:
        if (count := len(_alike(input_tensors))) > 1:
            if list(map(lengths, output_tensors)) != [lengths(input_tensors) * self._size] * count:
                raise ArgumentError(
                    f"each of {count} inputs needs a list of {count * self._size} outputs like it"
                )
            return self._gather_joined(output_tensors, input_tensors, count, opts)

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            _lists.allgather(comm, outputs, inputs[0])

        return Call(job, input_tensors, self._one_for_each_rank(_only(output_tensors)), opts)

    @_collective(_core.ALLGATHER, "all_gather")
    def allgather_coalesced(
        self, output_lists: list[Tensors], input_list: Tensors, opts: Options = None
    ) -> Call:
        if list(map(lengths, output_lists)) != [lengths(input_list)] * self._size:
            raise ArgumentError("each rank needs a list of outputs with the sizes of the inputs")
        return self._gather_joined(output_lists, input_list, 1, opts)

    @_collective(_core.ALLGATHER, "all_gather")
    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Call:
        return _single(_jobs.allgather, output, tensor, opts)

    @_collective(_core.ALLGATHER, "all_gather")
    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options = None
    ) -> Call:
        return _coalesced.pairs(_core.ALLGATHER, _jobs.allgather, outputs, inputs, opts)

    @_collective(_core.REDUCE_SCATTERV, "reduce_scatter")
    def reduce_scatter(
        self, output_tensors: Tensors, input_tensors: list[Tensors], opts: Options = None
    ) -> Call:
        operator = operator_in(opts)

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            _lists.reduce_scatter(comm, outputs[0], inputs, operator(inputs[0]))

        inputs = self._one_for_each_rank(_only(input_tensors))
        return Call(job, inputs, [_only(output_tensors)], opts)

    @_collective(_core.REDUCE_SCATTER, "reduce_scatter")
    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Options = None) -> Call:
        return _single(_scatter_pair(opts), output, tensor, opts)

    @_collective(_core.REDUCE_SCATTER, "reduce_scatter")
    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options = None
    ) -> Call:
        return _coalesced.pairs(_core.REDUCE_SCATTER, _scatter_pair(opts), outputs, inputs, opts)

    @_collective(_core.GATHER, "gather")
    def gather(self, output_tensors: list[Tensors], input_tensors: Tensors, opts: Options) -> Call:
        tensor, root = _only(input_tensors), opts.rootRank
        outputs = (
            self._alike_for_each_rank(_only(output_tensors), tensor) if self._rank == root else []
        )

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            _lists.gather(comm, outputs, inputs[0], root)

        return Call(job, [tensor], outputs, opts)

    @_collective(_core.GATHER, "gather")
    def gather_single(self, output: Tensor, tensor: Tensor, opts: Options) -> Call:
        root = opts.rootRank

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            _jobs.gather(comm, outputs[0], inputs[0], root)

        return Call(job, [tensor], [output], opts)

    @_collective(_core.SCATTER, "scatter")
    def scatter(self, output_tensors: Tensors, input_tensors: list[Tensors], opts: Options) -> Call:
        output, root = _only(output_tensors), opts.rootRank
        inputs = (
            self._alike_for_each_rank(_only(input_tensors), output) if self._rank == root else []
        )

        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            _lists.scatter(comm, outputs[0], inputs, root)

        return Call(job, inputs, [output], opts)

    @_collective(_core.ALLTOALLV, "all_to_all")
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Call:
        def job(comm: Communicator, inputs: Tensors, outputs: Tensors) -> None:
            _lists.alltoall(comm, outputs, inputs)

        return Call(job, self._one_for_each_rank(inputs), self._one_for_each_rank(outputs), opts)

    @_collective(_core.ALLTOALLV, "all_to_all")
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
            _jobs.alltoall(comm, outputs[0], inputs[0], sent, received)

        return Call(job, [tensor], [output], opts)

    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    @_collective(_core.BARRIER, "barrier")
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
        store, number = self._runner.connection.store, next(self._monitored)
        keys = [f"monitored/{rank}" for rank in range(self._size)]
        store.add(keys[self._rank], 1)
        options = dist.BarrierOptions()
        options.timeout = opts if isinstance(opts, timedelta) else opts.timeout
        try:
            self.barrier(options).wait()
        except tutti.TimedOutError as error:
            absent = [rank for rank, key in enumerate(keys) if store.add(key, 0) <= number]
            if not absent:
                raise
            message = f"monitored_barrier: ranks {absent} did not come, and {error}"
            late = tutti.TimedOutError(message, absent)
            add_global_ranks(late, self._runner.global_ranks)
            raise late from None

    def send(self, tensors: Tensors, peer: int, tag: int) -> Finished:
        return profiled("send", tensors, self._runner.messages.send, _only(tensors), peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Finished:
        return profiled("recv", tensors, self._runner.messages.receive, _only(tensors), peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Finished:
        receive = self._runner.messages.receive
        return profiled("recvAnySource", tensors, receive, _only(tensors), None, tag)
