"""A group such as "cpu:gloo,cuda:nccl" with Tutti in Gloo's place, before PyTorch 2.16.

There, a backend that is written in Python is a whole process group. So this one stands in front of
Tutti's and of PyTorch's own for the other devices, and passes each call to one of them.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

_BY_DEVICE = """
    _allgather_base _end_coalescing _get_backend _reduce_scatter_base _start_coalescing allgather
    allgather_coalesced allgather_into_tensor_coalesced allreduce allreduce_coalesced alltoall
    alltoall_base barrier broadcast gather recv recv_anysource reduce reduce_scatter
    reduce_scatter_tensor_coalesced scatter send
"""
_TO_BOTH = "_set_group_desc _set_group_name abort set_timeout shutdown"
# PyTorch asks only a group's default backend, which is the accelerator's.
_TO_OTHERS = """
    _enable_collectives_timing _get_backend_name _get_sequence_number_for_group _has_hooks
    _register_on_completion_hook _set_sequence_number_for_group _wait_for_pending_works
    get_group_store name
"""


def _device_in(arguments: Iterable[object]) -> torch.device | None:
    for argument in arguments:
        if isinstance(argument, torch.Tensor | dist.BarrierOptions):
            return argument.device
        if isinstance(argument, torch.device):
            return argument
        if isinstance(argument, list | tuple) and (device := _device_in(argument)):
            return device
    return None


class MixedGroup(dist.ProcessGroup):
    def __init__(
        self, own: dist.ProcessGroup, devices: list[str], others: dist.ProcessGroup
    ) -> None:
        """`own` is Tutti's group, for the device types in `devices`."""
        super().__init__(others.rank(), others.size())
        self._own, self._devices, self._others = own, devices, others
        self.bound_device_id = others.bound_device_id
        # PyTorch's C++ looks a device's backend up here, and a group's name in that backend.
        kind = dist.Backend.backend_type_map.get(others.name(), self.BackendType.CUSTOM)
        self._set_default_backend(kind)
        for device in others._device_types:
            self._register_backend(device, kind, others._get_backend(device))

    @property
    def _device_types(self) -> list[torch.device]:
        return [*map(torch.device, self._devices), *self._others._device_types]

    def getGroupDesc(self) -> str:  # noqa: N802
        return self._others.group_desc

    def split_group(self, ranks: list[int], **options: Any) -> "MixedGroup | None":
        others = self._others.split_group(ranks, **options)
        if others is None:
            return None
        return MixedGroup(self._own.split_group(ranks, **options), self._devices, others)


def _by_device(name: str) -> Callable[..., Any]:
    def method(self: MixedGroup, *arguments: object, **keywords: object) -> Any:
        device = _device_in(arguments) or _device_in(keywords.values())
        group = self._own if device and device.type in self._devices else self._others
        return getattr(group, name)(*arguments, **keywords)

    return method


def _to_both(name: str) -> Callable[..., None]:
    def method(self: MixedGroup, *arguments: object, **keywords: object) -> None:
        try:
            getattr(self._own, name)(*arguments, **keywords)
        finally:
            getattr(self._others, name)(*arguments, **keywords)

    return method


def _to_others(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: getattr(self._others, name)(*arguments, **keywords)


for _names, _make in (_BY_DEVICE, _by_device), (_TO_BOTH, _to_both), (_TO_OTHERS, _to_others):
    for _name in _names.split():
        setattr(MixedGroup, _name, _make(_name))


def replace_group(old: dist.ProcessGroup, new: dist.ProcessGroup) -> None:
    """Puts `new` wherever PyTorch has recorded `old`, which it has just made."""
    world = c10d._world
    for table in world.pg_map, world.pg_names, world.pg_backend_config, world.pg_to_tag:
        table[new] = table.pop(old)
    for groups in world.tags_to_pg.values():
        groups[:] = [new if group is old else group for group in groups]
    c10d._unregister_process_group(old.group_name)
    c10d._register_process_group(old.group_name, new)
