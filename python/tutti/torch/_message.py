"""What a send or a receive returns to PyTorch."""

from __future__ import annotations

import math
from datetime import timedelta
from typing import TYPE_CHECKING, TypeAlias

from torch import Tensor

import tutti
from tutti import _core
from tutti._errors import add_global_ranks
from tutti.torch._work import NO_TIMEOUT, Pending, Results

if TYPE_CHECKING:
    from tutti.torch._messages import Messages

Call: TypeAlias = tuple[int, int, int]  # SEND or RECV, the peer or ANY_SOURCE, and the tag


class Message(Pending):
    def __init__(
        self, messages: Messages, call: Call, tensor: Tensor, request: _core.Transfer
    ) -> None:
        """`request` is what the work needs the peer's call for."""
        Pending.__init__(self, [tensor], messages.overdue, call)
        self.sends = call[0] == _core.SEND
        self.peer = call[1]
        self.request = request
        self.tensor = self.hold(tensor)
        self._messages = messages

    def end(self, error: BaseException | None) -> None:
        """It may be repeated, as after Ctrl-C."""
        self.__dict__.pop("tensor", None)
        self.request.release()
        if error and not self._completed:
            add_global_ranks(error, self._messages.global_ranks)
            if self.sends:
                self._messages.undelivered.add(self)
        self.finish(error)
        self._messages.running.pop(self, None)

    def on_request_ended(self, has_succeeded: bool) -> None:
        """A waiter has seen `request` end. Without `has_succeeded`, it may have failed."""

    def _await(self, limit: float | None) -> bool:
        """The library does the waiting, so that it can name a deadlock or a late rank."""
        if self._completed:
            return True
        limits = (limit, math.inf) if limit else (0, self._messages.default_timeout)
        try:
            if not self.request.wait(*limits):
                return False
        except tutti.Error:
            self.on_request_ended(False)
        else:
            self.on_request_ended(True)
        return self._completed or Pending._await(self, limit)

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        try:
            return Pending.wait(self, timeout)
        except tutti.TimedOutError as error:
            add_global_ranks(error, self._messages.global_ranks)
            raise

    def wait_quietly(self) -> None:
        self._await(None)

    def _checked_results(self, _: object = None) -> Results:
        if self._error:
            self._messages.undelivered.discard(self)
            raise self._error
        return self.results

    def _awaited_ranks(self) -> list[int]:
        return [] if self.peer == tutti.ANY_SOURCE else [self.peer]

    def source_rank(self) -> int:
        if self.sends or not self.has_ended():
            raise tutti.ArgumentError("only a receive that has found its sender has a source rank")
        return self.request.peer

    _source_rank = source_rank
