"""Runs a group's host work in order, in the background or in a caller that waits for it."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Protocol

from tutti._threads import HelperThread
from tutti.torch._timer import Timer

# Nanoseconds until the queue's thread takes a job.
NOW = 1
UNLESS_WAITED_FOR = 500_000  # a wait that comes sooner runs the job itself, and wakes no thread


class Work(Protocol):
    queue: "Queue | None"

    def has_ended(self) -> bool: ...
    def finish(self, error: BaseException | None) -> None: ...


class Queue:
    def __init__(self, name: str) -> None:
        self._name = name
        self.jobs: deque[tuple[Callable[[], object], Work | None]] = deque()
        self.run_lock = threading.Lock()
        self._thread: threading.Thread | None = None  # starts with the first job
        # While there are jobs, the timer is set, or else the thread is awake.
        self._timer = Timer()
        self._timer_lock = threading.RLock()  # a finalizer may run inside it
        self._delay: int | None = None  # that the timer was set to
        self._is_waiting = False  # the thread, for the timer
        self._closed = False

    def is_idle(self) -> bool:
        return not self.jobs and not self.run_lock.locked()

    def _runs_nothing(self) -> bool:
        """Whether the thread will stay out of futures' callbacks, which may send messages."""
        return self._is_waiting and not self.jobs

    def try_now(self, job: Callable[[], object]) -> bool:
        """False if the job would have to wait for others, and so did not run."""
        if self.jobs or not self.run_lock.acquire(False):
            return False
        try:
            job()
        finally:
            self.run_lock.release()
        return True

    def add(self, job: Callable[[], object], work: Work | None = None, delay: int = NOW) -> None:
        """A job without `work` reports its errors itself."""
        if work:
            work.queue = self
        with self._timer_lock:
            if not self._thread:
                thread = HelperThread(self._serve, self._name, self._runs_nothing)
                thread.start()
                self._thread = thread
            self.jobs.append((job, work))
            self.wake(delay)

    def run_if_held_up(self, work: Work) -> None:
        """A future's callback on the queue's own thread may wait for work that is behind it."""
        while threading.current_thread() is self._thread and not work.has_ended():
            if not self._run_next(blocking=True):
                break

    def wake(self, delay: int = NOW) -> None:
        """Has the thread take the jobs within `delay`."""
        with self._timer_lock:
            if self.jobs and not self._closed and (self._delay is None or delay < self._delay):
                self._timer.start(delay)
                self._delay = delay

    def run_until_done(self, work: Work) -> None:
        while not work.has_ended():
            if not self._run_next(blocking=False):
                self.wake()
                return

    def _take(self) -> tuple[Callable[[], object], Work | None]:
        with self._timer_lock:
            if len(self.jobs) == 1 and self._delay is not None and not self._closed:
                self._delay = None
                self._timer.stop()
            return self.jobs.popleft()

    def _run_next(self, blocking: bool) -> bool:
        if not self.run_lock.acquire(blocking):
            return False
        failure, work = None, None
        try:
            if not self.jobs:
                return False
            job, work = self._take()
            job()
            del job  # its aliases must not outlive a wait that another thread returns from
        except BaseException as error:
            failure = error
        finally:
            self.run_lock.release()
        if work:
            work.finish(failure)
        if not isinstance(failure, Exception | None):
            raise failure
        return True

    def _serve(self) -> None:
        is_last = False
        while not is_last:
            self._is_waiting = True
            self._timer.wait()
            self._is_waiting = False
            with self._timer_lock:
                self._delay, is_last = None, self._closed
            while self.jobs and self._run_next(blocking=True):
                pass
        self._timer.close()

    def close(self) -> None:
        """Waits for the jobs."""
        with self._timer_lock:
            if self._closed:
                return
            self._closed = True
            if not self._thread:
                self._timer.close()
                return
            self._timer.start(NOW)
        if self._thread is not threading.current_thread():
            self._thread.join()
            with self.run_lock:  # a waiter may be running the last one
                pass
