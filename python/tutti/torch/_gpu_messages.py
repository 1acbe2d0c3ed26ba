"""Send and receive of CUDA tensors, whose data stays on the GPU.

A header with the call's tag finds the receive, which answers it. Then the data goes through a
communicator of the two ranks, as in PyTorch's NCCL backend, one message at a time.
"""

from __future__ import annotations

import contextlib
import itertools
import struct
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

import tutti
from tutti import _core
from tutti._calls import description
from tutti._tagged import wait_for
from tutti.torch._bootstrap import await_init, create_id
from tutti.torch._message import Call, Message
from tutti.torch._tensors import as_bytes, buffer_for, fill, packed, type_name

if TYPE_CHECKING:
    from tutti.torch._messages import Messages

# It tells a header from a CPU tensor of bytes, which matches any type.
_MAGIC = bytes.fromhex("9c41e7d2b8065f3aa17d04c96e25b3f8")
_HEADER = struct.Struct("16sqq32s")
_HEADER_TYPE = description(b"a CUDA tensor's header", ())
_ANY_TYPE = description(b"", ())
_POLL_GROUP_AFTER = 1.0  # seconds of connecting before checking whether a rank is lost


class _Header(NamedTuple):
    magic: bytes
    answer_tag: int
    size: int
    type_name: bytes


def _other_memory(peer: int, sent: str, wanted: str) -> tutti.MismatchError:
    text = f"rank {peer} sent a tensor on {sent}, but the receive's is on {wanted}"
    return tutti.MismatchError(text, [peer])


def refuse_header(transfer: _core.Transfer, buffer: Tensor) -> None:
    """For a receive into a packed tensor on the CPU."""
    may_be_one = transfer.bytes == _HEADER.size and buffer.itemsize == 1
    if may_be_one and bytes(as_bytes(buffer)[: len(_MAGIC)].tolist()) == _MAGIC:
        raise _other_memory(transfer.peer, "a GPU", "the CPU")


def _meet(comm: tutti.Communicator) -> None:
    """Neither side launches before both are ready. Packing or allocating may wait for all the GPU's
    kernels, so a waiting one could hold up the message in the other direction.
    """
    torch.cuda.current_stream().synchronize()
    comm.barrier()


class _Channel:
    """From one rank to another."""

    def __init__(self, ends: tuple[int, int]) -> None:
        self.ends = ends
        self.lock = threading.Lock()
        self.id = b""
        self.comm: tutti.Communicator | None = None
        self.stream: torch.cuda.Stream | None = None


class _Message(Message):
    """Its request is the receive of the header, or of the answer to it."""

    def __init__(
        self, messages: Messages, call: Call, tensor: Tensor, request: _core.Transfer
    ) -> None:
        super().__init__(messages, call, tensor, request)
        self.ready = torch.cuda.current_stream(tensor.device).record_event()


class GpuMessages:
    def __init__(self, comm: tutti.Communicator, messages: Messages) -> None:
        self._comm = comm
        self._messages = messages
        self._sends = itertools.count()
        self._channels: dict[tuple[int, int], _Channel] = {}

    def _post(
        self, kind: int, data: bytes | bytearray | None, peer: int, tag: int, described: bytes
    ) -> _core.Transfer:
        memory = None if data is None else _core.view(data, "data", kind == _core.RECV)
        return _core.transfer(self._comm._handle, kind, memory, peer, tag, described)

    def start(self, call: Call, tensor: Tensor) -> Message:
        kind, peer, tag = call
        if kind == _core.RECV:
            header = self._post(kind, None, peer, tag, _HEADER_TYPE)
            return self._in_background(call, tensor, header, self._receive)
        answer_tag = -2 - next(self._sends) % (1 << 30)
        answer = self._post(_core.RECV, None, peer, answer_tag, _ANY_TYPE)
        fields = _HEADER.pack(_MAGIC, answer_tag, tensor.nbytes, type_name(tensor))
        header = self._post(kind, fields, peer, tag, _HEADER_TYPE)
        return self._in_background(call, tensor, answer, lambda work: self._send(work, header))

    def _in_background(
        self, call: Call, tensor: Tensor, request: _core.Transfer, job: Callable[[_Message], None]
    ) -> Message:
        work = _Message(self._messages, call, tensor, request)

        def run() -> None:
            try:
                job(work)
            except Exception as error:
                work.end(error)
            else:
                work.end(None)

        self._messages.running[work] = None
        # Once the request has ended, the thread may go on to a future's callbacks.
        self._messages.start_thread(run, "tutti-message", lambda: not request.test())
        return work

    def _send(self, work: _Message, header: _core.Transfer) -> None:
        try:
            wait_for(header, background=True)
        except tutti.Error:
            work.request.cancel()
            raise
        wait_for(work.request, background=True)
        if not (channel_id := bytes(work.request)):
            return  # the receive has refused it, and reports why
        channel = self._channel(self._comm.rank, work.peer)
        with channel.lock:
            channel.id = channel_id
            with self._connected(channel, work) as comm:
                data = as_bytes(packed(work.tensor))
                _meet(comm)
                comm.send(data, 1)

    def _check_fit(self, header: _Header, peer: int, tensor: Tensor) -> tutti.MismatchError | None:
        sent, wanted = header.type_name.rstrip(b"\0"), type_name(tensor)
        if header.size == tensor.nbytes and (sent == wanted or not sent or not wanted):
            return None
        return tutti.MismatchError(
            f"rank {peer} sent {header.size} bytes of {sent.decode() or 'any type'}, but rank "
            f"{self._comm.rank} wants {tensor.nbytes} bytes of {wanted.decode() or 'any type'}",
            [peer],
        )

    def _receive(self, work: _Message) -> None:
        wait_for(work.request, background=True)
        peer = work.request.peer
        data = bytes(work.request)
        if len(data) != _HEADER.size or not data.startswith(_MAGIC):
            raise _other_memory(peer, "the CPU", "a GPU")
        header = _Header(*_HEADER.unpack(data))

        def answer(channel_id: bytes) -> None:
            sent = self._post(_core.SEND, channel_id, peer, header.answer_tag, _ANY_TYPE)
            wait_for(sent, background=True)

        if error := self._check_fit(header, peer, work.tensor):
            answer(b"")
            raise error
        channel = self._channel(peer, self._comm.rank)
        with channel.lock:
            channel.id = channel.id or create_id()
            answer(channel.id)
            with self._connected(channel, work) as comm:
                buffer = buffer_for(work.tensor)
                _meet(comm)
                comm.recv(as_bytes(buffer), 0)
                comm.sync()
                fill(work.tensor, buffer)

    def _channel(self, sender: int, receiver: int) -> _Channel:
        return self._channels.setdefault((sender, receiver), _Channel((sender, receiver)))

    def _check_group(self, waited: float) -> None:
        if waited > _POLL_GROUP_AFTER:
            self._comm.poll()

    def _connect(self, channel: _Channel, device: torch.device) -> None:
        sender, receiver = channel.ends
        # Each priority has its own pool of streams, so no send is ever behind a receive.
        channel.stream = torch.cuda.Stream(device, priority=-(sender == self._comm.rank))
        channel.comm = tutti.init_rank(
            tutti.require_key(channel.id),
            channel.ends.index(self._comm.rank),
            2,
            device=device.index,
            timeout=self._messages.default_timeout,
            nonblocking=True,
            name=f"{self._comm.name:.50}, GPU, rank {sender} to rank {receiver}",
        )
        await_init(channel.comm, self._check_group)

    @contextlib.contextmanager
    def _connected(self, channel: _Channel, work: _Message) -> Iterator[tutti.Communicator]:
        """Orders the block after the work was posted, and waits for the GPU at its end."""
        device = work.tensor.device
        try:
            with torch.cuda.device(device):
                if not channel.comm:
                    self._connect(channel, device)
                assert channel.comm and channel.stream
                channel.comm.timeout = self._messages.default_timeout
                with torch.cuda.stream(channel.stream):
                    channel.stream.wait_event(work.ready)
                    yield channel.comm
                    channel.comm.sync()
                    channel.stream.synchronize()
        except Exception as error:
            if channel.comm:
                channel.comm.abort()  # or the peer would wait for this message
            self._comm.poll()  # the group's own error says more
            if isinstance(error, tutti.Error):
                error.ranks = tuple(channel.ends[side] for side in error.ranks)
            raise

    def abort(self) -> None:
        for channel in list(self._channels.values()):
            if channel.comm:
                channel.comm.abort()

    def close(self) -> None:
        """Once no message is under way."""
        for channel in self._channels.values():
            if channel.comm:
                channel.comm.close()
