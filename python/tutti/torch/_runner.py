"""A process group's communicators, and where its collectives run."""

import atexit
import os
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor

import tutti
from tutti.torch._meeting import GroupOptions, meet_all, seconds
from tutti.torch._messages import Messages
from tutti.torch._work import NO_TIMEOUT, Finished, OnStream, Pending, Queue

Job = Callable[[tutti.Communicator], object]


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

    def run(
        self, job: Job, tensors: Sequence[Tensor], results: list[Tensor], asynchronous: bool
    ) -> Finished:
        if not asynchronous:
            job(self.comm)
            return Finished(results)
        self.stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self.stream):
            job(self.comm)
        for tensor in tensors:
            tensor.record_stream(self.stream)
        return OnStream(results, self.comm, self.stream)


class Runner:
    def __init__(self, group: GroupOptions) -> None:
        self._host, self.store = meet_all(group)
        self._messages = Messages(self.store, self._host, seconds(group.timeout))
        self._queue = Queue("tutti-collectives")
        self._gpu: _Gpu | None = None
        self._gpu_lock = threading.Lock()
        self._process = os.getpid()
        self._closed = False
        atexit.register(self._close_at_exit)

    def _check_usable(self) -> None:
        if self._closed:
            raise tutti.ArgumentError("the process group has been destroyed")
        if self._process != os.getpid():
            raise tutti.ArgumentError("the process group belongs to the parent of this process")

    @property
    def messages(self) -> Messages:
        self._check_usable()
        return self._messages

    def run(
        self, job: Job, inputs: Sequence[Tensor], results: list[Tensor], options: Any
    ) -> Finished:
        """`options` are any of PyTorch's for a collective, or None."""
        self._check_usable()
        tensors = [*inputs, *results]
        asynchronous = options is None or options.asyncOp
        for tensor in tensors:
            if not tensor.is_cpu:
                with self._gpu_lock:
                    return self._gpu_for(_gpu_of(tensors)).run(job, tensors, results, asynchronous)
        timeout = NO_TIMEOUT if options is None else options.timeout
        return self._on_host(job, results, asynchronous, timeout)

    def _on_host(
        self, job: Job, results: list[Tensor], asynchronous: bool, timeout: timedelta = NO_TIMEOUT
    ) -> Finished:
        def bound_job() -> None:
            job(self._host)

        if not asynchronous and timeout <= NO_TIMEOUT and self._queue.try_now(bound_job):
            return Finished(results)
        work = Pending(results, timeout.total_seconds() if timeout > NO_TIMEOUT else None)
        self._queue.add(bound_job, work)
        return work

    def _copy_of_host(self, device: int | None) -> tutti.Communicator:
        copies = []
        timeout = self._messages.patience
        self._on_host(
            lambda host: copies.append(host.split(0, device=device, timeout=timeout)), [], False
        ).wait()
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

    def barrier(self, options: Any) -> Finished:
        """As with Gloo, it also waits for the group's earlier collectives, on the GPU too."""

        def job(host: tutti.Communicator) -> None:
            host.barrier()

        self._check_usable()
        if gpu := self._gpu:
            with self._gpu_lock:
                gpu.comm.sync()
        return self.run(job, [], [], options)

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
        self._host.abort()
        self._messages.abort()
        if self._gpu:
            self._gpu.comm.abort()

    def close(self) -> None:
        if self._closed or self._process != os.getpid():
            return
        self._closed = True
        self._queue.close()
        self._messages.close()
        self._host.close()
        if self._gpu:
            self._gpu.comm.close()
        atexit.unregister(self._close_at_exit)

    def _close_at_exit(self) -> None:
        """No thread may be left in the library while Python shuts down."""
        if self._process == os.getpid() and not self._queue.is_idle():
            self.abort()
        self.close()
