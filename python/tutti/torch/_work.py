"""What an operation returns to PyTorch."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import WorkResult
from torch.futures import Future

import tutti
from tutti._groups import poll_until
from tutti._lifetime import Release, release_all
from tutti._storage import HeldTensor
from tutti.torch._dynamo import not_compiled
from tutti.torch._queue import Queue

NO_TIMEOUT = timedelta(0)

Results = list[Any]  # tensors of one device, or lists of them


class _Process:
    """`os.getpid` is a system call, which a short collective cannot afford."""

    def __init__(self) -> None:
        self.update()
        os.register_at_fork(after_in_child=self.update)

    def update(self) -> None:
        self.id = os.getpid()


this_process = _Process()


def _timed_out(seconds: float, ranks: list[int]) -> tutti.TimedOutError:
    whom = f" for rank {ranks[0]}" if ranks else ""
    return tutti.TimedOutError(f"the wait{whom} timed out after {seconds:g} s", ranks)


def _future(results: Results) -> Future[Results]:
    first = results[0] if results else None
    tensor = first[0] if isinstance(first, list) and first else first
    return Future(devices=[tensor.device] if isinstance(tensor, Tensor) and tensor.is_cuda else [])


def _work_result(error: BaseException | None) -> int:
    if error is None:
        return _SUCCESS
    is_timeout = isinstance(error, tutti.TimedOutError)
    return int(WorkResult.TIMEOUT if is_timeout else WorkResult.COMM_ERROR)


_SUCCESS = int(WorkResult.SUCCESS)
_succeeded: Future[int] = Future()
_succeeded.set_result(_SUCCESS)


@not_compiled
class Finished(dist.Work):
    """Work that has ended."""

    def __init_subclass__(cls) -> None:
        not_compiled(cls)

    def __init__(self, results: Results) -> None:
        dist.Work.__init__(self)
        self.results = results

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return None

    def result(self) -> Results:
        return self.results

    def get_future(self) -> Future[Results]:
        future = _future(self.results)
        future.set_result(self.results)
        return future

    def get_future_result(self) -> Future[int]:
        """The flight recorder asks every work for this, so it must be cheap and start nothing."""
        return _succeeded


class Enqueued(Finished):
    """Work on the caller's own stream."""

    # No thread sees GPU work end. PyTorch then finds no method, and does not record a completion.
    get_future_result = dist.Work.get_future_result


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

    ends_on_host = True  # so `get_future_result` works

    def __init__(self, results: Results, overdue: Overdue, call: Hashable) -> None:
        super().__init__(results)
        self._overdue = overdue
        self._call = call
        self._process = this_process.id
        self._result_futures: list[Future[int]] = []

    def has_ended(self) -> bool:
        raise NotImplementedError

    def is_completed(self) -> bool:
        self._check_process()
        if ended := self.has_ended():
            self._mark_seen()
        return ended

    def get_future_result(self) -> Future[int]:
        future: Future[int] = Future()
        self._result_futures.append(future)
        self._report_end()
        return future

    def _report_end(self) -> None:
        """A subclass calls it once it has ended. Otherwise the next wait or test does."""
        while self._result_futures and self.has_ended():
            try:
                future = self._result_futures.pop()
            except IndexError:  # another thread took it
                return
            future.set_result(_work_result(self.exception()))

    def _check_process(self) -> None:
        if self._process != this_process.id:
            raise tutti.ArgumentError("the work belongs to the parent of this process")

    def _mark_overdue(self) -> None:
        self._overdue[self] = self._call

    def _mark_seen(self) -> None:
        self._overdue.pop(self, None)
        self._report_end()


class OnStream(Running):
    """Work on another stream, which a wait ties to the current one."""

    ends_on_host = False
    get_future_result = Enqueued.get_future_result

    def __init__(
        self,
        results: Results,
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

    def get_future(self) -> Future[Results]:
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

    def __init__(self, results: Results, overdue: Overdue, call: Hashable) -> None:
        Running.__init__(self, results, overdue, call)
        self.queue: Queue | None = None  # if set, a waiter may run it
        self.releases: list[Release] = []  # run when it finishes
        self._error: BaseException | None = None
        self._completed = False
        self._running = threading.Lock()  # a latch, at a fraction of an Event's cost
        self._running.acquire()
        self._lock = threading.Lock()
        self._futures: list[Future[Results]] = []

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
            try:
                release_all(self.releases)
            finally:  # or Ctrl-C would leave work that nothing can end
                self._error = error
                self._completed = True
                self._running.release()
        self._report_end()
        while self._futures:
            self._futures.pop(0).set_result(self.results)

    def _start(self) -> None:
        """For a caller that will not run the work itself."""
        if self.queue and not self._completed:
            self.queue.wake()
            self.queue.run_if_held_up(self)

    def _await(self, limit: float | None) -> bool:
        if self.queue and limit is None:
            self.queue.run_until_done(self)
        else:
            self._start()
        if not self._completed and self._running.acquire(
            timeout=min(limit or -1, threading.TIMEOUT_MAX)
        ):
            self._running.release()
        return self._completed

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        self._check_process()
        limit = timeout.total_seconds() if timeout > NO_TIMEOUT else None
        try:
            ended = self._await(limit)
        except BaseException:
            self._mark_overdue()
            raise
        if ended:
            self._mark_seen()
            self._checked_results()
            return True
        self._mark_overdue()
        raise _timed_out(limit or 0, self._awaited_ranks())

    def _awaited_ranks(self) -> list[int]:
        return []

    def has_ended(self) -> bool:
        return self._completed

    def is_completed(self) -> bool:
        if super().is_completed():
            return True
        self._start()
        return False

    def _check_process(self) -> None:
        if not self._completed:
            super()._check_process()

    def exception(self) -> BaseException | None:
        return self._error

    def _checked_results(self, _: object = None) -> Results:
        if self._error:
            raise self._error
        return self.results

    def get_future(self) -> Future[Results]:
        self._check_process()
        self._mark_seen()
        future = _future(self.results)
        # Only an exception in a callback makes a future fail for C++ too, as DDP needs.
        checked = future.then(self._checked_results)
        with self._lock:
            if not (ended := self._completed):
                self._futures.append(future)
        if ended:
            future.set_result(self.results)
        self._start()
        return checked
