"""Send and receive as Gloo has them: with tags, from any source, and each at its own pace.

The library orders a communicator's calls, and has no tags. So each direction between two ranks gets
a communicator and a thread at both ends when it is first used, and each message gets a header. A
message that comes before its receive waits in a buffer.
"""

from __future__ import annotations

import contextlib
import functools
import struct
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

import tutti
from tutti._groups import poll_until
from tutti.torch._bootstrap import GroupStore, meet_peer
from tutti.torch._tensors import checked, fill, packed, room_for
from tutti.torch._work import Overdue, Pending, Queue

_SENDER, _RECEIVER = 0, 1
_HEADER = struct.Struct("qq?31s")  # tag, size, whether on a GPU, and the type's name
_GOODBYE = -1  # in a header, in place of the size
_ASK_GROUP_AFTER = 1.0  # seconds that a peer may stay away before the group is asked if it lives
# How long destroying a group waits for the receiver of a link's first message. One that has left
# without making the link cannot be told from one that is late.
_FIRST_RECEIVE_WITHIN = 30.0

Item = TypeVar("Item")
Key = tuple[int | None, int]  # the sender, or None for any, and the tag


class _Message(NamedTuple):
    data: Tensor  # bytes
    type_name: str


def _type_name(tensor: Tensor) -> str:
    """Empty if the tensor matches any type."""
    is_bytes = tensor.dtype in (torch.uint8, torch.int8) or not tensor.numel()
    return "" if is_bytes else str(tensor.dtype).removeprefix("torch.")


def _take(table: dict[Key, deque[Item]], *keys: Key) -> tuple[Key, Item] | None:
    for key in keys:
        if key in table:
            item = table[key].popleft()
            if not table[key]:
                del table[key]
            return key, item
    return None


def _as_bytes(buffer: Tensor) -> Tensor:
    """A packed tensor of one element or none may have any strides."""
    return buffer.detach().as_strided([buffer.numel()], [1]).view(torch.uint8)


class _Transfer(Pending):
    def __init__(
        self, tensor: Tensor, messages: Messages, side: int, key: Key, cancel: Callable[[], None]
    ) -> None:
        usable = checked(tensor)
        super().__init__([tensor], messages.overdue, (side, key), messages.patience, cancel, key[0])
        self.ready = (
            torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None
        )
        self.tensor = self.hold(usable)

    def takes_type(self, name: str) -> bool:
        return not name or _type_name(self.tensor) in ("", name)


class _Link:
    def __init__(self, messages: Messages, peer: int, side: int) -> None:
        self.queue = Queue(f"tutti-{'to' if side == _SENDER else 'from'}-{peer}")
        self.peer = peer
        self.error: Exception | None = None
        self.serves_any_source = False
        self.unsent: set[_Transfer] = set()
        self._messages = messages
        self._side = side
        self._ends = (messages.rank, peer)[:: 1 if side == _SENDER else -1]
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
        ends = self._ends
        try:
            if not self._comm and not self.error:
                store, key = self._messages.store, f"link/{ends[0]}/{ends[1]}"
                self._comm = meet_peer(store, key, self._side, self._check_absence)
                self._check_absence(0)
            if self.error:
                raise self.error
            assert self._comm
            yield self._comm
        except Exception as error:
            if not self.error and self._comm and isinstance(error, tutti.Error):
                link = f"from rank {ends[0]} to rank {ends[1]}, which are 0 and 1 in what follows"
                self.error = type(error)(
                    f"on the link {link}: {error}", [ends[side] for side in error.ranks]
                )
            self.error = self.error or error
            self.abort()
            raise self.error from None

    def cancel(self) -> None:
        """After a timeout. A link that is being made ends only then, so that the peer is told."""
        self.error = self.error or tutti.AbortedError(
            f"the link from rank {self._ends[0]} to rank {self._ends[1]} has ended, since a "
            f"{'send' if self._side == _SENDER else 'receive'} on it timed out",
            [self._messages.rank],
        )
        if self._comm:
            self._comm.abort()
        else:
            for transfer in list(self.unsent):
                transfer.finish(self.error)

    def drain(self, since: float) -> None:
        """Gives the sends as long as a wait would."""

        def is_over() -> bool:
            if self.queue.is_idle() or self.error:
                return True
            return not self._comm and time.monotonic() > since + _FIRST_RECEIVE_WITHIN

        poll_until(is_over, since + self._messages.patience - time.monotonic())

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

    def _say_goodbye(self) -> None:
        if self._comm:
            with contextlib.suppress(tutti.Error), self.connection() as comm:
                comm.send(_HEADER.pack(0, _GOODBYE, False, b""), _RECEIVER)

    def abort(self) -> None:
        self._aborted = True
        if self._comm:
            self._comm.abort()

    def close(self) -> None:
        if not self.queue.is_idle():
            self.abort()
        elif self._side == _SENDER:
            self._say_goodbye()
        self.queue.close()
        if self._comm:
            self._comm.close()


class Messages:
    def __init__(self, store: GroupStore, group: tutti.Communicator, patience: float) -> None:
        self.store = store
        self.group = group
        self.rank = group.rank
        self.patience = patience
        self.overdue = Overdue()
        self._aborted = False
        self._lock = threading.Lock()
        self._links: dict[tuple[int, int], _Link] = {}
        self._posted: dict[Key, deque[_Transfer]] = {}
        self._early: dict[Key, deque[_Message]] = {}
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

    def _refuse_retry(self, side: int, peer: int | None, tag: int) -> None:
        def is_same(call: tuple[int, Key]) -> bool:
            its_side, (its_peer, its_tag) = call
            same_peer = its_peer == peer or None in (its_peer, peer)
            return same_peer and (its_side, its_tag) == (side, tag)

        self.overdue.refuse_retry("send" if side == _SENDER else "receive", is_same)

    def send(self, tensor: Tensor, peer: int, tag: int) -> Pending:
        link = self._link(peer, _SENDER)
        self._refuse_retry(_SENDER, peer, tag)
        transfer = _Transfer(tensor, self, _SENDER, (peer, tag), link.cancel)

        def job() -> None:
            # The tensor is not touched before the link exists, for `cancel` may release it.
            with link.connection() as comm, link.own_stream(transfer.tensor.device, transfer):
                data, name = _as_bytes(packed(transfer.tensor)), _type_name(transfer.tensor)
                comm.send(_HEADER.pack(tag, len(data), data.is_cuda, name.encode()), _RECEIVER)
                comm.send(data, _RECEIVER)
                comm.sync()

        link.unsent.add(transfer)
        transfer.releases.append(functools.partial(link.unsent.discard, transfer))
        if link.error:
            transfer.finish(link.error)
        else:
            link.queue.add(job, transfer)
        return transfer

    def receive(self, tensor: Tensor, peer: int | None, tag: int) -> Pending:
        others = (other for other in range(self.group.size) if other != self.rank)
        links = [self._link(other, _RECEIVER) for other in (others if peer is None else [peer])]
        if not links:
            raise tutti.ArgumentError("the group has no other rank to receive from")
        self._refuse_retry(_RECEIVER, peer, tag)
        transfer = _Transfer(tensor, self, _RECEIVER, (peer, tag), lambda: self._cancel(links))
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
        if not early:
            self._fail_ended(links)
        return transfer

    def _cancel(self, links: list[_Link]) -> None:
        for link in links:
            link.cancel()
        self._fail_ended(links)

    def _fail_ended(self, links: list[_Link]) -> None:
        """A cancelled link's own thread may still be waiting for the peer."""
        for link in links:
            if link.error:
                self._fail(link, link.error, None)

    def _read_for(self, link: _Link, transfer: _Transfer) -> None:
        while not transfer.has_ended():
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

    def _match(self, peer: int, tag: int, early: _Message | None = None) -> _Transfer | None:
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
                header = comm.recv(bytearray(_HEADER.size), _SENDER)
            tag, size, on_gpu, padded_name = _HEADER.unpack(header)
            name = padded_name.rstrip(b"\0").decode()
            if size == _GOODBYE:
                link.error = _LeftError(
                    f"rank {link.peer} has destroyed its process group", [link.peer]
                )
                raise link.error
            transfer = self._match(link.peer, tag)
            device = self._gpu if on_gpu else torch.device("cpu")
            if (
                transfer
                and (transfer.tensor.nbytes, transfer.tensor.is_cuda) == (size, on_gpu)
                and transfer.takes_type(name)
            ):
                self._receive_into(link, transfer.tensor, transfer)
                transfer.peer = link.peer
                transfer.finish(None)
                return True
            with link.own_stream(device, None):
                data = torch.empty(size, dtype=torch.uint8, device=device)
            self._receive_into(link, data, None)
            message = _Message(data, name)
            if transfer := transfer or self._match(link.peer, tag, message):
                self._deliver(message, link.peer, transfer)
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

    def _deliver(self, message: _Message, peer: int | None, transfer: _Transfer) -> None:
        def mismatch(sent: object, wanted: object) -> tutti.MismatchError:
            return tutti.MismatchError(
                f"rank {peer} sent {sent}, but rank {self.rank} wants {wanted}",
                sorted([peer or 0, self.rank]),
            )

        data, tensor, error = message.data, transfer.tensor, None
        transfer.peer = peer
        if not transfer.takes_type(message.type_name):
            error = mismatch(message.type_name, _type_name(tensor))
        elif len(data) != tensor.nbytes:
            error = mismatch(f"{len(data)} bytes", tensor.nbytes)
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
        self._aborted = True
        for link in list(self._links.values()):
            link.abort()

    def close(self) -> None:
        """Sends that nobody has waited for are completed, and such receives are aborted."""
        links = dict(self._links)
        senders = [links.pop(key) for key in list(links) if key[1] == _SENDER]
        unsent = [transfer for link in senders for transfer in list(link.unsent)]
        since = time.monotonic()
        try:
            # First, so that two ranks that never take each other's messages do not wait.
            for link in links.values():
                link.close()
            for link in senders:
                link.drain(since)
        finally:
            for link in senders:
                link.close()
        for transfer in unsent:
            if (error := transfer.exception()) and not self._aborted:
                text = f"tutti: a message to rank {transfer.peer} was not delivered: {error}"
                warnings.warn(text, RuntimeWarning, stacklevel=1)


class _LeftError(tutti.PeerLostError):
    pass
