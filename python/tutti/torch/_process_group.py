"""A whole process group, which must also answer as its own backend.

PyTorch takes no other form before 2.16, and later only this one can change its rank and its size.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from tutti.torch._bootstrap import Connection, GroupOptions
from tutti.torch._dynamo import not_compiled
from tutti.torch._group import Group
from tutti.torch._work import Finished

SUM = dist.ReduceOp.SUM
Timeout = timedelta | None
Tensors = list[Tensor]
Canonical = tuple[Any, ...]  # the arguments of a method of Collectives


@dataclasses.dataclass
class _Options:
    """PyTorch's own class cannot be copied, which `dist.split_group` does."""

    backend: str
    _timeout: timedelta
    global_ranks_in_group: list[int]
    group_name: str


def _options(kind: Any, timeout: Timeout, **fields: object) -> Any:
    options = kind()
    if timeout is not None:
        options.timeout = timeout
    for name, value in fields.items():
        setattr(options, name, value)
    return options


# The short forms of PyTorch's methods, which an override in Python hides.


def _allreduce(
    tensor: Any = None, op: Any = SUM, timeout: Timeout = None, *, tensors: Any = None
) -> Canonical:
    return tensors or _listed(tensor), _options(c10d.AllreduceOptions, timeout, reduceOp=op)


def _broadcast(tensor: Tensor, root: int = 0, timeout: Timeout = None) -> Canonical:
    return _listed(tensor), _options(c10d.BroadcastOptions, timeout, rootRank=root)


def _reduce(tensor: Tensor, root: int = 0, op: Any = SUM, timeout: Timeout = None) -> Canonical:
    return _listed(tensor), _options(c10d.ReduceOptions, timeout, rootRank=root, reduceOp=op)


def _allgather(output_tensors: Any, input_tensor: Any, timeout: Timeout = None) -> Canonical:
    outputs = [output_tensors] if isinstance(input_tensor, Tensor) else output_tensors
    return outputs, _listed(input_tensor), _options(c10d.AllgatherOptions, timeout)


def _gather(
    output_tensors: Any, input_tensor: Any, root: int = 0, timeout: Timeout = None
) -> Canonical:
    outputs = [output_tensors] if isinstance(input_tensor, Tensor) else output_tensors
    return outputs, _listed(input_tensor), _options(c10d.GatherOptions, timeout, rootRank=root)


def _scatter(
    output_tensor: Any, input_tensors: Any, root: int = 0, timeout: Timeout = None
) -> Canonical:
    inputs = [input_tensors] if isinstance(output_tensor, Tensor) else input_tensors
    return _listed(output_tensor), inputs, _options(c10d.ScatterOptions, timeout, rootRank=root)


def _reduce_scatter(
    output: Any,
    input: Any,  # noqa: A002
    op: Any = SUM,
    timeout: Timeout = None,
) -> Canonical:
    inputs = [input] if isinstance(output, Tensor) else input
    return _listed(output), inputs, _options(c10d.ReduceScatterOptions, timeout, reduceOp=op)


def _alltoall_base(
    output: Tensor,
    input: Tensor,  # noqa: A002
    output_split_sizes: list[int],
    input_split_sizes: list[int],
    timeout: Timeout = None,
) -> Canonical:
    options = _options(c10d.AllToAllOptions, timeout)
    return output, input, output_split_sizes, input_split_sizes, options


def _barrier(timeout: Timeout = None) -> Canonical:
    return (_options(c10d.BarrierOptions, timeout),)


def _listed(tensor: Tensor | Tensors) -> Tensors:
    return [tensor] if isinstance(tensor, Tensor) else tensor


def _with_short_form(
    method: Callable[..., Finished], short_form: Callable[..., Canonical]
) -> Callable[..., Finished]:
    @functools.wraps(method)
    def either(self: Group, *arguments: object, **keywords: object) -> Finished:
        if "opts" in keywords or (arguments and hasattr(arguments[-1], "asyncOp")):
            return method(self, *arguments, **keywords)
        return method(self, *short_form(*arguments, **keywords))

    return either


@not_compiled
class ProcessGroup(Group, dist.ProcessGroup):
    supports_coalescing = False

    def __init__(self, group: GroupOptions, connection: Connection | None = None) -> None:
        dist.ProcessGroup.__init__(self, group.group_rank, group.group_size)
        Group.__init__(self, group, connection)
        self._splits = itertools.count()

    broadcast = _with_short_form(Group.broadcast, _broadcast)
    reduce = _with_short_form(Group.reduce, _reduce)
    allgather = _with_short_form(Group.allgather, _allgather)
    gather = _with_short_form(Group.gather, _gather)
    scatter = _with_short_form(Group.scatter, _scatter)
    reduce_scatter = _with_short_form(Group.reduce_scatter, _reduce_scatter)
    alltoall_base = _with_short_form(Group.alltoall_base, _alltoall_base)
    barrier = _with_short_form(Group.barrier, _barrier)
    allreduce = _with_short_form(Group.allreduce, _allreduce)

    def monitored_barrier(self, timeout: Timeout = None, wait_all_ranks: bool = False) -> None:
        super().monitored_barrier(_options(c10d.BarrierOptions, timeout), wait_all_ranks)

    @property
    def options(self) -> _Options:
        return _Options(self.backend_name, self._timeout, self._global_ranks, self._name)

    def split_group(
        self,
        ranks: Sequence[int],
        timeout: Timeout = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: object = None,  # the part serves all, as this group does
    ) -> Self | None:
        ranks = list(ranks) if torch.__version__ >= (2, 16) else sorted(ranks)
        name = group_name or f"{self._name}:split:{ranks}"
        description = group_desc or f"{self._description}:split:{next(self._splits)}"
        store = dist.PrefixStore(f"{name}/", self._store)
        return self._split(store, ranks, name, description, timeout or self._timeout)

    def merge_remote_group(
        self,
        store: dist.Store,
        size: int,
        timeout: timedelta = dist.default_pg_timeout,
        group_name: str | None = None,
        group_desc: str | None = None,
    ) -> Self:
        name = group_name or f"{self._name}:merge"
        description = group_desc or f"{self._description}:merge"
        rank = store.add("tutti/merged", 1) - 1
        return self._merge(store, rank, size, name, description, timeout)

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")]

    def _get_backend(self, device: torch.device) -> Self:
        return self

    get_backend = _get_backend

    def _has_hooks(self) -> bool:
        return False

    def get_group_store(self) -> dist.Store:
        return self._store

    # PyTorch keeps these in a group's backends, of which this one has none.

    def _set_group_name(self, name: str) -> None:
        self._rename(name, self._description)

    def _set_group_desc(self, desc: str) -> None:
        self._rename(self._name, desc)

    def getGroupName(self) -> str:  # noqa: N802
        return self._name

    def getGroupDesc(self) -> str:  # noqa: N802
        return self._description
