"""A communicator's operations: the collectives of the other modules, and send and receive."""

from __future__ import annotations

from tutti import _core
from tutti._arrays import Stream, view
from tutti._calls import Array
from tutti._core import fast_path
from tutti._objects import ObjectCollectives
from tutti._variable import VariableCollectives


class Operations(VariableCollectives, ObjectCollectives):
    """Each operation returns its result: `out` if that is given, else a new array like `data`.

    GPU arrays are ordered on `stream`, by default their library's current one.
    """

    def send(self, data: object, peer: int, *, stream: Stream | None = None) -> None:
        """It may wait for its receive, so group the calls that depend on each other."""
        fast_result = fast_path(self._handle, _core.SEND, data, None, stream, "sum", peer)
        if fast_result is not None:
            return
        source = view(data, "data", False, stream)
        self._issue(_core.SEND, source, None, source.bytes, root=peer)

    def recv(self, out: Array, peer: int, *, stream: Stream | None = None) -> Array:
        """Fills `out` with the next message from `peer`, which must have as many bytes."""
        fast_result = fast_path(self._handle, _core.RECV, out, out, stream, "sum", peer)
        if fast_result is not None:
            return fast_result
        target = view(out, "out", True, stream)
        self._issue(_core.RECV, target, target, target.bytes, root=peer)
        return out
