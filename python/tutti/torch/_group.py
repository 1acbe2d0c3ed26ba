"""What a backend has beside its operations: a name, a timeout, a state, and groups made from it."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Self

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import ErrorType

import tutti
from tutti import _core
from tutti.torch import _shrink
from tutti.torch._bootstrap import (
    Connection,
    GroupOptions,
    bootstrap_group,
    description_of,
    group_options,
)
from tutti.torch._collectives import Collectives
from tutti.torch._dynamo import not_compiled
from tutti.torch._fast_path import fast_allreduce, fast_message
from tutti.torch._runner import Runner


@not_compiled
class Group(Collectives):
    is_tutti = True
    supports_splitting = True
    supports_shrinking = True
    # From PyTorch 2.16, the flight recorder files calls under this. Derived groups inherit it.
    backend_name = "tutti"

    def __init__(self, group: GroupOptions, connection: Connection | None = None) -> None:
        """Without a `connection`, the ranks meet through the store."""
        self._name, self._description = group.group_id, description_of(group)
        self._timeout, self._store = group.timeout, group.store
        self._attach(connection or bootstrap_group(group), group.global_ranks_in_group)

    def _attach(self, connection: Connection, global_ranks: list[int]) -> None:
        self._global_ranks = global_ranks or list(range(connection.comm.size))
        self._run_on(Runner(connection, self._timeout, self._global_ranks))
        vars(self)["allreduce"] = fast_allreduce(self._runner, self.allreduce)

    send = fast_message(_core.SEND, Collectives.send)
    recv = fast_message(_core.RECV, Collectives.recv)

    def getBackendName(self) -> str:  # noqa: N802
        return self.backend_name

    def set_timeout(self, timeout: timedelta) -> None:
        self._runner.set_timeout(timeout)
        self._timeout = timeout

    _set_default_timeout = set_timeout

    def _get_sequence_number_for_group(self) -> int:
        """PyTorch's debug mode compares it among the ranks, so it counts only collectives."""
        return self._runner.calls + getattr(self.allreduce, "calls", 0)

    def _set_sequence_number_for_group(self) -> None:
        pass

    def get_error(self) -> ErrorType:
        try:
            self._runner.raise_any_error()
        except tutti.TimedOutError:
            return ErrorType.TIMEOUT
        except tutti.Error:
            return ErrorType.COMM_ERROR
        return ErrorType.SUCCESS

    def abort(self) -> None:
        self._runner.abort()

    def shutdown(self) -> None:
        vars(self).pop("allreduce", None)  # it refers to this object, and so keeps the store open
        self._runner.close()

    def _rename(self, name: str, description: str) -> None:
        self._name, self._description = name, description
        self._runner.set_name(name, description)

    def _derive(
        self, group: GroupOptions, name: str, description: str, connection: Connection | None = None
    ) -> Self:
        derived = type(self)(group, connection or bootstrap_group(group))
        derived.backend_name = self.backend_name
        derived._rename(name, description)
        return derived

    def _split(
        self,
        store: dist.Store,
        ranks: Sequence[int],
        name: str,
        description: str,
        timeout: timedelta,
    ) -> Self | None:
        """As with Gloo, the members meet through the store, and the others take no part."""
        if len(set(ranks)) != len(ranks) or not all(0 <= rank < self._size for rank in ranks):
            raise tutti.ArgumentError(
                f"split_group was given {list(ranks)}, not different ranks of 0 to {self._size - 1}"
            )
        if self._rank not in ranks:
            return None
        group = group_options(store, ranks.index(self._rank), len(ranks), name, timeout)
        group.global_ranks_in_group = [self._global_ranks[rank] for rank in ranks]
        return self._derive(group, name, description)

    def _merge(
        self,
        store: dist.Store,
        rank: int,
        size: int,
        name: str,
        description: str,
        timeout: timedelta,
    ) -> Self:
        """The ranks come from different groups, so their names for this one may differ."""
        return self._derive(group_options(store, rank, size, "merged", timeout), name, description)

    def shrink(
        self, ranks_to_exclude: list[int], shrink_flags: int = 0, opts_override: Any = None
    ) -> Self:
        """Ranks that are lost, or that another caller excludes, are left out too."""
        _shrink.take_over_registration()
        aborts = bool(shrink_flags & dist.distributed_c10d.SHRINK_ABORT)
        if aborts:
            _shrink.abort_dependents(self)
        comm = self._runner.shrink(ranks_to_exclude, aborts)
        timeout = getattr(opts_override, "_timeout", self._timeout)
        connection, group = _shrink.describe(comm, self, timeout)
        return self._derive(group, group.group_id, self._description, connection)

    # PyTorch calls these on a backend that can split, if it was given a `device_id`.

    def perform_nocolor_split(self, device: torch.device) -> None:
        pass

    def eager_connect_single_device(self, device: torch.device) -> None:
        pass
