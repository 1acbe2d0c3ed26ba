"""Groups and requests. A group's calls are collected here, and reach the library at its end."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from types import TracebackType

from tutti import _core
from tutti._errors import ArgumentError, Error

_LONGEST_NAP = 0.001


class _Thread(threading.local):
    group: Group | None = None


this_thread = _Thread()

# Keeps the arrays of groups that run in the background, even if their caller lets go of them.
_running: OrderedDict[_core.Request, None] = OrderedDict()
os.register_at_fork(after_in_child=_running.clear)


def _keep(request: _core.Request) -> None:
    """Also looks at two others, so that those which nobody waits for cannot pile up."""
    with contextlib.suppress(KeyError):
        for _ in range(2):
            oldest = _running.popitem(last=False)[0]
            if not oldest.test():
                _running[oldest] = None
    _running[request] = None


def poll_until(condition: Callable[[], bool], timeout: float) -> bool:
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        if waited >= timeout:
            return False
        time.sleep(min(waited / 4, _LONGEST_NAP))
    return True


class Group:
    """What `tutti.group` gives. With `wait=False` it stands for the running calls afterwards."""

    def __init__(self, wait: bool) -> None:
        self._in_background = not wait
        self._calls: list[_core._Call] = []
        self._to_sync: set[_core.Handle] = set()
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
        calls, self._calls = self._calls, []
        if error is not None:
            return
        if self._outer:
            self._outer._calls += calls
            self._outer._to_sync |= self._to_sync
            return
        self._request = _core.issue_group(tuple(calls), self._in_background)
        self._started = True
        if self._in_background:
            _keep(self._request)
        else:
            self.wait()

    def _add(self, call: _core._Call, needs_wait: bool) -> None:
        self._calls.append(call)
        if needs_wait:
            self._to_sync.add(call[0])

    def done(self) -> bool:
        """Whether `wait` would return, or raise, at once."""
        if not self._started:
            raise ArgumentError("the group has not started, or is part of another")
        request = self._request
        if request is None:
            return True
        try:
            idle = all(handle.poll() for handle in self._to_sync)
        except Error:
            idle = True
        return idle and not self._waiting.locked() and request.test()

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for the calls and raises their error. False if they outlast `timeout` seconds."""
        if (timeout is not None or not self._started) and not poll_until(self.done, timeout or 0):
            return False
        with self._waiting:
            if self._request:
                try:
                    self._request.wait()
                    for handle in self._to_sync:
                        handle.sync()
                except Error as error:
                    self._error = error
                _running.pop(self._request, None)
                self._request = None
        if self._error:
            raise self._error
        return True


def group(*, wait: bool = True) -> Group:
    """In `with tutti.group():`, this thread's calls start together at the end of the block.

    Sends and receives then progress together, and small collectives are fused. If the block raises,
    none of them starts. With `wait=False` they go on in the background until `Group.wait`.
    """
    return Group(wait)


def refuse_in_group(name: str) -> None:
    if this_thread.group:
        raise ArgumentError(f"{name} must wait for the other ranks, so it cannot be in a group")
