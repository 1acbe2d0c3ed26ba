"""What an operation returns to PyTorch, and the queue that runs host work in the background."""

from __future__ import annotations

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Hashable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

import tutti
from tutti._groups import poll_until
from tutti._lifetime import Release, release_all
from tutti._storage import HeldTensor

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


class Overdue(dict["Running", Hashable]):
    """Maps work whose wait timed out or was interrupted to its call, until it is seen to end.

    Such work goes on, so it can be waited for again. To repeat the call instead would send a
    message twice, lose one, or add a collective that the other ranks do not make.
    """

    def refuse_retry(self, name: str, is_same: Callable[[Any], bool]) -> None:
        if any(map(is_same, list(self.values()))):
            raise tutti.ArgumentError(
                f"the wait for an earlier {name} like this one timed out or was interrupted, and "
                "that call went on; wait for its work again instead of repeating the call"
            )


class Running(Finished):
    """Work that may not have ended. `call` is what a retry would have in common with it."""

    def __init__(self, results: list[Tensor], overdue: Overdue, call: Hashable) -> None:
        super().__init__(results)
        self._overdue = overdue
        self._call = call
        self._process = os.getpid()

    def has_ended(self) -> bool:
        raise NotImplementedError

    def is_completed(self) -> bool:
        self._check_process()
        if ended := self.has_ended():
            self._mark_seen()
        return ended

    def _check_process(self) -> None:
        if self._process != os.getpid():
            raise tutti.ArgumentError("the work belongs to the parent of this process")

    def _mark_overdue(self) -> None:
        self._overdue[self] = self._call

    def _mark_seen(self) -> None:
        self._overdue.pop(self, None)


class OnStream(Running):
    """Work on another stream, which a wait ties to the current one."""

    def __init__(
        self,
        results: list[Tensor],
        overdue: Overdue,
        call: Hashable,
        comm: tutti.Communicator,
        stream: torch.cuda.Stream,
    ) -> None:
        super().__init__(results, overdue, call)
        self._comm = comm
        self._stream = stream
        self._event = stream.record_event()
        self._succeeded = False

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        """Only with a timeout does the host wait too."""
        if timeout > NO_TIMEOUT:
            if not poll_until(self.is_completed, timeout.total_seconds()):
                self._mark_overdue()
                raise _timed_out(timeout.total_seconds(), [])
            if error := self.exception():
                raise error
        self.synchronize()
        return True

    def synchronize(self) -> None:
        self._check_process()
        self._mark_seen()
        torch.cuda.current_stream(self._stream.device).wait_event(self._event)

    block_current_stream = synchronize

    def get_future(self) -> Future[list[Tensor]]:
        self._check_process()
        self._mark_seen()
        with torch.cuda.stream(self._stream):
            return super().get_future()

    def has_ended(self) -> bool:
        return self._event.query() or not self.is_success()

    def exception(self) -> BaseException | None:
        """An abort lets the stream pass a failed call, so the event alone proves no success."""
        if self._succeeded:
            return None
        passed = self._event.query()
        try:
            self._comm.poll()
        except tutti.ArgumentError:
            pass  # the group has been destroyed, which waits for its work
        except tutti.Error as error:
            return error
        self._succeeded = passed
        return None


class Pending(Running):
    """Work that some thread will finish."""

    def __init__(
        self,
        results: list[Tensor],
        overdue: Overdue,
        call: Hashable,
        default_timeout: float | None,
        cancel: Callable[[], None],
        peer: int | None = None,
    ) -> None:
        """`default_timeout` applies to waits that are given no timeout.

        Such a wait is final, as a blocking call leaves no work to wait for again. So it calls
        `cancel`, which makes the work fail, and all calls that would otherwise overtake it.
        """
        super().__init__(results, overdue, call)
        self.peer = peer
        self.queue: Queue | None = None  # if set, a waiter may run it
        self.releases: list[Release] = []  # run when it finishes
        self._default_timeout = default_timeout
        self._cancel = cancel
        self._error: BaseException | None = None
        self._completed = False
        self._running = threading.Lock()  # a latch, at a fraction of an Event's cost
        self._running.acquire()
        self._lock = threading.Lock()
        self._futures: list[Future[list[Tensor]]] = []

    def hold(self, tensor: Tensor) -> Tensor:
        """An alias, which has the tensor's present memory until the work has finished."""
        held = HeldTensor(tensor)
        self.releases.append(held.release)
        return held.alias

    def finish(self, error: BaseException | None) -> None:
        """Only the first call counts."""
        with self._lock:
            if self._completed:
                return
            release_all(self.releases)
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

    def _await(self, limit: float | None) -> bool:
        if self.queue and limit is None:
            self.queue.run_until_done(self)
        if not self._completed and self._running.acquire(
            timeout=min(limit or -1, threading.TIMEOUT_MAX)
        ):
            self._running.release()
        return self._completed

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        self._check_process()
        is_final = timeout <= NO_TIMEOUT
        limit = self._default_timeout if is_final else timeout.total_seconds()
        try:
            ended = self._await(limit)
        except BaseException:
            self._mark_overdue()
            raise
        if ended:
            self._mark_seen()
            self._checked_results()
            return True
        if is_final:
            self._cancel()
            self._await(limit)  # until nothing uses the tensors
        else:
            self._mark_overdue()
        raise _timed_out(limit or 0, [] if self.peer is None else [self.peer])

    def has_ended(self) -> bool:
        return self._completed

    def _check_process(self) -> None:
        if not self._completed:
            super()._check_process()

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
        self._check_process()
        self._mark_seen()
        future = _future(self.results)
        # Only an exception in a callback makes a future fail for C++ too, as DDP needs.
        checked = future.then(self._checked_results)
        with self._lock:
            if not self._completed:
                self._futures.append(future)
                return checked
        future.set_result(self.results)
        return checked


class Queue:
    """Runs jobs in order, in its own thread or in a caller that is waiting for them."""

    def __init__(self, name: str) -> None:
        self._jobs: deque[tuple[Callable[[], None], Pending | None]] = deque()
        self._run_lock = threading.Lock()
        self._wakeups: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def is_idle(self) -> bool:
        return not self._jobs and not self._run_lock.locked()

    def try_now(self, job: Callable[[], None]) -> bool:
        if self._jobs or not self._run_lock.acquire(blocking=False):
            return False
        try:
            job()
        finally:
            self._run_lock.release()
        return True

    def add(self, job: Callable[[], None], work: Pending | None = None) -> None:
        """A job without `work` reports its errors itself."""
        self._jobs.append((job, work))
        if work:
            work.queue = self
        # A future's callback may wait for this job, while it holds up the queue's thread.
        while work and work.peer is None and _this_thread.in_callback and not work.has_ended():
            if not self._run_next(blocking=True):
                break
        self._wakeups.put(True)

    def run_until_done(self, work: Pending) -> None:
        while not work.has_ended() and self._run_next(blocking=False):
            pass

    def _run_next(self, blocking: bool) -> bool:
        if not self._run_lock.acquire(blocking):
            return False
        failure, work = None, None
        try:
            if not self._jobs:
                return False
            job, work = self._jobs.popleft()
            job()
            del job  # its aliases must not outlive a wait that another thread returns from
        except BaseException as error:
            failure = error
        finally:
            self._run_lock.release()
        if work:
            work.finish(failure)
        if not isinstance(failure, Exception | None):
            raise failure
        return True

    def _serve(self) -> None:
        while self._wakeups.get():
            self._run_next(blocking=True)

    def close(self) -> None:
        """Waits for the jobs."""
        self._wakeups.put(False)
        if self._thread is not threading.current_thread():
            self._thread.join()
