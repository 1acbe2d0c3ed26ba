"""Groups and requests. A group's calls are collected here, and reach the library at its end."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from types import TracebackType

from tutti import _core
from tutti._errors import ArgumentError, Error
from tutti._lifetime import Release, forget_request, keep_request, keep_until, release_all

_MAX_SLEEP = 0.001


class _Thread(threading.local):
    group: Group | None = None
    submitted = 0  # calls passed to a group or the library, which will count them


this_thread = _Thread()


def poll_until(condition: Callable[[], bool], timeout: float) -> bool:
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        if waited >= timeout:
            return False
        time.sleep(min(waited / 4, _MAX_SLEEP))
    return True


def _keep_arrays(call: _core._Call, first: _core.View) -> None:
    """Keeps the arrays of an enqueued call alive, if it runs on a stream other than theirs."""
    if first.record_event and (is_done := first.record_event()):
        keep_until(is_done, call[1:])


def submit(call: _core._Call, first: _core.View | None = None) -> None:
    """Issues a call, or adds it to the open group. `first` is the view that chose its stream."""
    this_thread.submitted += 1
    if group := this_thread.group:
        group._add(call, first)
        return
    _core.issue(call)
    if first:
        _keep_arrays(call, first)
        if first.needs_wait:
            call[0].sync()


def _skip_of(handle: _core.Handle, kind: int) -> _core._Call:
    return (handle, _core.SKIP, None, None, kind, 0, 0, 0, 0, b"", b"")


def skip(handle: _core.Handle, kind: int, count: int = 1) -> None:
    """Counts collectives that this rank leaves out, so that others who make them get a mismatch.

    Otherwise they would be combined with this rank's next ones.
    """
    this_thread.submitted += count
    skips = (_skip_of(handle, kind),) * count
    if group := this_thread.group:
        group._calls += skips
    else:
        _core.skip_calls(skips)


class Counted:
    """A block that submits `count` collectives. If it raises, the rest of them are skipped."""

    def __init__(self, handle: _core.Handle, kind: int, count: int = 1) -> None:
        self._handle = handle
        self._kind = kind
        self._due = this_thread.submitted + count

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and this_thread.submitted < self._due:
            skip(self._handle, self._kind, self._due - this_thread.submitted)


class Group:
    """What `tutti.group` gives. With `wait=False` it stands for the running calls afterwards."""

    def __init__(self, wait: bool) -> None:
        self._in_background = not wait
        self._calls: list[_core._Call] = []
        self._to_sync: set[_core.Handle] = set()
        self._on_other_streams: list[tuple[_core._Call, _core.View]] = []
        self._until_start: list[Release] = []  # GPU arrays, which their stream protects after that
        self._until_end: list[Release] = []
        self._process = os.getpid()
        self._outer: Group | None = None
        self._started = False
        self._request: _core.Request | None = None
        self._error: Error | None = None
        self._waiting = threading.Lock()

    def __enter__(self) -> Group:
        if self._started or self._outer or this_thread.group is self:
            raise ArgumentError("a group can be used only once")
        if this_thread.group and self._in_background:
            raise ArgumentError("only an outermost group can have wait=False")
        self._outer, this_thread.group = this_thread.group, self
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        this_thread.group = self._outer
        try:
            if error is not None:
                self._drop()
            elif self._outer:
                self._outer._adopt(self)
            else:
                self._start()
        finally:
            self._calls, self._on_other_streams = [], []
            release_all(self._until_start)
            if not (self._started and self._in_background):
                release_all(self._until_end)
        if self._started and not self._in_background:
            self.wait()

    def _drop(self) -> None:
        if not self._outer:
            _core.skip_calls(tuple(self._calls))
            return
        for call in self._calls:
            if call[1] not in (_core.SEND, _core.RECV):
                self._outer._calls.append(
                    call if call[1] == _core.SKIP else _skip_of(call[0], call[1])
                )

    def _adopt(self, inner: Group) -> None:
        self._calls += inner._calls
        self._to_sync |= inner._to_sync
        self._on_other_streams += inner._on_other_streams
        self._until_start += inner._until_start
        self._until_end += inner._until_end
        inner._until_start, inner._until_end = [], []

    def _start(self) -> None:
        try:
            self._request = _core.issue_group(tuple(self._calls), self._in_background)
            self._started = True
            if self._in_background:
                keep_request(self._request, self._until_end)
        finally:
            # The others start even if one is refused.
            for call, first in self._on_other_streams:
                _keep_arrays(call, first)

    def _add(self, call: _core._Call, first: _core.View | None) -> None:
        self._calls.append(call)
        if first and first.needs_wait:
            self._to_sync.add(call[0])
        if first and first.record_event:
            self._on_other_streams.append((call, first))

    def _hold(self, release: Release, on_host: bool) -> None:
        (self._until_end if on_host else self._until_start).append(release)

    def _check_process(self) -> None:
        if self._request and self._process != os.getpid():
            raise ArgumentError("the group's calls belong to the parent of this process")

    def done(self) -> bool:
        """Whether `wait` would return, or raise, at once."""
        if not self._started:
            raise ArgumentError("the group has not started, or is part of another")
        self._check_process()
        request = self._request
        if request is None:
            return True
        try:
            idle = all(handle.poll() for handle in self._to_sync)
        except Error:
            idle = True
        if not idle or self._waiting.locked() or not request.test():
            return False
        release_all(self._until_end)
        return True

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for the calls and raises their error. False if they outlast `timeout` seconds."""
        if (timeout is not None or not self._started) and not poll_until(self.done, timeout or 0):
            return False
        self._check_process()
        with self._waiting:
            if self._request:
                try:
                    self._request.wait()
                    for handle in self._to_sync:
                        handle.sync()
                except Error as error:
                    self._error = error
                forget_request(self._request)
                release_all(self._until_end)
                self._request = None
        if self._error:
            raise self._error
        return True


def group(*, wait: bool = True) -> Group:
    """In `with tutti.group():`, this thread's calls start together at the end of the block.

    Sends and receives then progress together, and small collectives are fused. If the block raises,
    none of them starts, and ranks that did start them get a mismatch. With `wait=False` they go on
    in the background until `Group.wait`.
    """
    return Group(wait)


def refuse_in_group(name: str) -> None:
    if this_thread.group:
        raise ArgumentError(f"{name} must wait for the other ranks, so it cannot be in a group")
