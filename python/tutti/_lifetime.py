"""Keeps the arrays of asynchronous calls alive until the calls complete."""

import contextlib
import os
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import TypeAlias

from tutti import _core

Release: TypeAlias = Callable[[], object]  # lets an array's memory be moved or freed again
Background: TypeAlias = _core.Request | _core.Transfer
IsDone: TypeAlias = Callable[[], bool]

_in_background: OrderedDict[Background, list[Release]] = OrderedDict()
_on_streams: deque[tuple[IsDone, object]] = deque()
os.register_at_fork(after_in_child=_in_background.clear)
os.register_at_fork(after_in_child=_on_streams.clear)


def release_all(releases: list[Release]) -> None:
    """Each runs once, even if several threads share the list."""
    with contextlib.suppress(IndexError):
        while True:
            releases.pop()()


def keep_request(request: Background, releases: list[Release]) -> None:
    """Also tests two older requests, so that those never waited for do not accumulate."""
    _check_requests(2)
    _in_background[request] = releases


def forget_request(request: Background) -> None:
    _in_background.pop(request, None)


def _check_requests(count: int) -> None:
    with contextlib.suppress(KeyError):
        for _ in range(count):
            oldest, releases = _in_background.popitem(last=False)
            if oldest.test():
                release_all(releases)
            else:
                _in_background[oldest] = releases


def keep_until(is_done: IsDone, arrays: object) -> None:
    """An allocator reuses freed GPU memory in the order of the array's own stream only."""
    _check_streams(2)
    _on_streams.append((is_done, arrays))


def _check_streams(count: int) -> None:
    with contextlib.suppress(IndexError):
        for _ in range(count):
            oldest = _on_streams.popleft()
            if not oldest[0]():
                _on_streams.append(oldest)


def release_finished() -> None:
    _check_requests(len(_in_background))
    _check_streams(len(_on_streams))
