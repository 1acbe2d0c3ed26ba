"""What `dist.shrink_group` does once the survivors have agreed.

PyTorch's own last step is written for NCCL. It connects to the store again, which may have died
with rank 0; it serves one type of device; and it mixes up a subgroup's ranks with global ones. So
Tutti's groups are registered here, by the function that registers every other new group.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

import tutti
from tutti.torch._bootstrap import (
    Connection,
    GroupOptions,
    backend_of,
    connection_of,
    group_options,
    is_tutti,
    set_default,
    tutti_in,
)
from tutti.torch._store import store_of_survivors

if TYPE_CHECKING:
    from tutti.torch._group import Group


def _is_default(backend: Group) -> bool:
    return dist.is_initialized() and tutti_in(dist.group.WORLD) and backend_of(None) is backend


def abort_dependents(backend: Group) -> None:
    """The groups that this one's shrink will destroy. A survivor may wait for this rank in one."""
    for group in list(c10d._world.pg_names) if _is_default(backend) else []:
        if group is not dist.group.WORLD:
            group.abort()


def describe(
    comm: tutti.Communicator, parent: Group, timeout: timedelta
) -> tuple[Connection, GroupOptions]:
    """The group of the survivors in `comm`. Those of the default group get new global ranks."""
    # A group is shrunk only once, so no other has this name.
    run_name = hashlib.sha256(parent._runner.connection.run_name.encode()).hexdigest()[:16]
    if _is_default(parent):
        # Once it has moved it always does, so that a rank that has missed one move catches up.
        moves = comm.parent_rank(0) != 0 or parent._runner.connection.store_has_moved
        store = store_of_survivors(comm, parent._store, timeout) if moves else parent._store
        store = dist.PrefixStore(run_name, store)
        group = group_options(store, comm.rank, comm.size, parent._name, timeout)
    else:
        moves = False
        group = group_options(parent._store, comm.rank, comm.size, run_name, timeout)
        kept = (comm._handle.parent_rank(rank) for rank in range(comm.size))
        group.global_ranks_in_group = [parent._global_ranks[rank] for rank in kept]
    return connection_of(comm, group.store, run_name)._replace(store_has_moved=moves), group


def _discard(old: dist.ProcessGroup) -> None:
    """With the default group go all others. Aborting a group does not free it."""
    groups = c10d._world.pg_names if old is dist.group.WORLD else [old]
    backends = [tutti_in(group) for group in groups]
    c10d._abort_process_group(old)
    for backend in filter(None, backends):
        with contextlib.suppress(tutti.ArgumentError):  # another thread has yet to leave its call
            backend.shutdown()


def _replace(old: dist.ProcessGroup, survivors: Group) -> dist.ProcessGroup:
    is_default = old is dist.group.WORLD
    backend_name, device = c10d._world.pg_map[old][0], old.bound_device_id
    description = "default:shrunken" if is_default else f"{old.group_name}:shrunk"
    _discard(old)
    if is_default:
        set_default(survivors._runner.connection)
        name = c10d._process_group_name([], use_hashed_name=False)
    else:
        # PyTorch's own names count the groups, and so would differ from the other processes' next.
        name = survivors._name
    ranks = survivors._global_ranks
    group, _ = c10d._new_process_group_helper(
        len(ranks),
        survivors._rank,
        [] if is_default else ranks,
        backend_name,
        survivors._store,
        name,
        backend_options=survivors,
        timeout=survivors._timeout,
        device_id=device,
        group_desc=description,
    )
    survivors._rename(name, description)
    c10d._world.pg_group_ranks[group] = {rank: index for index, rank in enumerate(ranks)}
    if is_default:
        c10d._update_default_pg(group)
    return group


def shrink(group: dist.ProcessGroup | None = None) -> dist.ProcessGroup:
    """As `dist.shrink_group` with `SHRINK_ABORT`, but the ranks find out who is lost, if any is."""
    backend = backend_of(group)
    group = group or dist.group.WORLD
    if not backend.supports_shrinking or group not in c10d._world.pg_map:
        raise tutti.ArgumentError("the process group is reconfigurable, or has been destroyed")
    if not all(is_tutti(group._get_backend(device)) for device in group._device_types):
        raise tutti.ArgumentError("the process group also has a backend other than Tutti")
    return _replace(group, backend.shrink([], c10d.SHRINK_ABORT))


@functools.cache
def take_over_registration() -> None:
    """`shrink_group` looks the function up after it has called the backend."""
    usual = c10d._finalize_shrunk_group

    @functools.wraps(usual)
    def finalize(info: dict[str, Any], excluded: set[int], backend: Any, *rest: int) -> Any:
        if not is_tutti(backend):
            return usual(info, excluded, backend, *rest)
        return _replace(info["process_group"], getattr(backend, "wrapped_pg", backend))

    c10d._finalize_shrunk_group = finalize
