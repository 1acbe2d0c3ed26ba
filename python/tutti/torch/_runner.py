"""A process group's communicators, and where its collectives run."""

import atexit
import contextlib
import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch
from torch import Tensor

import tutti
from tutti import _core
from tutti._groups import Counted, poll_until, skip
from tutti.torch._bootstrap import Connection, communicator_name, seconds
from tutti.torch._messages import Messages
from tutti.torch._queue import NOW, UNLESS_WAITED_FOR, Queue
from tutti.torch._tensors import checked, record_stream
from tutti.torch._work import (
    NO_TIMEOUT,
    Enqueued,
    Finished,
    OnStream,
    Overdue,
    Pending,
    Results,
    this_process,
)

Job = Callable[[tutti.Communicator, list[Tensor], list[Tensor]], object]
Signature = tuple[int, ...]  # what a retry has in common with a call: its kind, and its sizes

DESTROYED = "the process group has been destroyed"

_LEAST_TIMEOUT = 0.001  # PyTorch counts in milliseconds; to the library, 0 is no limit
_WAIT_AT_EXIT = 30.0  # seconds for the collectives that nobody has waited for
_LONG_CALL = 1 << 20  # bytes from which a call takes far longer than waking a thread


class Call(NamedTuple):
    """A collective whose arguments have been checked."""

    job: Job  # is given the inputs and the outputs, or aliases of them if it runs later
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: Any  # any of PyTorch's for a collective, or None
    collectives: int = 1  # how many Tutti collectives the job issues
    results: Results | None = None  # if they are not the outputs
    is_sparse: bool = False  # then no memory is held, since the job replaces it


def _own_timeout(options: Any) -> float | None:
    """Unlike a group's or a wait's, a call's timeout of zero is the shortest, as with Gloo."""
    if options is None or (timeout := options.timeout) < NO_TIMEOUT:
        return None
    return seconds(timeout) if timeout else _LEAST_TIMEOUT


def _gpu_of(tensors: Sequence[Tensor]) -> torch.device:
    devices = {tensor.device for tensor in tensors}
    if len(devices) > 1 or not tensors[0].is_cuda:
        names = " and ".join(sorted(map(str, devices)))
        raise tutti.ArgumentError(f"a call's tensors are on {names}, not on the CPU or on one GPU")
    return devices.pop()


class _Gpu:
    """CUDA tensors have a communicator of their own, so that host calls need not wait for them."""

    def __init__(self, comm: tutti.Communicator, device: torch.device) -> None:
        self.comm = comm
        self.device = device
        self.stream = torch.cuda.Stream(device)

    @contextlib.contextmanager
    def own_stream(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        self.stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self.stream):
            yield
        for tensor in tensors:
            record_stream(tensor, self.stream)


class Runner:
    def __init__(self, connection: Connection, timeout: timedelta, global_ranks: list[int]) -> None:
        self.connection = connection
        self.global_ranks = global_ranks
        self._host = connection.comm
        self.handle = self._host._handle
        self.handle.set_global_ranks(global_ranks)
        self._timeout = self._host.timeout = seconds(timeout)
        self._messages = Messages(self._host, self._timeout, global_ranks)
        self.queue = Queue("tutti-collectives")
        self.overdue = Overdue()
        self._gpu: _Gpu | None = None
        self._gpu_lock = threading.Lock()
        self.user: int | None = this_process.id  # the process that may call; None once closed
        self.why_closed = DESTROYED
        self.calls = 0  # the collectives that PyTorch has asked for
        atexit.register(self._close_at_exit)

    def check_usable(self) -> None:
        if self.user is None:
            raise tutti.ArgumentError(self.why_closed)
        if self.user != this_process.id:
            raise tutti.ArgumentError("the process group belongs to the parent of this process")

    @property
    def messages(self) -> Messages:
        self.check_usable()
        return self._messages

    def run(self, kind: int, call: Call) -> Finished:
        """Whatever fails, the call is counted as a collective of this `kind` of `_core`."""
        self.check_usable()
        inputs, outputs, gpu = call.inputs, call.outputs, None
        try:
            sizes = list(map(_core.plain_bytes, inputs + outputs))
            if not all(sizes):
                if not call.is_sparse:
                    inputs, outputs = list(map(checked, inputs)), list(map(checked, outputs))
                    sizes = [tensor.nbytes for tensor in inputs + outputs]
                if not all(tensor.is_cpu for tensor in inputs + outputs):
                    gpu = self._gpu_for(_gpu_of(inputs + outputs))
            signature = kind, *sizes
            if self.overdue:
                self.overdue.refuse_retry("collective", lambda other: other == signature)
        except BaseException:
            self.skip(kind, call.inputs + call.outputs, call.collectives)
            raise
        if gpu is None:
            return self._on_host(call, inputs, outputs, signature)
        return self._on_gpu(gpu, call, inputs, outputs, signature)

    def _on_host(
        self, call: Call, inputs: list[Tensor], outputs: list[Tensor], signature: Signature
    ) -> Finished:
        kind, options, host = signature[0], call.options, self._host
        job, collectives, timeout = call.job, call.collectives, _own_timeout(options)
        results = call.results or call.outputs

        def bound_job() -> None:
            if timeout is not None:
                usual, host.timeout = host.timeout, timeout
            try:
                with Counted(self.handle, kind, collectives):
                    job(host, inputs, outputs)
            finally:
                if timeout is not None:
                    host.timeout = usual

        if options is not None and not options.asyncOp and self.queue.try_now(bound_job):
            return Finished(results)
        work = Pending(results, self.overdue, signature)
        try:
            if not call.is_sparse:
                inputs, outputs = list(map(work.hold, inputs)), list(map(work.hold, outputs))
        except BaseException as error:
            work.finish(error)
            self.skip(kind, inputs + outputs, collectives)
            raise
        is_long = sum(signature[1:]) >= _LONG_CALL
        self.queue.add(bound_job, work, NOW if is_long else UNLESS_WAITED_FOR)
        return work

    def _on_gpu(
        self,
        gpu: _Gpu,
        call: Call,
        inputs: list[Tensor],
        outputs: list[Tensor],
        signature: Signature,
    ) -> Finished:
        results = call.results or call.outputs
        blocks = call.options is not None and not call.options.asyncOp
        # A sparse call waits for the GPU anyway, and allocates its result on the current stream.
        stays = blocks or call.is_sparse
        with (
            self._gpu_lock,
            contextlib.nullcontext() if stays else gpu.own_stream(inputs + outputs),
        ):
            with Counted(gpu.comm._handle, signature[0], call.collectives):
                call.job(gpu.comm, inputs, outputs)
            if blocks:
                return Enqueued(results)
            stream = torch.cuda.current_stream(gpu.device) if stays else gpu.stream
            return OnStream(results, self.overdue, signature, gpu.comm, stream)

    def skip(self, kind: int, tensors: list[Tensor], count: int = 1) -> None:
        """Counts a call that is left out, on both communicators unless its tensors tell which."""
        if self.user != this_process.id:
            return
        with torch._C.DisableTorchFunctionSubclass():
            devices = {tensor.device.type for tensor in tensors}
        with self._gpu_lock:
            if self._gpu and devices != {"cpu"}:
                skip(self._gpu.comm._handle, kind, count)
                if devices == {"cuda"}:
                    return
        self._in_order(lambda: skip(self.handle, kind, count))

    def _in_order(self, job: Callable[[], None]) -> None:
        if not self.queue.try_now(job):
            self.queue.add(job)

    def _copy_of_host(self, device: int) -> tutti.Communicator:
        copies = []

        def job(host: tutti.Communicator, *_: object) -> None:
            name = f"{host.name}, GPU"
            copies.append(host.split(0, device=device, timeout=self._timeout, name=name))

        self._on_host(Call(job, [], [], None), [], [], (_core.ALLGATHER,)).wait()
        assert copies[0] is not None
        copies[0]._handle.set_global_ranks(self.global_ranks)
        return copies[0]

    def _gpu_for(self, device: torch.device) -> _Gpu:
        with self._gpu_lock:
            if self._gpu is None:
                self._gpu = _Gpu(self._copy_of_host(device.index), device)
            gpu = self._gpu
        if gpu.device != device:
            raise tutti.ArgumentError(
                f"a rank has one GPU in a process group: {gpu.device} here, not {device}"
            )
        return gpu

    def await_gpu(self) -> None:
        self.check_usable()
        if gpu := self._gpu:
            with self._gpu_lock:
                gpu.comm.sync()

    def raise_gpu_error(self) -> None:
        if gpu := self._gpu:
            gpu.comm.poll()

    def raise_any_error(self) -> None:
        self.check_usable()
        self._host.poll()
        self.raise_gpu_error()

    def set_timeout(self, timeout: timedelta) -> None:
        """On the host, earlier calls keep theirs, as with Gloo."""
        limit = self._timeout = self.messages.default_timeout = seconds(timeout)
        self._in_order(lambda: setattr(self._host, "timeout", limit))
        if self._gpu:
            self._gpu.comm.timeout = limit

    def set_name(self, name: str, description: str) -> None:
        """Before the group's first call."""
        self._host.name = communicator_name(name, description)

    def abort(self) -> None:
        self._abort_collectives()
        self._messages.abort()

    def _abort_collectives(self) -> None:
        self._host.abort()
        if self._gpu:
            self._gpu.comm.abort()

    def _has_work(self) -> bool:
        if not self.queue.is_idle() or not self._messages.is_idle():
            return True
        try:
            return self._gpu is not None and not self._gpu.comm.poll()
        except tutti.Error:
            return False

    def shrink(self, exclude: list[int], aborts: bool) -> tutti.Communicator:
        """First the work in progress is completed or aborted. It keeps its errors for its waits."""
        self.check_usable()
        # A needless abort would fail a slower rank's call that this one has completed.
        if aborts and self._has_work():
            self.abort()
        elif aborts and self._gpu:
            # Unlike the host's, this one does not learn of the shrink, and a rank may wait in it.
            self._gpu.comm.abort()
        self.queue.wake()
        poll_until(self.queue.is_idle, math.inf)  # each call has its own timeout
        self._messages.wait_unless_with(exclude)
        with contextlib.suppress(tutti.Error):
            self.await_gpu()
        survivors = self._host.shrink(exclude)
        self.abort()  # what is left can no longer succeed
        return survivors

    def close(self) -> None:
        if self.user != this_process.id:
            return
        self.user = None
        self.queue.close()
        with contextlib.ExitStack() as steps:  # the last first, and all of them
            steps.callback(atexit.unregister, self._close_at_exit)
            steps.callback(self._host.close)
            steps.callback(self._messages.close)
            if self._gpu:
                self._gpu.comm.close()

    def _close_at_exit(self) -> None:
        """No thread may be left in the library while Python shuts down."""
        if self.user != this_process.id:
            return
        has_failed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")  # by an exception
        try:
            poll_until(self.queue.is_idle, 0 if has_failed else _WAIT_AT_EXIT)
        finally:
            if not self.queue.is_idle():
                self._abort_collectives()
            if has_failed:
                self._messages.abort()
            self.close()
