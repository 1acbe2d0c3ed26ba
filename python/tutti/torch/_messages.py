"""Send and receive as Gloo has them: with tags, from any source, and progressing independently.

The library orders a communicator's calls, and has no tags. So each direction between two ranks is a
channel: a communicator with a thread at both ends, created on first use. Each message has a header.
An unexpected message, one that arrives before its receive is posted, waits in a buffer.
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
from tutti.torch._bootstrap import GroupStore, bootstrap_pair
from tutti.torch._tensors import buffer_for, checked, fill, packed
from tutti.torch._work import Overdue, Pending, Queue

_SENDER, _RECEIVER = 0, 1
_HEADER = struct.Struct("qq?31s")  # tag, size, whether on a GPU, and the type's name
_CLOSE = -1  # in a header, in place of the size
_POLL_GROUP_AFTER = 1.0  # seconds of waiting for a peer before checking whether it is lost
# How long destroying a group waits for the receiver of a channel's first message. A peer that has
# left without connecting cannot be told from one that is late.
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
        super().__init__(
            [tensor], messages.overdue, (side, key), messages.default_timeout, cancel, key[0]
        )
        self.ready = (
            torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None
        )
        self.tensor = self.hold(usable)

    def takes_type(self, name: str) -> bool:
        return not name or _type_name(self.tensor) in ("", name)


class _Channel:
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

    def _check_peer(self, waited: float) -> None:
        if self._aborted:
            raise tutti.AbortedError("the process group was aborted or destroyed")
        if waited > _POLL_GROUP_AFTER:
            self._messages.raise_if_lost(self.peer)

    @contextlib.contextmanager
    def connection(self) -> Iterator[tutti.Communicator]:
        """Connects on first use. Errors are sticky, and name the peer by its rank in the group."""
        ends = self._ends
        try:
            if not self._comm and not self.error:
                store, key = self._messages.store, f"channel/{ends[0]}/{ends[1]}"
                self._comm = bootstrap_pair(store, key, self._side, self._check_peer)
                self._check_peer(0)
            if self.error:
                raise self.error
            assert self._comm
            yield self._comm
        except Exception as error:
            if not self.error and self._comm and isinstance(error, tutti.Error):
                channel = (
                    f"from rank {ends[0]} to rank {ends[1]}, which are 0 and 1 in what follows"
                )
                self.error = type(error)(
                    f"on the channel {channel}: {error}", [ends[side] for side in error.ranks]
                )
            self.error = self.error or error
            self.abort()
            raise self.error from None

    def cancel(self) -> None:
        """After a timeout. A connecting channel is aborted once connected, so the peer is told."""
        self.error = self.error or tutti.AbortedError(
            f"the channel from rank {self._ends[0]} to rank {self._ends[1]} has ended, since a "
            f"{'send' if self._side == _SENDER else 'receive'} on it timed out",
            [self._messages.rank],
        )
        if self._comm:
            self._comm.abort()
        else:
            for transfer in list(self.unsent):
                transfer.finish(self.error)

    def drain(self, since: float) -> None:
        """Waits for the queued sends, up to the default timeout."""

        def is_over() -> bool:
            if self.queue.is_idle() or self.error:
                return True
            return not self._comm and time.monotonic() > since + _FIRST_RECEIVE_WITHIN

        poll_until(is_over, since + self._messages.default_timeout - time.monotonic())

    @contextlib.contextmanager
    def own_stream(self, device: torch.device, transfer: _Transfer | None) -> Iterator[None]:
        """On a GPU, orders the block after the transfer was posted, and synchronizes at its end."""
        if device.type != "cuda":
            yield
            return
        self._stream = self._stream or torch.cuda.Stream(device)
        with torch.cuda.device(device), torch.cuda.stream(self._stream):
            if transfer and transfer.ready:
                self._stream.wait_event(transfer.ready)
            yield
            self._stream.synchronize()

    def _send_close(self) -> None:
        if self._comm:
            with contextlib.suppress(tutti.Error), self.connection() as comm:
                comm.send(_HEADER.pack(0, _CLOSE, False, b""), _RECEIVER)

    def abort(self) -> None:
        self._aborted = True
        if self._comm:
            self._comm.abort()

    def close(self) -> None:
        if not self.queue.is_idle():
            self.abort()
        elif self._side == _SENDER:
            self._send_close()
        self.queue.close()
        if self._comm:
            self._comm.close()


class Messages:
    def __init__(
        self, store: GroupStore, group: tutti.Communicator, default_timeout: float
    ) -> None:
        self.store = store
        self.group = group
        self.rank = group.rank
        self.default_timeout = default_timeout
        self.overdue = Overdue()
        self._aborted = False
        self._lock = threading.Lock()
        self._channels: dict[tuple[int, int], _Channel] = {}
        self._posted: dict[Key, deque[_Transfer]] = {}
        self._unexpected: dict[Key, deque[_Message]] = {}
        self._gpu = torch.device("cuda")  # for unexpected messages: the last receive's GPU

    def raise_if_lost(self, peer: int) -> None:
        try:
            self.group.poll()
        except tutti.Error as error:
            if peer in error.ranks:
                raise

    def _channel(self, peer: int, side: int) -> _Channel:
        if not 0 <= peer < self.group.size or peer == self.rank:
            raise tutti.ArgumentError(f"rank {peer} is not another of the {self.group.size} ranks")
        with self._lock:
            if (peer, side) not in self._channels:
                self._channels[peer, side] = _Channel(self, peer, side)
            return self._channels[peer, side]

    def _refuse_retry(self, side: int, peer: int | None, tag: int) -> None:
        def is_same(call: tuple[int, Key]) -> bool:
            its_side, (its_peer, its_tag) = call
            same_peer = its_peer == peer or None in (its_peer, peer)
            return same_peer and (its_side, its_tag) == (side, tag)

        self.overdue.refuse_retry("send" if side == _SENDER else "receive", is_same)

    def send(self, tensor: Tensor, peer: int, tag: int) -> Pending:
        channel = self._channel(peer, _SENDER)
        self._refuse_retry(_SENDER, peer, tag)
        transfer = _Transfer(tensor, self, _SENDER, (peer, tag), channel.cancel)

        def job() -> None:
            # The tensor is not touched before the channel exists, for `cancel` may release it.
            with channel.connection() as comm, channel.own_stream(transfer.tensor.device, transfer):
                data, name = _as_bytes(packed(transfer.tensor)), _type_name(transfer.tensor)
                comm.send(_HEADER.pack(tag, len(data), data.is_cuda, name.encode()), _RECEIVER)
                comm.send(data, _RECEIVER)
                comm.sync()

        channel.unsent.add(transfer)
        transfer.releases.append(functools.partial(channel.unsent.discard, transfer))
        if channel.error:
            transfer.finish(channel.error)
        else:
            channel.queue.add(job, transfer)
        return transfer

    def receive(self, tensor: Tensor, peer: int | None, tag: int) -> Pending:
        others = (other for other in range(self.group.size) if other != self.rank)
        channels = [
            self._channel(other, _RECEIVER) for other in (others if peer is None else [peer])
        ]
        if not channels:
            raise tutti.ArgumentError("the group has no other rank to receive from")
        self._refuse_retry(_RECEIVER, peer, tag)
        transfer = _Transfer(tensor, self, _RECEIVER, (peer, tag), lambda: self._cancel(channels))
        if tensor.is_cuda:
            self._gpu = tensor.device
        with self._lock:
            unexpected = _take(self._unexpected, *((channel.peer, tag) for channel in channels))
            if not unexpected:
                self._posted.setdefault((peer, tag), deque()).append(transfer)
        if unexpected:
            self._deliver(unexpected[1], unexpected[0][0], transfer)
        elif peer is not None:
            channels[0].queue.add(lambda: self._read_for(channels[0], transfer))
        else:
            for channel in channels:
                self._serve_any_source(channel)
        if not unexpected:
            self._fail_ended(channels)
        return transfer

    def _cancel(self, channels: list[_Channel]) -> None:
        for channel in channels:
            channel.cancel()
        self._fail_ended(channels)

    def _fail_ended(self, channels: list[_Channel]) -> None:
        """A cancelled channel's own thread may still be waiting for the peer."""
        for channel in channels:
            if channel.error:
                self._fail(channel, channel.error, None)

    def _read_for(self, channel: _Channel, transfer: _Transfer) -> None:
        while not transfer.has_ended():
            self._read(channel)

    def _serve_any_source(self, channel: _Channel) -> None:
        def is_needed() -> bool:
            with self._lock:
                channel.serves_any_source = any(peer is None for peer, _ in self._posted)
                return channel.serves_any_source

        def job() -> None:
            while is_needed() and self._read(channel):
                pass

        with self._lock:
            started, channel.serves_any_source = channel.serves_any_source, True
        if not started:
            channel.queue.add(job)

    def _match(self, peer: int, tag: int, unexpected: _Message | None = None) -> _Transfer | None:
        """The receive for a message. If there is none, `unexpected` is kept for it."""
        with self._lock:
            found = _take(self._posted, (peer, tag), (None, tag))
            if not found and unexpected is not None:
                self._unexpected.setdefault((peer, tag), deque()).append(unexpected)
        return found[1] if found else None

    def _read(self, channel: _Channel) -> bool:
        """Takes one message. False if the channel has ended."""
        transfer = None
        try:
            with channel.connection() as comm:
                header = comm.recv(bytearray(_HEADER.size), _SENDER)
            tag, size, on_gpu, padded_name = _HEADER.unpack(header)
            name = padded_name.rstrip(b"\0").decode()
            if size == _CLOSE:
                channel.error = _PeerClosedError(
                    f"rank {channel.peer} has destroyed its process group", [channel.peer]
                )
                raise channel.error
            transfer = self._match(channel.peer, tag)
            device = self._gpu if on_gpu else torch.device("cpu")
            if (
                transfer
                and (transfer.tensor.nbytes, transfer.tensor.is_cuda) == (size, on_gpu)
                and transfer.takes_type(name)
            ):
                self._receive_into(channel, transfer.tensor, transfer)
                transfer.peer = channel.peer
                transfer.finish(None)
                return True
            with channel.own_stream(device, None):
                data = torch.empty(size, dtype=torch.uint8, device=device)
            self._receive_into(channel, data, None)
            message = _Message(data, name)
            if transfer := transfer or self._match(channel.peer, tag, message):
                self._deliver(message, channel.peer, transfer)
            return True
        except Exception as error:
            channel.error = channel.error or error
            self._fail(channel, error, transfer)
            return False

    def _receive_into(self, channel: _Channel, tensor: Tensor, transfer: _Transfer | None) -> None:
        with channel.own_stream(tensor.device, transfer), channel.connection() as comm:
            buffer = buffer_for(tensor)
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

    def _fail(self, channel: _Channel, error: Exception, matched: _Transfer | None) -> None:
        """A peer that closed cleanly fails only the receives that no other peer can match."""
        with self._lock:
            readers = [other for (_, side), other in self._channels.items() if side == _RECEIVER]
            spares_any = isinstance(error, _PeerClosedError) and not all(
                other.error for other in readers
            )
            senders = (channel.peer,) if spares_any else (channel.peer, None)
            keys = [key for key in self._posted if key[0] in senders]
            failed = [transfer for key in keys for transfer in self._posted.pop(key)]
            channel.serves_any_source = False
        for transfer in [matched, *failed] if matched else failed:
            transfer.finish(error)

    def abort(self) -> None:
        self._aborted = True
        for channel in list(self._channels.values()):
            channel.abort()

    def close(self) -> None:
        """Sends that nobody has waited for are completed, and such receives are aborted."""
        channels = dict(self._channels)
        senders = [channels.pop(key) for key in list(channels) if key[1] == _SENDER]
        unsent = [transfer for channel in senders for transfer in list(channel.unsent)]
        since = time.monotonic()
        try:
            # First, so that two ranks that never take each other's messages do not wait.
            for channel in channels.values():
                channel.close()
            for channel in senders:
                channel.drain(since)
        finally:
            for channel in senders:
                channel.close()
        for transfer in unsent:
            if (error := transfer.exception()) and not self._aborted:
                text = f"tutti: a message to rank {transfer.peer} was not delivered: {error}"
                warnings.warn(text, RuntimeWarning, stacklevel=1)


class _PeerClosedError(tutti.PeerLostError):
    pass
