"""Makes communicators through PyTorch's store, which untrusted users may read and write."""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, ClassVar, NamedTuple, TypeAlias

import torch.distributed as dist
from torch._C._distributed_c10d import _DistributedBackendOptions

import tutti

GroupOptions: TypeAlias = _DistributedBackendOptions

_NEVER = 1e9
_MAX_SLEEP = 0.02
_MAX_NAME = 240  # bytes, which leaves room for a suffix
_CHECK_EVERY = 1.0  # seconds between a waiting rank's checks for a conflict


class Connection(NamedTuple):
    """What a group runs on."""

    comm: tutti.Communicator
    store: dist.Store  # a part that no other group uses, or has used
    run_name: str  # the same on all ranks, and unlike that of any earlier group
    store_has_moved: bool = False  # by a shrink that left out rank 0


def group_options(
    store: dist.Store, rank: int, size: int, name: str, timeout: timedelta
) -> GroupOptions:
    group = GroupOptions()
    group.store, group.group_rank, group.group_size = store, rank, size
    group.group_id, group.timeout = name, timeout
    return group


def is_tutti(backend: object) -> bool:
    """Under any name, and inside the wrapper of PyTorch's debug mode too."""
    return getattr(getattr(backend, "wrapped_pg", backend), "is_tutti", False)


def tutti_in(group: dist.ProcessGroup) -> Any:
    """The group's backend that is Tutti's, or None."""
    return next(filter(is_tutti, map(group._get_backend, group._device_types)), None)


def backend_of(group: dist.ProcessGroup | None) -> Any:
    """Tutti's own object behind a group that a user names. None stands for the default group."""
    group = dist.distributed_c10d._get_default_group() if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(f"{group!r} is not a process group of this rank")
    if (backend := tutti_in(group)) is None:
        raise tutti.ArgumentError("the process group does not run on Tutti")
    return getattr(backend, "wrapped_pg", backend)


def communicator_name(name: str, description: str) -> str:
    text = f"group {name}" if description in ("", "undefined") else f"group {name} ({description})"
    return text.encode(errors="replace")[:_MAX_NAME].decode(errors="ignore")


def description_of(group: GroupOptions) -> str:
    """Older releases tell it only once the group exists."""
    return getattr(group, "group_desc", "")


class _Members:
    """The ranks that this process named in `new_group`, compared with those that others named.

    PyTorch numbers groups by counting calls, so groups of different ranks can get the same keys.
    """

    # The default group's random name. It separates this run's keys from those before a restart.
    world: ClassVar[str] = ""

    def __init__(self, group: GroupOptions) -> None:
        ranks = group.global_ranks_in_group
        self._store = group.store
        self._own = str(ranks)
        self._size = group.group_size
        self._world = self.world if ranks and tutti_in(dist.group.WORLD) else ""
        self._next_check = _CHECK_EVERY
        self.name = f"{self._world}/{group.group_id}/{self._own}"

    def id_keys(self, members: str | None = None) -> list[str]:
        """Where each rank finds the id. Groups of other members never read these."""
        digest = hashlib.sha256((members or self._own).encode()).hexdigest()[:16]
        size = members.count(",") + 1 if members else self._size
        return [f"tutti/id/{digest}/{rank}" for rank in range(size)]

    def declare(self) -> None:
        if not self._world:
            return
        first = self._store.compare_set(f"tutti/members/{self._world}", "", self._own).decode()
        if first != self._own:
            self._store.set(f"tutti/conflict/{self._world}", f"{first:.200} and {self._own:.200}")
            for key in self.id_keys(first):
                self._store.set(key, "")  # wakes the rank, which then finds the conflict
            self.check()

    def check(self) -> None:
        key = f"tutti/conflict/{self._world}"
        if self._world and self._store.check([key]):
            raise tutti.MismatchError(
                f"new_group was given different ranks, {self._store.get(key).decode()}; all "
                "processes must make the same calls of it, also for groups that they are not in, "
                "or else pass use_local_synchronization=True"
            )

    def check_periodically(self, waited: float) -> None:
        if waited >= self._next_check:
            self._next_check = waited + _CHECK_EVERY
            self.check()


def seconds(timeout: timedelta) -> float:
    """To PyTorch, a time of zero or less is none."""
    return min(timeout.total_seconds(), _NEVER) if timeout > timedelta(0) else _NEVER


def create_id() -> bytes:
    return tutti.require_key(tutti.create_id())


@contextlib.contextmanager
def _joining(
    comm_id: bytes, rank: int, size: int, timeout: float, name: str
) -> Iterator[tutti.Communicator]:
    comm_id = tutti.require_key(comm_id)  # again, since the store may hold a forged id
    comm = tutti.init_rank(comm_id, rank, size, timeout=timeout, nonblocking=True, name=name)
    try:
        yield comm
    except BaseException:
        comm.abort()
        comm.close()
        raise


def await_init(comm: tutti.Communicator, on_poll: Callable[[float], None]) -> None:
    start = time.monotonic()
    while not comm.poll():
        waited = time.monotonic() - start
        on_poll(waited)
        time.sleep(min(waited / 4, _MAX_SLEEP))


def _confirm(comm: tutti.Communicator, name: str) -> None:
    """Checks that all ranks meant this communicator, in case ids were swapped in the store."""
    own = hashlib.sha256(name.encode()).digest()
    theirs = bytearray(len(own) * comm.size)
    comm.allgather(own, out=theirs)
    if theirs != own * comm.size:
        raise tutti.MismatchError("PyTorch's store gave a rank the id of another group")


def bootstrap_group(group: GroupOptions) -> Connection:
    """Joins the group's other ranks.

    A store can outlive a group, even torchrun's restarts, with the same keys. So a rank deletes its
    key before it reads it, and rank 0 writes the id again until all have come.
    """
    store, rank = group.store, group.group_rank
    members = _Members(group)
    keys = members.id_keys()
    members.declare()
    if rank == 0:
        comm_id = create_id()
    else:
        store.delete_key(keys[rank])
        members.check()
        store.wait([keys[rank]], group.timeout)
        comm_id = store.get(keys[rank])
        members.check()

    def on_poll(waited: float) -> None:
        members.check_periodically(waited)
        if rank == 0 and not store.check(keys):
            for key in keys:
                store.set(key, comm_id)

    title = communicator_name(group.group_id, description_of(group))
    with _joining(comm_id, rank, group.group_size, seconds(group.timeout), title) as comm:
        try:
            await_init(comm, on_poll)
            members.check()
            _confirm(comm, members.name)
            name = bytearray(os.urandom(8))
            comm.broadcast(name, out=name)
        except tutti.AbortedError:
            members.check()  # a peer may have found a conflict first
            raise
    connection = connection_of(comm, store, name.hex())
    if not dist.is_initialized():
        set_default(connection)
    return connection


def connection_of(comm: tutti.Communicator, store: dist.Store, run_name: str) -> Connection:
    return Connection(comm, dist.PrefixStore(f"tutti/{run_name}", store), run_name)


def set_default(connection: Connection) -> None:
    """Later calls of `new_group` are among its ranks."""
    _Members.world = connection.run_name
