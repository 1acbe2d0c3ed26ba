"""Send and receive, on the library's requests with tags."""

from __future__ import annotations

import contextlib
import threading
import warnings
import weakref
from collections.abc import Callable, Collection

from torch import Tensor
from torch.futures import Future

import tutti
from tutti import _core
from tutti._arrays import view
from tutti._calls import description
from tutti._errors import add_global_ranks
from tutti._tagged import wait_for, withdraw
from tutti._threads import HelperThread
from tutti.torch._gpu_messages import GpuMessages, refuse_header
from tutti.torch._message import Call, Message
from tutti.torch._tensors import as_bytes, buffer_for, checked, fill, packed, type_name
from tutti.torch._work import Finished, Overdue, Results

# Work that nobody waits for is completed by a thread, which tests so many in each interval.
_SWEEP_INTERVAL = 0.05
_TESTS_IN_A_SWEEP = 256


class _HostMessage(Message):
    """Whoever first sees its request end completes it."""

    def __init__(
        self,
        messages: Messages,
        call: Call,
        tensor: Tensor,
        request: _core.Transfer,
        copy: Tensor | None,
    ) -> None:
        """`copy` is the packed stand-in of a tensor that needs one."""
        Message.__init__(self, messages, call, tensor, request)
        self._copy = copy
        self._delivering = threading.Lock()
        self._outcome: list[Exception | None] = []

    def _deliver(self, copy: Tensor | None) -> None:
        request = self.request
        refuse_header(request, self.tensor if copy is None else copy)
        if copy is None:
            return
        if request.bytes != copy.nbytes:
            raise tutti.MismatchError(
                f"rank {request.peer} sent {request.bytes} bytes, but a receive into a tensor that "
                f"is not contiguous wants all its {copy.nbytes}",
                [request.peer],
            )
        fill(self.tensor, copy)

    def on_request_ended(self, has_succeeded: bool) -> None:
        with self._delivering:
            if not self._outcome:
                try:
                    if not has_succeeded:
                        wait_for(self.request)
                    if not self.sends:
                        self._deliver(self._copy)
                    self._outcome.append(None)
                except Exception as error:
                    self._outcome.append(error)
                self._copy = None
        self.end(self._outcome[0])

    def has_ended(self) -> bool:
        if not self._completed and self.request.test():
            self.on_request_ended(False)
        return self._completed

    def get_future(self) -> Future[Results]:
        def complete() -> None:
            with contextlib.suppress(tutti.Error):
                wait_for(self.request, background=True)
            self.on_request_ended(False)

        future = super().get_future()
        if not self.has_ended():
            self._messages.start_thread(complete, "tutti-future", lambda: not self.request.test())
        return future


class Messages:
    def __init__(
        self, comm: tutti.Communicator, default_timeout: float, global_ranks: list[int]
    ) -> None:
        self.default_timeout = default_timeout
        self.global_ranks = global_ranks
        self.overdue = Overdue()
        self.running: dict[Message, None] = {}  # keeps their tensors alive
        self.undelivered: set[Message] = set()  # sends that have failed, and that no wait has told
        self._comm = comm
        self._handle, self._rank, self._size = comm._handle, comm.rank, comm.size
        self._gpu = GpuMessages(comm, self)
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._has_sweeper = self._is_testing = False
        self._closed = threading.Event()
        self._aborted = False

    def _check(self, kind: int, peer: int, tag: int) -> None:
        rank, size = self._rank, self._size
        if peer == tutti.ANY_SOURCE and kind == _core.RECV:
            if size == 1:
                raise tutti.ArgumentError("the group has no other rank to receive from")
        elif not 0 <= peer < size or peer == rank:
            raise tutti.ArgumentError(f"rank {peer} is not another of the {size} ranks")
        if tag < 0:
            raise tutti.ArgumentError(f"the tag is {tag}, but must not be negative")
        if not self.overdue:
            return

        def is_same(call: Call) -> bool:
            same_peer = call[1] == peer or tutti.ANY_SOURCE in (call[1], peer)
            return same_peer and (call[0], call[2]) == (kind, tag)

        self.overdue.refuse_retry("send" if kind == _core.SEND else "receive", is_same)

    def _start(self, kind: int, tensor: Tensor, peer: int, tag: int) -> Finished:
        self._check(kind, peer, tag)
        call, copy = (kind, peer, tag), None
        request = _core.transfer_tensor(self._handle, kind, tensor, peer, tag)
        if request is None:
            tensor = checked(tensor)
            if tensor.is_cuda:
                return self._gpu.start(call, tensor)
            buffer = packed(tensor) if kind == _core.SEND else buffer_for(tensor)
            copy = None if buffer is tensor else buffer
            memory = view(as_bytes(buffer), "tensor", kind == _core.RECV, None)
            described = description(type_name(tensor), ())
            request = _core.transfer(self._handle, kind, memory, peer, tag, described)
        if kind == _core.SEND and request.test():
            self._check_ended(request)
            return Finished([tensor])
        return self._keep(_HostMessage(self, call, tensor, request, copy))

    def try_blocking(self, kind: int, tensor: Tensor, peer: int, tag: int) -> bool:
        """Sends or receives a plain tensor on the CPU, and waits. False if it has done nothing."""
        if self.overdue or tag < 0 or peer == self._rank or not 0 <= peer < self._size:
            return False
        request = _core.transfer_tensor(self._handle, kind, tensor, peer, tag)
        if request is None:
            return False
        try:
            request.wait(0, self.default_timeout)
        except tutti.Error:
            self._check_ended(request)  # raises it again, with the ranks
        except BaseException:
            work = self._keep(_HostMessage(self, (kind, peer, tag), tensor, request, None))
            if not withdraw(request):
                work._mark_overdue()
            raise
        if kind == _core.RECV:
            refuse_header(request, tensor)
        return True

    def _check_ended(self, request: _core.Transfer) -> None:
        try:
            wait_for(request)
        except tutti.Error as error:
            add_global_ranks(error, self.global_ranks)
            raise

    def _keep(self, work: _HostMessage) -> _HostMessage:
        self.running[work] = None
        if not self._has_sweeper:
            self._has_sweeper = True
            self.start_thread(self._sweep, "tutti-messages", lambda: not self._is_testing)
        return work

    def start_thread(
        self, target: Callable[[], None], name: str, is_idle: Callable[[], bool]
    ) -> None:
        """`close` joins it: a callback that still runs as Python shuts down aborts the process."""
        thread = HelperThread(target, name, is_idle)
        thread.start()
        self._threads.add(thread)

    def _sweep(self) -> None:
        while not self._closed.wait(_SWEEP_INTERVAL):
            for index, work in enumerate(list(self.running), 1):
                self._is_testing = True
                work.has_ended()
                self._is_testing = False
                if index % _TESTS_IN_A_SWEEP == 0:
                    self._closed.wait(_SWEEP_INTERVAL)
            # In this order, so that new work is either seen here or starts another thread.
            self._has_sweeper = False
            if not self.running:
                return
            self._has_sweeper = True

    def send(self, tensor: Tensor, peer: int, tag: int) -> Finished:
        return self._start(_core.SEND, tensor, peer, tag)

    def receive(self, tensor: Tensor, peer: int | None, tag: int) -> Finished:
        return self._start(_core.RECV, tensor, tutti.ANY_SOURCE if peer is None else peer, tag)

    def is_idle(self) -> bool:
        return all(work.has_ended() for work in list(self.running))

    def wait_unless_with(self, peers: Collection[int]) -> None:
        """Waits for the messages that name another peer. Each keeps its error for its own wait."""
        for work in list(self.running):
            if work.peer != tutti.ANY_SOURCE and work.peer not in peers:
                work.wait_quietly()

    def abort(self) -> None:
        self._aborted = True
        self._gpu.abort()
        if self.running:
            self._comm.abort()

    def close(self) -> None:
        """Sends that nobody has waited for are completed, and such receives are cancelled."""
        running = list(self.running)
        for work in running:
            if not work.sends:
                work.request.cancel()
        try:
            # A GPU's messages need further requests, which finishing would refuse.
            for work in running:
                if not isinstance(work, _HostMessage):
                    work.wait_quietly()
            self._handle.finish_tagged()
        except BaseException:
            self.abort()
            raise
        finally:
            for work in running:
                work.wait_quietly()
            self._closed.set()
            for thread in set(self._threads) - {threading.current_thread()}:
                thread.join()
            self._gpu.close()
        for work in [] if self._aborted else self.undelivered:
            text = f"tutti: a message to rank {work.peer} was not delivered: {work.exception()}"
            warnings.warn(text, RuntimeWarning, stacklevel=1)
        self.undelivered.clear()
