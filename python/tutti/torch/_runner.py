"""A process group's communicators, and where its collectives run."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch
from torch import Tensor

import tutti
from tutti import _core
from tutti._groups import Counted, skip
from tutti.torch._bootstrap import GroupOptions, bootstrap_group, seconds
from tutti.torch._messages import Messages
from tutti.torch._tensors import checked, lengths, record_stream
from tutti.torch._work import NO_TIMEOUT, Finished, OnStream, Overdue, Pending, Queue

Job = Callable[[tutti.Communicator, list[Tensor], list[Tensor]], object]


class Call(NamedTuple):
    """A collective whose arguments have been checked."""

    job: Job  # is given the inputs and the outputs, or aliases of them if it runs later
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: Any  # any of PyTorch's for a collective, or None
    collectives: int = 1  # how many Tutti collectives the job issues


def _signature(kind: int, outputs: list[Tensor]) -> Hashable:
    return kind, *lengths(outputs)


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
    def __init__(self, group: GroupOptions) -> None:
        self._host, self.store = bootstrap_group(group)
        self._messages = Messages(self.store, self._host, seconds(group.timeout))
        self._queue = Queue("tutti-collectives")
        self._overdue = Overdue()
        self._gpu: _Gpu | None = None
        self._gpu_lock = threading.Lock()
        self._process = os.getpid()
        self._closed = False
        atexit.register(self._close_at_exit)

    def check_usable(self) -> None:
        if self._closed:
            raise tutti.ArgumentError("the process group has been destroyed")
        if self._process != os.getpid():
            raise tutti.ArgumentError("the process group belongs to the parent of this process")

    @property
    def messages(self) -> Messages:
        self.check_usable()
        return self._messages

    def run(self, kind: int, call: Call) -> Finished:
        """Whatever fails, the call is counted as a collective of this `kind` of `_core`."""
        self.check_usable()
        results = call.outputs
        try:
            if self._overdue:
                signature = _signature(kind, results)
                self._overdue.refuse_retry("collective", lambda other: other == signature)
            inputs, outputs = list(map(checked, call.inputs)), list(map(checked, results))
            tensors = inputs + outputs
            gpu = None if all(t.is_cpu for t in tensors) else self._gpu_for(_gpu_of(tensors))
        except BaseException:
            self.skip(kind, [*call.inputs, *results], call.collectives)
            raise

        def job(comm: tutti.Communicator, inputs: list[Tensor], outputs: list[Tensor]) -> None:
            with Counted(comm._handle, kind, call.collectives):
                call.job(comm, inputs, outputs)

        if gpu is None:
            counted = Call(job, inputs, outputs, call.options, call.collectives)
            return self._on_host(kind, counted, results)
        with self._gpu_lock:
            if call.options is not None and not call.options.asyncOp:
                job(gpu.comm, inputs, outputs)
                return Finished(results)
            with gpu.own_stream(tensors):
                job(gpu.comm, inputs, outputs)
            signature = _signature(kind, results)
            return OnStream(results, self._overdue, signature, gpu.comm, gpu.stream)

    def skip(self, kind: int, tensors: list[Tensor], count: int = 1) -> None:
        """Counts a call that is left out, on both communicators unless its tensors tell which."""
        if self._closed or self._process != os.getpid():
            return
        with torch._C.DisableTorchFunctionSubclass():
            devices = {tensor.device.type for tensor in tensors}
        with self._gpu_lock:
            if self._gpu and devices != {"cpu"}:
                skip(self._gpu.comm._handle, kind, count)
                if devices == {"cuda"}:
                    return

        def job() -> None:
            skip(self._host._handle, kind, count)

        if not self._queue.try_now(job):
            self._queue.add(job)

    def _on_host(self, kind: int, call: Call, results: list[Tensor]) -> Finished:
        job, inputs, outputs, options, collectives = call

        def bound_job() -> None:
            job(self._host, inputs, outputs)

        timeout = NO_TIMEOUT if options is None else options.timeout
        blocks = options is not None and not options.asyncOp and timeout <= NO_TIMEOUT
        if blocks and self._queue.try_now(bound_job):
            return Finished(results)
        default_timeout = timeout.total_seconds() if timeout > NO_TIMEOUT else None
        work = Pending(
            results, self._overdue, _signature(kind, results), default_timeout, self._host.abort
        )
        try:
            inputs, outputs = list(map(work.hold, inputs)), list(map(work.hold, outputs))
        except BaseException as error:
            work.finish(error)
            self.skip(kind, inputs + outputs, collectives)
            raise
        self._queue.add(bound_job, work)
        return work

    def _copy_of_host(self, device: int | None) -> tutti.Communicator:
        copies = []
        timeout = self._messages.default_timeout

        def job(host: tutti.Communicator, *_: object) -> None:
            copies.append(host.split(0, device=device, timeout=timeout))

        self._on_host(_core.ALLGATHER, Call(job, [], [], None), []).wait()
        assert copies[0] is not None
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

    def set_timeout(self, timeout: timedelta) -> None:
        """A communicator's timeout is fixed, so the ranks make new ones."""
        self.messages.default_timeout = seconds(timeout)
        before, self._host = self._host, self._copy_of_host(None)
        self._messages.group = self._host
        before.close()
        with self._gpu_lock:
            if self._gpu:
                self._gpu.comm.close()
                self._gpu = None

    def abort(self) -> None:
        self._abort_collectives()
        self._messages.abort()

    def _abort_collectives(self) -> None:
        self._host.abort()
        if self._gpu:
            self._gpu.comm.abort()

    def close(self) -> None:
        if self._closed or self._process != os.getpid():
            return
        self._closed = True
        self._queue.close()
        self._host.close()
        try:
            if self._gpu:
                self._gpu.comm.close()
        finally:
            # Last, since it may wait for a receiver, which must not be left in a collective.
            self._messages.close()
        atexit.unregister(self._close_at_exit)

    def _close_at_exit(self) -> None:
        """No thread may be left in the library while Python shuts down."""
        if self._process != os.getpid():
            return
        if not self._queue.is_idle():
            self._abort_collectives()
        if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):  # an exception ended the program
            self._messages.abort()
        self.close()
