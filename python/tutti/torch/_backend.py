"""From PyTorch 2.16: a backend in one of PyTorch's own process groups, behind its dispatcher."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from tutti.torch._bootstrap import Connection, GroupOptions, tutti_in
from tutti.torch._dynamo import not_compiled
from tutti.torch._group import Group
from tutti.torch._lazy_views import pass_lazy_views


@functools.cache
def _name_groups() -> None:
    """PyTorch names a group "custom" if its backend is not built in, and does not ask that one."""
    usual = dist.ProcessGroup.name

    def name(group: dist.ProcessGroup) -> str:
        """The name of the group's backend."""
        given = usual(group)
        backend = tutti_in(group) if given == "custom" else None
        return given if backend is None else backend.name()

    dist.ProcessGroup.name = dist.ProcessGroup._get_backend_name = name


@not_compiled
class Backend(Group, c10d.Backend):
    def __init__(self, group: GroupOptions, connection: Connection | None = None) -> None:
        c10d.Backend.__init__(self, group.group_rank, group.group_size)
        pass_lazy_views()
        _name_groups()
        Group.__init__(self, group, connection)

    @property
    def options(self) -> Any:
        options = c10d.Backend.Options(self.backend_name, self._timeout)
        options.global_ranks_in_group = self._global_ranks
        options.group_name, options.group_desc = self._name, self._description
        return options

    def split(self, store: dist.Store, ranks: Sequence[int], opts: Any) -> Self | None:
        return self._split(store, ranks, opts.group_name, opts.group_desc, opts._timeout)

    def merge(self, store: dist.Store, opts: Any, rank: int, size: int) -> Self:
        return self._merge(store, rank, size, opts.group_name, opts.group_desc, opts._timeout)
