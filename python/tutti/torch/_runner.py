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
from tutti.torch._meeting import GroupOptions, meet_all, seconds
from tutti.torch._messages import Messages
from tutti.torch._tensors import checked, lengths
from tutti.torch._work import NO_TIMEOUT, Finished, OnStream, Overdue, Pending, Queue

Job = Callable[[tutti.Communicator, list[Tensor], list[Tensor]], object]


class Call(NamedTuple):
    """A collective whose arguments are in order."""

    job: Job  # is given the inputs and the outputs, or aliases of them if it runs later
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: Any  # any of PyTorch's for a collective, or None


def _signature(operation: str, outputs: list[Tensor]) -> Hashable:
    return operation, *lengths(outputs)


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
            tensor.record_stream(self.stream)


class Runner:
    def __init__(self, group: GroupOptions) -> None:
        self._host, self.store = meet_all(group)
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

    def run(self, operation: str, call: Call) -> Finished:
        self.check_usable()
        if self._overdue:
            signature = _signature(operation, call.outputs)
            self._overdue.refuse_retry(operation, lambda other: other == signature)
        results = call.outputs
        call = Call(
            call.job, list(map(checked, call.inputs)), list(map(checked, results)), call.options
        )
        tensors = call.inputs + call.outputs
        if all(tensor.is_cpu for tensor in tensors):
            return self._on_host(operation, call, results)
        with self._gpu_lock:
            gpu = self._gpu_for(_gpu_of(tensors))
            if call.options is not None and not call.options.asyncOp:
                call.job(gpu.comm, call.inputs, call.outputs)
                return Finished(results)
            with gpu.own_stream(tensors):
                call.job(gpu.comm, call.inputs, call.outputs)
            signature = _signature(operation, results)
            return OnStream(results, self._overdue, signature, gpu.comm, gpu.stream)

    def _on_host(self, operation: str, call: Call, results: list[Tensor]) -> Finished:
        job, inputs, outputs, options = call

        def bound_job() -> None:
            job(self._host, inputs, outputs)

        timeout = NO_TIMEOUT if options is None else options.timeout
        blocks = options is not None and not options.asyncOp and timeout <= NO_TIMEOUT
        if blocks and self._queue.try_now(bound_job):
            return Finished(results)
        patience = timeout.total_seconds() if timeout > NO_TIMEOUT else None
        signature = _signature(operation, results)
        work = Pending(results, self._overdue, signature, patience, self._host.abort)
        inputs, outputs = list(map(work.hold, inputs)), list(map(work.hold, outputs))
        self._queue.add(bound_job, work)
        return work

    def _copy_of_host(self, device: int | None) -> tutti.Communicator:
        copies = []
        timeout = self._messages.patience

        def job(host: tutti.Communicator, *_: object) -> None:
            copies.append(host.split(0, device=device, timeout=timeout))

        self._on_host("split", Call(job, [], [], None), []).wait()
        assert copies[0] is not None
        return copies[0]

    def _gpu_for(self, device: torch.device) -> _Gpu:
        if self._gpu is None:
            self._gpu = _Gpu(self._copy_of_host(device.index), device)
        if self._gpu.device != device:
            raise tutti.ArgumentError(
                f"a rank has one GPU in a process group: {self._gpu.device} here, not {device}"
            )
        return self._gpu

    def await_gpu(self) -> None:
        self.check_usable()
        if gpu := self._gpu:
            with self._gpu_lock:
                gpu.comm.sync()

    def set_timeout(self, timeout: timedelta) -> None:
        """A communicator's timeout is fixed, so the ranks make new ones."""
        self.messages.patience = seconds(timeout)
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
        if self._gpu:
            self._gpu.comm.close()
        # Last, since it may wait for a receiver, which must not be left waiting in a collective.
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
