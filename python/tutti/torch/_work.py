"""What an operation returns to PyTorch, and the queue that runs host work in the background."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

import tutti
from tutti._groups import poll_until

NO_TIMEOUT = timedelta(0)


class _Thread(threading.local):
    in_callback = False


_this_thread = _Thread()


def _timed_out(seconds: float, ranks: list[int]) -> tutti.TimedOutError:
    whom = f" for rank {ranks[0]}" if ranks else ""
    return tutti.TimedOutError(f"the wait{whom} timed out after {seconds:g} s", ranks)


def _future(results: list[Tensor]) -> Future[list[Tensor]]:
    return Future(devices=list({tensor.device for tensor in results if tensor.is_cuda}))


class Finished(dist.Work):
    """Work that has ended, or that is on the caller's own stream."""

    def __init__(self, results: list[Tensor]) -> None:
        super().__init__()
        self.results = results

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return None

    def result(self) -> list[Tensor]:
        return self.results

    def get_future(self) -> Future[list[Tensor]]:
        future = _future(self.results)
        future.set_result(self.results)
        return future


class OnStream(Finished):
    """Work on another stream, which a wait ties to the current one."""

    def __init__(
        self, results: list[Tensor], comm: tutti.Communicator, stream: torch.cuda.Stream
    ) -> None:
        super().__init__(results)
        self._comm = comm
        self._stream = stream
        self._event = stream.record_event()

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        """Only with a timeout does the host wait too."""
        if timeout > NO_TIMEOUT:
            if not poll_until(self.is_completed, timeout.total_seconds()):
                raise _timed_out(timeout.total_seconds(), [])
            if error := self.exception():
                raise error
        self.synchronize()
        return True

    def synchronize(self) -> None:
        torch.cuda.current_stream(self._stream.device).wait_event(self._event)

    block_current_stream = synchronize

    def get_future(self) -> Future[list[Tensor]]:
        with torch.cuda.stream(self._stream):
            return super().get_future()

    def is_completed(self) -> bool:
        return self._event.query() or not self.is_success()

    def exception(self) -> BaseException | None:
        try:
            if not self._event.query():
                self._comm.poll()
        except tutti.Error as error:
            return error
        return None


class Pending(Finished):
    """Work that some thread will finish."""

    def __init__(
        self, results: list[Tensor], patience: float | None = None, peer: int | None = None
    ) -> None:
        """`patience` is the timeout of waits that name none."""
        super().__init__(results)
        self.peer = peer
        self.queue: Queue | None = None  # if set, a waiter may run it
        self._patience = patience
        self._error: BaseException | None = None
        self._completed = False
        self._running = threading.Lock()  # a latch, at a fraction of an Event's cost
        self._running.acquire()
        self._lock = threading.Lock()
        self._futures: list[Future[list[Tensor]]] = []

    def finish(self, error: BaseException | None) -> None:
        with self._lock:
            self._error = error
            self._completed = True
            self._running.release()
            futures, self._futures = self._futures, []
        for future in futures:
            outer, _this_thread.in_callback = _this_thread.in_callback, True
            try:
                future.set_result(self.results)
            finally:
                _this_thread.in_callback = outer

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        limit = timeout.total_seconds() if timeout > NO_TIMEOUT else self._patience
        if self.queue and limit is None:
            self.queue.help_with(self)
        if not self._completed:
            if self._running.acquire(timeout=min(limit or -1, threading.TIMEOUT_MAX)):
                self._running.release()
            elif not self._completed:
                raise _timed_out(limit or 0, [] if self.peer is None else [self.peer])
        self._checked_results()
        return True

    def is_completed(self) -> bool:
        return self._completed

    def exception(self) -> BaseException | None:
        return self._error

    def source_rank(self) -> int:
        if self.peer is None:
            raise tutti.ArgumentError("only a receive that has found its sender has a source rank")
        return self.peer

    _source_rank = source_rank

    def _checked_results(self, _: object = None) -> list[Tensor]:
        if self._error:
            raise self._error
        return self.results

    def get_future(self) -> Future[list[Tensor]]:
        future = _future(self.results)
        # Only an exception in a callback makes a future fail for C++ too, as DDP needs.
        checked = future.then(self._checked_results)
        with self._lock:
            if not self.is_completed():
                self._futures.append(future)
                return checked
        future.set_result(self.results)
        return checked


class Queue:
    """Runs jobs in order: in a thread of its own, or in one that would only wait for them."""

    def __init__(self, name: str) -> None:
        self._jobs: deque[tuple[Callable[[], None], Pending | None]] = deque()
        self._turn = threading.Lock()
        self._bell: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def is_idle(self) -> bool:
        return not self._jobs and not self._turn.locked()

    def try_now(self, job: Callable[[], None]) -> bool:
        if self._jobs or not self._turn.acquire(blocking=False):
            return False
        try:
            job()
        finally:
            self._turn.release()
        return True

    def add(self, job: Callable[[], None], work: Pending | None = None) -> None:
        """A job without `work` reports its errors itself."""
        self._jobs.append((job, work))
        if work:
            work.queue = self
        # A future's callback may wait for this job, while it holds up the queue's thread.
        while work and work.peer is None and _this_thread.in_callback and not work.is_completed():
            if not self._run_next(blocking=True):
                break
        self._bell.put(True)

    def help_with(self, work: Pending) -> None:
        while not work.is_completed() and self._run_next(blocking=False):
            pass

    def _run_next(self, blocking: bool) -> bool:
        if not self._turn.acquire(blocking):
            return False
        failure, work = None, None
        try:
            if not self._jobs:
                return False
            job, work = self._jobs.popleft()
            job()
        except BaseException as error:
            failure = error
        finally:
            self._turn.release()
        if work:
            work.finish(failure)
        if not isinstance(failure, Exception | None):
            raise failure
        return True

    def _serve(self) -> None:
        while self._bell.get():
            self._run_next(blocking=True)

    def close(self) -> None:
        """Waits for the jobs."""
        self._bell.put(False)
        if self._thread is not threading.current_thread():
            self._thread.join()
