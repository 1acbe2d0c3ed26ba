"""A store for the survivors of the default group, since rank 0 usually serves the TCPStore."""

import ipaddress
import socket
import struct
import warnings
from datetime import timedelta

import torch.distributed as dist

import tutti

_CONNECT_TIMEOUT = timedelta(seconds=10)  # the server is listening already, unless it has just died
_ADDRESS = struct.Struct("H256s")  # a port, or 0 if there is no server; and a host


def _own_host(old: dist.TCPStore) -> str:
    """This machine's address on the old server's network, or "" if it is that server's machine."""
    try:
        family, kind, _, _, server = socket.getaddrinfo(old.host, old.port, type=socket.SOCK_DGRAM)[
            0
        ]
        with socket.socket(family, kind) as probe:
            probe.connect(server)  # only chooses a route, and sends nothing
            own: str = probe.getsockname()[0]
    except OSError:
        return socket.gethostname()
    return "" if ipaddress.ip_address(own).is_loopback else own


def _serve(old: dist.TCPStore, is_one_machine: bool) -> tuple[dist.TCPStore, str]:
    """The store, and the host that the others connect to, or "" for the one that they had."""
    if not is_one_machine:
        host = _own_host(old)
        return dist.TCPStore(host or old.host, 0, is_master=True, wait_for_workers=False), host
    listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
    host, port = listener.getsockname()
    descriptor = listener.detach()
    store = dist.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=descriptor
    )
    return store, host


def _move(comm: tutti.Communicator, old: dist.TCPStore) -> dist.TCPStore | None:
    store, address = None, bytearray(_ADDRESS.size)
    try:
        elsewhere = comm.allreduce(int(comm.local_rank != comm.rank))
        try:
            if comm.rank == 0:
                store, host = _serve(old, not elsewhere)
                _ADDRESS.pack_into(address, 0, store.port, host.encode())
        finally:
            comm.broadcast(address, out=address)
        port, name = _ADDRESS.unpack(address)
        if port and comm.rank != 0:
            host = name.rstrip(b"\0").decode() or old.host
            store = dist.TCPStore(host, port, timeout=_CONNECT_TIMEOUT)
    except tutti.Error:
        pass  # it is sticky, so the group's next call reports it
    except (dist.DistError, OSError) as error:
        text = f"tutti: the survivors have no new store, and may be unable to make groups: {error}"
        warnings.warn(text, RuntimeWarning, stacklevel=1)
    return store


def store_of_survivors(
    comm: tutti.Communicator, store: dist.Store, timeout: timedelta
) -> dist.Store:
    """Collective. Rank 0 of `comm` serves a new TCPStore in place of an old one.

    The old one is not tried: it may hang with its machine, or end later with an excluded rank.
    """
    old = store._underlying_non_prefix_store if isinstance(store, dist.PrefixStore) else store
    new = _move(comm, old) if isinstance(old, dist.TCPStore) else None
    if new is None:
        return store
    new.set_timeout(timeout)
    return new
