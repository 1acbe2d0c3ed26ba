"""A communicator's operations: the collectives of the other modules, and send and receive."""

from __future__ import annotations

from tutti import _core
from tutti._arrays import Stream, view
from tutti._calls import Array
from tutti._core import fast_path
from tutti._errors import ArgumentError
from tutti._groups import refuse_in_group
from tutti._objects import ObjectCollectives
from tutti._tagged import ANY_SOURCE, TaggedMessages
from tutti._terms import TermCollectives
from tutti._variable import VariableCollectives


def _check_tagged(name: str, stream: Stream | None) -> None:
    refuse_in_group(f"{name} with a tag")
    if stream is not None:
        raise ArgumentError("a message with a tag is in host memory, so it takes no stream")


class Operations(VariableCollectives, TermCollectives, ObjectCollectives, TaggedMessages):
    """Each operation returns its result: `out` if that is given, else a new array like `data`.

    GPU arrays are ordered on `stream`, by default their library's current one.
    """

    def send(
        self, data: object, peer: int, *, tag: int | None = None, stream: Stream | None = None
    ) -> None:
        """It may wait for its receive, so group the calls that depend on each other.

        With a tag it is `isend` and a wait, and only a receive with a tag matches it.
        """
        if tag is not None:
            _check_tagged("send", stream)
            self._complete(self.isend(data, peer, tag))
            return
        fast_result = fast_path(self._handle, _core.SEND, data, None, stream, "sum", peer)
        if fast_result is not None:
            return
        source = view(data, "data", False, stream)
        self._issue(_core.SEND, source, None, source.bytes, root=peer)

    def recv(
        self, out: Array, peer: int, *, tag: int | None = None, stream: Stream | None = None
    ) -> Array:
        """Fills `out` with the next message from `peer`, which must have as many bytes.

        With a tag it is `irecv` and a wait, and only a send with a tag matches it.
        """
        if tag is not None:
            _check_tagged("recv", stream)
            return self._complete(self.irecv(out, peer, tag))
        if peer == ANY_SOURCE:
            raise ArgumentError(f"peer is {peer}, but only a receive with a tag takes any source")
        fast_result = fast_path(self._handle, _core.RECV, out, out, stream, "sum", peer)
        if fast_result is not None:
            return fast_result
        target = view(out, "out", True, stream)
        self._issue(_core.RECV, target, target, target.bytes, root=peer)
        return out
