"""The two forms in which PyTorch takes a backend that is written in Python."""

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from tutti.torch._bootstrap import GroupOptions
from tutti.torch._collectives import Collectives
from tutti.torch._lazy_views import pass_lazy_views


class Backend(Collectives, c10d.Backend):
    """Sits in one of PyTorch's own process groups, behind its dispatcher."""

    def __init__(self, group: GroupOptions) -> None:
        c10d.Backend.__init__(self, group.group_rank, group.group_size)
        pass_lazy_views(Backend)
        Collectives.__init__(self, group)


class ProcessGroup(Collectives, dist.ProcessGroup):
    """Takes the process group's place, and so must also answer as its backend."""

    supports_splitting = False
    supports_coalescing = False

    def __init__(self, group: GroupOptions) -> None:
        dist.ProcessGroup.__init__(self, group.group_rank, group.group_size)
        Collectives.__init__(self, group)
        self._store = group.store
        self._name = self._description = ""

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")]

    def _get_backend(self, device: torch.device) -> "ProcessGroup":
        return self

    def _has_hooks(self) -> bool:
        return False

    def get_group_store(self) -> dist.Store:
        return self._store

    # PyTorch keeps these in a group's backends, of which this one has none.

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def _set_group_desc(self, desc: str) -> None:
        self._description = desc

    def getGroupName(self) -> str:  # noqa: N802
        return self._name

    def getGroupDesc(self) -> str:  # noqa: N802
        return self._description


def create_backend(group: GroupOptions, _pg_options: object) -> Collectives:
    # Older releases cannot call a backend's Python methods, or only some of them.
    form = Backend if torch.__version__ >= (2, 16) else ProcessGroup
    return form(group)
