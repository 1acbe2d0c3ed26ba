"""Sends and receives with tags, which are requests of their own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tutti import _core
from tutti._arrays import HOST, LIBRARIES
from tutti._calls import Array, Calls, description
from tutti._elements import ELEMENTS
from tutti._errors import ArgumentError, Error, MismatchError
from tutti._lifetime import Release, forget_request, keep_request, release_all
from tutti._pickling import Pickled, unpickled

ANY_SOURCE = -1
ANY_TAG = -1

Result = TypeVar("Result")

_PICKLE = description(b"a pickled object", ())
_AT_ONCE = 1e-9  # to the library, a limit of 0 is none


def wait_for(
    transfer: _core.Transfer, limit: float = 0, timeout: float = 0, background: bool = False
) -> bool:
    """As `Transfer.wait`. An error of this request alone names its peer."""
    try:
        return transfer.wait(limit, timeout, background)
    except Error as error:
        if not error.ranks and transfer.peer >= 0 and not isinstance(error, ArgumentError):
            error.ranks = (transfer.peer,)
        raise


def withdraw(transfer: _core.Transfer) -> bool:
    """Cancels it if it can. False if its message has moved, or may yet."""
    transfer.cancel()
    try:
        transfer.wait(_AT_ONCE)
    except Error:
        return True
    return False


class Request(Generic[Result]):
    """A send or a receive that goes on in the background. Any thread may use it."""

    __module__ = "tutti"

    def __init__(
        self, transfer: _core.Transfer, result: Callable[[], Result], releases: list[Release]
    ) -> None:
        self._transfer = transfer
        self._result = result
        self._results: list[Result] = []
        self._releases = releases
        if not self.done():
            keep_request(transfer, releases)

    @property
    def source(self) -> int:
        """Of the message that a receive has got."""
        return self._ended().peer

    @property
    def tag(self) -> int:
        return self._ended().tag

    def _ended(self) -> _core.Transfer:
        if not self.done():
            raise ArgumentError("the request has not ended; wait for it first")
        return self._transfer

    def done(self) -> bool:
        """Whether `wait` would return, or raise, at once."""
        if ended := self._transfer.test():
            forget_request(self._transfer)
            release_all(self._releases)
            self._transfer.release()
        return ended

    def wait(self, timeout: float | None = None) -> bool:
        """Raises the request's error. False if it outlasts `timeout` seconds, and goes on."""
        limits = (0, 0) if timeout is None else (max(timeout, _AT_ONCE), math.inf)
        try:
            ended = wait_for(self._transfer, *limits)
        finally:
            self.done()
        if ended and not self._results:
            self._results.append(self._result())
        return ended

    def result(self) -> Result:
        """Waits, and gives a receive's array or object."""
        self.wait()
        return self._results[0]

    def cancel(self) -> None:
        """Ends a receive that has matched no message. Its wait then raises AbortedError."""
        self._transfer.cancel()
        self.done()


def _check_tag(tag: int, receives: bool) -> None:
    if tag < 0 and not (receives and tag == ANY_TAG):
        raise ArgumentError(f"tag is {tag}, but must be from 0 to {2**31 - 1}")


class TaggedMessages(Calls):
    """Any thread may make these calls at any time. They start at once, also in a group."""

    def _post(
        self, kind: int, array: object, name: str, peer: int, tag: int
    ) -> tuple[_core.Transfer, int, list[Release]]:
        _check_tag(tag, kind == _core.RECV)
        library = LIBRARIES[type(array)]
        if kind == _core.SEND and library.is_strided(array):
            array = library.packed_copy(array)
        memory = library.view(array, name, kind == _core.RECV, None)
        if memory.stream != HOST:
            raise ArgumentError(f"{name} is on a GPU, where sends and receives have no tags")
        described = description(ELEMENTS[memory.element].compared, memory.shape)
        transfer = _core.transfer(self._handle, kind, memory, peer, tag, described)
        release = library.hold(array)
        return transfer, memory.bytes, [release] if release else []

    def isend(self, data: object, peer: int, tag: int = 0) -> Request[None]:
        """`data` must not change until the request has ended."""
        transfer, _, releases = self._post(_core.SEND, data, "data", peer, tag)
        return Request(transfer, lambda: None, releases)

    def irecv(self, out: Array, peer: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request[Array]:
        """Fills `out` with the first matching message, which must have as many bytes."""
        transfer, size, releases = self._post(_core.RECV, out, "out", peer, tag)

        def result() -> Array:
            if transfer.bytes != size:
                raise MismatchError(
                    f"the message with tag {transfer.tag} does not match: rank {transfer.peer} "
                    f"sent {transfer.bytes} bytes, but rank {self.rank} wants {size} bytes",
                    [transfer.peer],
                )
            return out

        return Request(transfer, result, releases)

    def isend_object(self, value: object, peer: int, tag: int = 0) -> Request[None]:
        """Pickles `value` now. If that fails, the receiver gets a PickleError too."""
        _check_tag(tag, False)
        pickled = Pickled(value, self.rank)
        memory = _core.view(pickled.payload, "value", False)
        transfer = _core.transfer(self._handle, _core.SEND, memory, peer, tag, _PICKLE)
        return Request(transfer, pickled.check, [])

    def irecv_object(self, peer: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request[Any]:
        _check_tag(tag, True)
        transfer = _core.transfer(self._handle, _core.RECV, None, peer, tag, _PICKLE)
        return Request(transfer, lambda: unpickled(memoryview(transfer), transfer.peer), [])

    def send_object(self, value: object, peer: int, tag: int = 0) -> None:
        self._complete(self.isend_object(value, peer, tag))

    def recv_object(self, peer: int = ANY_SOURCE, tag: int = ANY_TAG) -> Any:
        return self._complete(self.irecv_object(peer, tag))

    def _complete(self, request: Request[Result]) -> Result:
        """An interrupted call leaves no request to wait for, so its message must not go on."""
        try:
            wait_for(request._transfer)
        except Error:
            pass  # `result` raises it again
        except BaseException:
            if not withdraw(request._transfer):
                self._handle.abort()
            raise
        return request.result()
