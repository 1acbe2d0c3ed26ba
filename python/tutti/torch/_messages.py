"""Send and receive as Gloo has them: with tags, from any source, and each at its own pace.

The library orders a communicator's calls, and has no tags. So each direction between two ranks gets
a communicator and a thread at both ends when it is first used, and each message gets a header. A
message that comes before its receive waits in a buffer.
"""

from __future__ import annotations

import contextlib
import threading
from array import array
from collections import deque
from collections.abc import Iterator
from typing import TypeVar

import torch
from torch import Tensor

import tutti
from tutti.torch._meeting import GroupStore, meet_peer
from tutti.torch._tensors import fill, flat, packed, room_for
from tutti.torch._work import Pending, Queue

_SENDER, _RECEIVER = 0, 1
_GOODBYE = -1  # in a header, in place of the size
_ASK_GROUP_AFTER = 1.0  # seconds that a peer may stay away before the group is asked if it lives

Item = TypeVar("Item")
Key = tuple[int | None, int]  # the sender, or None for any, and the tag


def _take(table: dict[Key, deque[Item]], *keys: Key) -> tuple[Key, Item] | None:
    for key in keys:
        if key in table:
            item = table[key].popleft()
            if not table[key]:
                del table[key]
            return key, item
    return None


def _as_bytes(buffer: Tensor) -> Tensor:
    return (
        flat(buffer).detach().view(torch.uint8)
        if buffer.numel()
        else buffer.new_empty(0, dtype=torch.uint8)
    )


class _Transfer(Pending):
    def __init__(self, tensor: Tensor, patience: float, peer: int | None) -> None:
        super().__init__([tensor], patience, peer)
        self.tensor = tensor
        self.ready = (
            torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None
        )


class _Link:
    def __init__(self, messages: Messages, peer: int, side: int) -> None:
        self.queue = Queue(f"tutti-{'to' if side == _SENDER else 'from'}-{peer}")
        self.peer = peer
        self.error: Exception | None = None
        self.serves_any_source = False
        self._messages = messages
        self._side = side
        self._comm: tutti.Communicator | None = None
        self._stream: torch.cuda.Stream | None = None
        self._aborted = False

    def _check_absence(self, waited: float) -> None:
        if self._aborted:
            raise tutti.AbortedError("the process group was aborted or destroyed")
        if waited > _ASK_GROUP_AFTER:
            self._messages.raise_if_lost(self.peer)

    @contextlib.contextmanager
    def connection(self) -> Iterator[tutti.Communicator]:
        """Its errors last, and name the peer by its rank in the group."""
        if self.error:
            raise self.error
        ends = (self._messages.rank, self.peer)[:: 1 if self._side == _SENDER else -1]
        try:
            if not self._comm:
                store, key = self._messages.store, f"link/{ends[0]}/{ends[1]}"
                self._comm = meet_peer(store, key, self._side, self._check_absence)
                self._check_absence(0)
            yield self._comm
        except Exception as error:
            self.error = error
            if self._comm and isinstance(error, tutti.Error):
                link = f"from rank {ends[0]} to rank {ends[1]}, which are 0 and 1 in what follows"
                self.error = type(error)(
                    f"on the link {link}: {error}", [ends[side] for side in error.ranks]
                )
            self.abort()
            raise self.error from None

    @contextlib.contextmanager
    def own_stream(self, device: torch.device, transfer: _Transfer | None) -> Iterator[None]:
        """For a GPU: the block's work follows the transfer's posting, and has ended after it."""
        if device.type != "cuda":
            yield
            return
        self._stream = self._stream or torch.cuda.Stream(device)
        with torch.cuda.device(device), torch.cuda.stream(self._stream):
            if transfer and transfer.ready:
                self._stream.wait_event(transfer.ready)
            yield
            self._stream.synchronize()

    def say_goodbye(self) -> None:
        if self._comm:
            with contextlib.suppress(tutti.Error), self.connection() as comm:
                comm.send(array("q", [0, _GOODBYE, 0]), _RECEIVER)

    def abort(self) -> None:
        self._aborted = True
        if self._comm:
            self._comm.abort()

    def close(self) -> None:
        self.queue.close()
        if self._comm:
            self._comm.close()


class Messages:
    def __init__(self, store: GroupStore, group: tutti.Communicator, patience: float) -> None:
        self.store = store
        self.group = group
        self.rank = group.rank
        self.patience = patience
        self._lock = threading.Lock()
        self._links: dict[tuple[int, int], _Link] = {}
        self._posted: dict[Key, deque[_Transfer]] = {}
        self._early: dict[Key, deque[Tensor]] = {}
        self._gpu = torch.device("cuda")  # for early messages: where the last receive was

    def raise_if_lost(self, peer: int) -> None:
        try:
            self.group.poll()
        except tutti.Error as error:
            if peer in error.ranks:
                raise

    def _link(self, peer: int, side: int) -> _Link:
        if not 0 <= peer < self.group.size or peer == self.rank:
            raise tutti.ArgumentError(f"rank {peer} is not another of the {self.group.size} ranks")
        with self._lock:
            if (peer, side) not in self._links:
                self._links[peer, side] = _Link(self, peer, side)
            return self._links[peer, side]

    def send(self, tensor: Tensor, peer: int, tag: int) -> Pending:
        link = self._link(peer, _SENDER)
        transfer = _Transfer(tensor, self.patience, peer)

        def job() -> None:
            with link.own_stream(tensor.device, transfer):
                data = _as_bytes(packed(tensor))
                with link.connection() as comm:
                    comm.send(array("q", [tag, len(data), data.is_cuda]), _RECEIVER)
                    comm.send(data, _RECEIVER)
                    comm.sync()

        link.queue.add(job, transfer)
        return transfer

    def receive(self, tensor: Tensor, peer: int | None, tag: int) -> Pending:
        others = (other for other in range(self.group.size) if other != self.rank)
        links = [self._link(other, _RECEIVER) for other in (others if peer is None else [peer])]
        transfer = _Transfer(tensor, self.patience, peer)
        if tensor.is_cuda:
            self._gpu = tensor.device
        with self._lock:
            early = _take(self._early, *((link.peer, tag) for link in links))
            if not early:
                self._posted.setdefault((peer, tag), deque()).append(transfer)
        if early:
            self._deliver(early[1], early[0][0], transfer)
        elif peer is not None:
            links[0].queue.add(lambda: self._read_for(links[0], transfer))
        else:
            for link in links:
                self._serve_any_source(link)
        return transfer

    def _read_for(self, link: _Link, transfer: _Transfer) -> None:
        while not transfer.is_completed():
            self._read(link)

    def _serve_any_source(self, link: _Link) -> None:
        def is_needed() -> bool:
            with self._lock:
                link.serves_any_source = any(peer is None for peer, _ in self._posted)
                return link.serves_any_source

        def job() -> None:
            while is_needed() and self._read(link):
                pass

        with self._lock:
            started, link.serves_any_source = link.serves_any_source, True
        if not started:
            link.queue.add(job)

    def _match(self, peer: int, tag: int, early: Tensor | None = None) -> _Transfer | None:
        """The receive for a message. If there is none, `early` is kept for it."""
        with self._lock:
            found = _take(self._posted, (peer, tag), (None, tag))
            if not found and early is not None:
                self._early.setdefault((peer, tag), deque()).append(early)
        return found[1] if found else None

    def _read(self, link: _Link) -> bool:
        """Takes one message. False if the link has ended."""
        transfer = None
        try:
            with link.connection() as comm:
                tag, size, on_gpu = comm.recv(array("q", [0, 0, 0]), _SENDER)
            if size == _GOODBYE:
                link.error = _LeftError(
                    f"rank {link.peer} has destroyed its process group", [link.peer]
                )
                raise link.error
            transfer = self._match(link.peer, tag)
            device = self._gpu if on_gpu else torch.device("cpu")
            if transfer and transfer.tensor.nbytes == size and transfer.tensor.is_cuda == on_gpu:
                self._receive_into(link, transfer.tensor, transfer)
                transfer.peer = link.peer
                transfer.finish(None)
                return True
            with link.own_stream(device, None):
                data = torch.empty(size, dtype=torch.uint8, device=device)
            self._receive_into(link, data, None)
            if transfer := transfer or self._match(link.peer, tag, data):
                self._deliver(data, link.peer, transfer)
            return True
        except Exception as error:
            link.error = link.error or error
            self._fail(link, error, transfer)
            return False

    def _receive_into(self, link: _Link, tensor: Tensor, transfer: _Transfer | None) -> None:
        with link.own_stream(tensor.device, transfer), link.connection() as comm:
            buffer = room_for(tensor)
            comm.recv(_as_bytes(buffer), _SENDER)
            comm.sync()
            fill(tensor, buffer)

    def _deliver(self, data: Tensor, peer: int | None, transfer: _Transfer) -> None:
        tensor, error = transfer.tensor, None
        transfer.peer = peer
        if len(data) != tensor.nbytes:
            error = tutti.MismatchError(
                f"rank {peer} sent {len(data)} bytes, but rank {self.rank} wants {tensor.nbytes}",
                sorted([peer or 0, self.rank]),
            )
        elif len(data):
            if transfer.ready:
                transfer.ready.synchronize()
            fill(tensor, data.view(tensor.dtype).view(tensor.shape))
            if tensor.is_cuda:
                torch.cuda.current_stream(tensor.device).synchronize()
        transfer.finish(error)

    def _fail(self, link: _Link, error: Exception, matched: _Transfer | None) -> None:
        """A peer that left in good order only fails the receives that nobody else can serve."""
        with self._lock:
            readers = [other for (_, side), other in self._links.items() if side == _RECEIVER]
            spares_any = isinstance(error, _LeftError) and not all(other.error for other in readers)
            senders = (link.peer,) if spares_any else (link.peer, None)
            keys = [key for key in self._posted if key[0] in senders]
            failed = [transfer for key in keys for transfer in self._posted.pop(key)]
            link.serves_any_source = False
        for transfer in [matched, *failed] if matched else failed:
            transfer.finish(error)

    def abort(self) -> None:
        for link in list(self._links.values()):
            link.abort()

    def close(self) -> None:
        """What has not been waited for is aborted."""
        for (_, side), link in list(self._links.items()):
            if not link.queue.is_idle():
                link.abort()
            elif side == _SENDER:
                link.say_goodbye()
        for link in list(self._links.values()):
            link.close()


class _LeftError(tutti.PeerLostError):
    pass
