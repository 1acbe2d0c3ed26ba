"""A group whose members change, for PyTorch's `reconfigure` and for torchft."""

import hashlib
import os
from array import array
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

import tutti
from tutti.torch._bootstrap import (
    Connection,
    GroupOptions,
    bootstrap_group,
    connection_of,
    create_id,
    group_options,
    set_default,
)
from tutti.torch._dynamo import not_compiled
from tutti.torch._process_group import ProcessGroup
from tutti.torch._runner import DESTROYED
from tutti.torch._work import Finished

_HANDLE_PREFIX = "tutti:"
_UNCONFIGURED = "the process group has no members until a reconfiguration succeeds"


def _in_order(handles: set[str] | list[str]) -> list[str]:
    by_first_rank = sorted(set(handles), key=_first_rank)
    if len(by_first_rank) != len(handles):
        raise tutti.ArgumentError("a handle is listed twice")
    return handles if isinstance(handles, list) else by_first_rank


def _first_rank(handle: str) -> tuple[int, str]:
    """The rank that its process had at first, and the rest, which tells a replacement from it."""
    rank, _, rest = handle.removeprefix(_HANDLE_PREFIX).partition(":")
    if not handle.startswith(_HANDLE_PREFIX) or not rank.isdecimal():
        raise tutti.ArgumentError(f"{handle!r:.100} is not the handle of a group on Tutti")
    return int(rank), rest


@not_compiled
class ReconfigurableGroup(ProcessGroup):
    supports_reconfigure = True
    supports_shrinking = False  # a new group would not meet later newcomers

    def __init__(self, group: GroupOptions, connection: Connection | None = None) -> None:
        """Without a `connection`, it waits for nobody and refuses calls until it is configured."""
        if connection:
            super().__init__(group, connection)
        else:
            super().__init__(
                group, connection_of(tutti.init_rank(create_id(), 0, 1), group.store, "")
            )
            self.leave()
            self._rank, self._size = group.group_rank, group.group_size
        self._handle = f"{_HANDLE_PREFIX}{group.group_rank}:{os.urandom(8).hex()}"
        self._uuids: set[int] = set()

    def getRank(self) -> int:  # noqa: N802
        return self._rank

    def getSize(self) -> int:  # noqa: N802
        return self._size

    @property
    def _device_types(self) -> list[torch.device]:
        """Empty while PyTorch makes the group, or it attaches a recorder that needs a backend."""
        return super()._device_types if self in c10d._world.pg_map else []

    @property
    def supports_splitting(self) -> bool:  # type: ignore[override]
        """With a bound device, `new_group` would pass this on as a backend, which it is not."""
        return self.bound_device_id is None

    def is_connected(self) -> bool:
        return self._runner.user is not None

    def leave(self) -> None:
        """Completes the work in progress. Unlike after `shutdown`, the group can connect again."""
        if self.is_connected():
            self._runner.why_closed = _UNCONFIGURED
            super().shutdown()

    def disconnect(self) -> None:
        """Likewise, but the work fails."""
        if self._runner.why_closed != _UNCONFIGURED:
            self._runner.check_usable()
        self.abort()
        self.leave()

    def shutdown(self) -> None:
        super().shutdown()
        self._runner.why_closed = DESTROYED

    def connect(self, group: GroupOptions, global_ranks: list[int]) -> None:
        """Leaves the present members, and meets the new ones through `group.store`."""
        self.disconnect()
        self._attach(bootstrap_group(group), global_ranks)
        self._rename(self._name, self._description)

    def get_reconfigure_handle(self) -> str:
        """It stays the same for as long as the group exists."""
        return self._handle

    def reconfigure(self, opts: Any) -> Finished:
        handles = _in_order(opts.handles)
        if self._handle not in handles:
            raise tutti.ArgumentError("this rank's own handle is not among the handles")
        if opts.uuid in self._uuids:
            raise tutti.ArgumentError(f"the uuid {opts.uuid} was already used; pass a new one")
        self._uuids.add(opts.uuid)
        # The ranks compare their groups' names, and with this one their lists.
        name = f"{opts.uuid}/{hashlib.sha256(str(handles).encode()).hexdigest()[:16]}"
        store = dist.PrefixStore(f"reconfigure/{opts.uuid}", self._store)
        timeout = self._timeout if opts.timeout is None else opts.timeout
        self.connect(
            group_options(store, handles.index(self._handle), len(handles), name, timeout), []
        )
        if self is dist.group.WORLD:
            self._renumber_world()
        return Finished([])

    def _renumber_world(self) -> None:
        c10d._world.pg_group_ranks[self] = {rank: rank for rank in range(self._size)}
        c10d._update_default_pg(self)
        set_default(self._runner.connection)
        # PyTorch names a new group by counting the earlier ones, of which a newcomer has none.
        count = array("q", [c10d._world.group_count])
        self._runner.connection.comm.allreduce(count, "max", out=count)
        c10d._world.group_count = count[0]

    def set_timeout(self, timeout: timedelta) -> None:
        if self.is_connected():
            super().set_timeout(timeout)
        self._timeout = timeout

    _set_default_timeout = set_timeout

    def _rename(self, name: str, description: str) -> None:
        if self.is_connected():
            super()._rename(name, description)
        self._name, self._description = name, description
