"""Makes communicators through PyTorch's store."""

import os
import time
from collections.abc import Callable
from datetime import timedelta

import torch.distributed as dist

import tutti

_NEVER = 1e9
_LONGEST_NAP = 0.02


def seconds(timeout: timedelta) -> float:
    """To PyTorch, a time of zero or less is none."""
    return min(timeout.total_seconds(), _NEVER) if timeout > timedelta(0) else _NEVER


def _await_init(comm: tutti.Communicator, meanwhile: Callable[[float], None]) -> None:
    start = time.monotonic()
    try:
        while not comm.poll():
            waited = time.monotonic() - start
            meanwhile(waited)
            time.sleep(min(waited / 4, _LONGEST_NAP))
    except BaseException:
        comm.abort()
        comm.close()
        raise


def meet_all(
    store: dist.Store, rank: int, size: int, timeout: timedelta
) -> tuple[tutti.Communicator, dist.Store]:
    """A group's communicator, and a part of the store that no earlier group has used.

    A store can outlive a group, even torchrun's restarts, with the same keys. So a rank deletes its
    key before it reads it, and rank 0 writes the id again until all have come.
    """
    keys = [f"tutti/id/{other}" for other in range(size)]
    if rank == 0:
        comm_id = tutti.create_id()

        def offer_id(_: float) -> None:
            if not store.check(keys):
                for key in keys:
                    store.set(key, comm_id)

        comm = tutti.init_rank(comm_id, 0, size, timeout=seconds(timeout), nonblocking=True)
        _await_init(comm, offer_id)
    else:
        store.delete_key(keys[rank])
        store.wait([keys[rank]], timeout)
        comm = tutti.init_rank(store.get(keys[rank]), rank, size, timeout=seconds(timeout))
    prefix = bytearray(os.urandom(8))
    comm.broadcast(prefix, out=prefix)
    return comm, dist.PrefixStore(f"tutti/{prefix.hex()}", store)


def meet_peer(
    store: dist.Store, key: str, side: int, meanwhile: Callable[[float], None]
) -> tutti.Communicator:
    """A communicator of two, without a timeout, under the id of whichever side came first."""
    if store.check([key]):
        comm_id = store.get(key)
    else:
        comm_id = store.compare_set(key, "", tutti.create_id())
    comm = tutti.init_rank(comm_id, side, 2, timeout=_NEVER, nonblocking=True)
    _await_init(comm, meanwhile)
    # To a side that still polls, one that has sent its messages and left would count as lost.
    comm.barrier()
    return comm
