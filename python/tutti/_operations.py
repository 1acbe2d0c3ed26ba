"""A communicator's operations: from arrays and shapes to checked native calls."""

from __future__ import annotations

import itertools
import math
import operator
import struct
from array import array
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar, cast

from tutti import _core
from tutti._arrays import HOST, Shape, Stream, result, stream_handle, view, view_beside
from tutti._core import View, fast_path
from tutti._elements import ELEMENTS, Element, OpName, named_operator
from tutti._errors import ArgumentError
from tutti._groups import Counted, refuse_in_group, submit
from tutti._memory import PremulSum

Array = TypeVar("Array")
Op: TypeAlias = OpName | PremulSum

_TENSOR = struct.Struct("PPNi0P")  # a tutti_tensor
_MATCHES_ANY = struct.pack("16sN", b"", 0)  # a description


def _operator(op: Op, element: Element) -> int | PremulSum:
    if not isinstance(op, PremulSum):
        return named_operator(op, element)
    if element.name == "bool":
        raise ArgumentError("op is a PremulSum, whose result does not fit bool")
    return op


def _description(memory: View, shape: Shape) -> bytes:
    """A `description` of core.h."""
    return struct.pack(
        f"16s{1 + len(shape)}N", ELEMENTS[memory.element].compared, len(shape), *shape
    )


def _rows(memory: View) -> int:
    if not memory.shape:
        raise ArgumentError("data is a scalar, but needs a first axis to be divided along")
    return memory.shape[0]


def _row_count(memory: View) -> int:
    """How many native elements a row has, which an array without rows does not show."""
    element = ELEMENTS[memory.element]
    return math.prod(memory.shape[1:]) * (2 if element.name.startswith("complex") else 1)


class Operations:
    """Each operation returns its result: `out` if that is given, else a new array like `data`.

    GPU arrays are ordered on `stream`, by default their library's current one.
    """

    _handle: _core.Handle
    rank: int
    size: int

    def _issue(
        self,
        kind: int,
        source: View,
        target: View | None,
        size: int,
        op: Op = "sum",
        root: int = 0,
        counts: bytes = b"",
        shape: Shape | None = None,
    ) -> None:
        """`size` is the native count in bytes. All ranks share `shape`, by default the source's."""
        _, native, native_size, ops, _ = element = ELEMENTS[source.element]
        code = ops.get(op) if type(op) is str else None
        call = (
            self._handle,
            kind,
            source,
            target,
            size // native_size,
            native,
            _operator(op, element) if code is None else code,
            root,
            source.stream,
            counts,
            _description(source, source.shape if shape is None else shape),
        )
        submit(call, source)

    def _alike(
        self, data: Array, out: Array | None, stream: Stream | None
    ) -> tuple[Array, View, View]:
        """For calls whose result has the shape of their data."""
        if out is data:
            memory = view(data, "out", True, stream)
            return data, memory, memory
        source = view(data, "data", False, stream)
        made, target = result(data, source, out, source.shape)
        return made, source, target

    def _stacked(self, data: Array, source: View, out: Array | None) -> tuple[Array, View]:
        shape = source.shape
        joined = (self.size * shape[0], *shape[1:]) if shape else None
        return result(data, source, out, (self.size, *shape), joined)

    def _share(self, source: View) -> Shape:
        rows = _rows(source)
        if rows % self.size:
            raise ArgumentError(
                f"data has shape {source.shape}, whose first axis does not divide by the "
                f"{self.size} ranks"
            )
        return (rows // self.size, *source.shape[1:])

    def _divided(self, data: Array, source: View, out: Array | None) -> tuple[Array, View]:
        shape = self._share(source)
        return result(data, source, out, shape, shape[1:] if shape[0] == 1 else None)

    def _counts(self, name: str, counts: Sequence[int], total: int | None = None) -> list[int]:
        rows = [operator.index(count) for count in counts]
        if len(rows) != self.size or min(rows) < 0:
            raise ArgumentError(
                f"{name} is {rows}, but must have a number of rows for each of {self.size} ranks"
            )
        if total is not None and sum(rows) != total:
            raise ArgumentError(f"{name} adds up to {sum(rows)}, but data has {total} rows")
        return rows

    def _issue_parts(
        self, kind: int, source: View, target: View, rows: list[int], shape: Shape, op: Op = "sum"
    ) -> None:
        each = _row_count(source)
        counts = array("Q", [count * each for count in rows]).tobytes()
        self._issue(kind, source, target, 0, op, counts=counts, shape=shape)

    def _issue_list(self, arrays: Sequence[Any], op: Op, stream: Stream | None) -> None:
        present: list[View] = []
        table, descriptions = bytearray(), bytearray()
        codes: set[int | PremulSum] = set()
        for index, data in enumerate(arrays):
            if data is None:
                table += _TENSOR.pack(0, 0, 0, 0)
                descriptions += _MATCHES_ANY
                continue
            name = f"arrays[{index}]"
            memory = (
                view_beside(present[0], data, name, True)
                if present
                else view(data, name, True, stream)
            )
            present.append(memory)
            element = ELEMENTS[memory.element]
            codes.add(_operator(op, element))
            count = memory.bytes // element.native_size
            table += _TENSOR.pack(memory.address, memory.address, count, element.native)
            descriptions += _description(memory, memory.shape)
        if len(codes) > 1:
            raise ArgumentError(f"op {op!r} cannot serve bool arrays and numbers in one list")
        first, count = present[0] if present else None, len(table) // _TENSOR.size
        code, where = (codes.pop(), first.stream) if first else (0, HOST)
        call = (self._handle, _core.ALLREDUCE_LIST, present, None, count, 0, code, 0, where)
        submit((*call, bytes(table), bytes(descriptions)), first)

    def allreduce(
        self, data: Array, op: Op = "sum", *, out: Array | None = None, stream: Stream | None = None
    ) -> Array:
        """Combines all ranks' data, element by element. `out=data` works in place."""
        fast_result = fast_path(self._handle, _core.ALLREDUCE, data, out, stream, op, 0)
        if fast_result is not None:
            return fast_result
        with Counted(self._handle, _core.ALLREDUCE):
            made, source, target = self._alike(data, out, stream)
            self._issue(_core.ALLREDUCE, source, target, source.bytes, op)
            return made

    def reduce(
        self,
        data: Array,
        op: Op = "sum",
        root: int = 0,
        *,
        out: Array | None = None,
        stream: Stream | None = None,
    ) -> Array | None:
        """As `allreduce`, but the other ranks than `root` get None, and their `out` is unused."""
        fast_result = fast_path(self._handle, _core.REDUCE, data, out, stream, op, root)
        if fast_result is not None:
            return fast_result if self.rank == root else None
        with Counted(self._handle, _core.REDUCE):
            if self.rank == root:
                made, source, target = self._alike(data, out, stream)
                self._issue(_core.REDUCE, source, target, source.bytes, op, root)
                return made
            source = view(data, "data", False, stream)
            self._issue(_core.REDUCE, source, None, source.bytes, op, root)
            return None

    def reduce_scatter(
        self, data: Array, op: Op = "sum", *, out: Array | None = None, stream: Stream | None = None
    ) -> Array:
        """Combines all ranks' data, and gives each rank an equal share of the first axis."""
        fast_result = fast_path(self._handle, _core.REDUCE_SCATTER, data, out, stream, op, 0)
        if fast_result is not None:
            return fast_result
        with Counted(self._handle, _core.REDUCE_SCATTER):
            source = view(data, "data", False, stream)
            made, target = self._divided(data, source, out)
            self._issue(_core.REDUCE_SCATTER, source, target, target.bytes, op)
            return made

    def allgather(
        self, data: Array, *, out: Array | None = None, stream: Stream | None = None
    ) -> Array:
        """Stacks all ranks' data along a new first axis. `out` may join them instead."""
        fast_result = fast_path(self._handle, _core.ALLGATHER, data, out, stream, "sum", 0)
        if fast_result is not None:
            return fast_result
        with Counted(self._handle, _core.ALLGATHER):
            source = view(data, "data", False, stream)
            made, target = self._stacked(data, source, out)
            self._issue(_core.ALLGATHER, source, target, source.bytes)
            return made

    def alltoall(
        self, data: Array, *, out: Array | None = None, stream: Stream | None = None
    ) -> Array:
        """Sends share r of the first axis to rank r. Share r of the result comes from rank r."""
        fast_result = fast_path(self._handle, _core.ALLTOALL, data, out, stream, "sum", 0)
        if fast_result is not None:
            return fast_result
        with Counted(self._handle, _core.ALLTOALL):
            made, source, target = self._alike(data, out, stream)
            self._share(source)
            self._issue(_core.ALLTOALL, source, target, source.bytes // self.size)
            return made

    def broadcast(
        self, data: Array, root: int = 0, *, out: Array | None = None, stream: Stream | None = None
    ) -> Array:
        """Gives all ranks the root's data. On the others, `data` only shows shape and dtype."""
        fast_result = fast_path(self._handle, _core.BROADCAST, data, out, stream, "sum", root)
        if fast_result is not None:
            return fast_result
        with Counted(self._handle, _core.BROADCAST):
            if out is data and self.rank == root:
                made = data
                source = target = view(data, "data", False, stream)
            else:
                made, source, target = self._alike(data, out, stream)
            self._issue(_core.BROADCAST, source, target, source.bytes, root=root)
            return made

    def gather(
        self, data: Array, root: int = 0, *, out: Array | None = None, stream: Stream | None = None
    ) -> Array | None:
        """As `allgather`, but the other ranks than `root` get None, and their `out` is unused."""
        fast_result = fast_path(self._handle, _core.GATHER, data, out, stream, "sum", root)
        if fast_result is not None:
            return fast_result if self.rank == root else None
        with Counted(self._handle, _core.GATHER):
            source = view(data, "data", False, stream)
            made, target = self._stacked(data, source, out) if self.rank == root else (None, None)
            self._issue(_core.GATHER, source, target, source.bytes, root=root)
            return made

    def scatter(
        self,
        data: Array | None,
        root: int = 0,
        *,
        out: Array | None = None,
        stream: Stream | None = None,
    ) -> Array:
        """Gives each rank an equal share of the first axis of the root's data.

        The other ranks pass `out`, or else data that shows the shape and the dtype.
        """
        fast_result = fast_path(self._handle, _core.SCATTER, data, out, stream, "sum", root)
        if fast_result is not None:
            return fast_result
        with Counted(self._handle, _core.SCATTER):
            if self.rank != root and out is not None:
                made = out
                source = target = view(out, "out", True, stream)
            else:
                source = view(data, "data", False, stream)
                made, target = self._divided(cast(Array, data), source, out)
            # Only the share is common to all ranks, and `out` may lack its first axis of length 1.
            shape = tuple(itertools.dropwhile(lambda length: length == 1, target.shape))
            self._issue(_core.SCATTER, source, target, target.bytes, root=root, shape=shape)
            return made

    def barrier(self, *, stream: Stream | None = None) -> None:
        """Waits for all ranks. With a stream, that stream does so instead."""
        with Counted(self._handle, _core.BARRIER):
            where = HOST if stream is None else stream_handle(stream)
            submit((self._handle, _core.BARRIER, None, None, 0, 0, 0, 0, where, b"", b""))

    def allgatherv(
        self,
        data: Array,
        counts: Sequence[int] | None = None,
        *,
        out: Array | None = None,
        stream: Stream | None = None,
    ) -> Array:
        """Joins all ranks' data along the first axis, of which rank r has `counts[r]` rows.

        Without `counts` the ranks exchange them first, which cannot be done in a group.
        """
        with Counted(self._handle, _core.ALLGATHERV):
            source = view(data, "data", False, stream)
            if counts is None:
                refuse_in_group("allgatherv without counts")
                mine = array("Q", [_rows(source)])
                counts = self.allgather(mine, out=array("Q", [0]) * self.size)
        with Counted(self._handle, _core.ALLGATHERV):  # anew, after an exchange of counts
            rows = self._counts("counts", counts)
            if rows[self.rank] != _rows(source):
                raise ArgumentError(
                    f"counts[{self.rank}] is {rows[self.rank]}, but data has {_rows(source)} rows"
                )
            made, target = result(data, source, out, (sum(rows), *source.shape[1:]))
            self._issue_parts(_core.ALLGATHERV, source, target, rows, target.shape)
            return cast(Array, made)

    def reduce_scatterv(
        self,
        data: Array,
        counts: Sequence[int],
        op: Op = "sum",
        *,
        out: Array | None = None,
        stream: Stream | None = None,
    ) -> Array:
        """Combines all ranks' data, and gives rank r the next `counts[r]` rows."""
        with Counted(self._handle, _core.REDUCE_SCATTERV):
            source = view(data, "data", False, stream)
            rows = self._counts("counts", counts, _rows(source))
            made, target = result(data, source, out, (rows[self.rank], *source.shape[1:]))
            self._issue_parts(_core.REDUCE_SCATTERV, source, target, rows, source.shape, op)
            return cast(Array, made)

    def alltoallv(
        self,
        data: Array,
        send_counts: Sequence[int],
        recv_counts: Sequence[int] | None = None,
        *,
        out: Array | None = None,
        stream: Stream | None = None,
    ) -> Array:
        """Sends rank r the next `send_counts[r]` rows, and joins what comes in rank order.

        Without `recv_counts` the ranks exchange them first, which cannot be done in a group.
        """
        with Counted(self._handle, _core.ALLTOALLV):
            source = view(data, "data", False, stream)
            sent = self._counts("send_counts", send_counts, _rows(source))
            if recv_counts is None:
                refuse_in_group("alltoallv without recv_counts")
                recv_counts = array("Q", sent)
                self.alltoall(recv_counts, out=recv_counts)
        with Counted(self._handle, _core.ALLTOALLV):  # anew, after an exchange of counts
            received = self._counts("recv_counts", recv_counts)
            made, target = result(data, source, out, (sum(received), *source.shape[1:]))
            one_row = (1, *source.shape[1:])
            self._issue_parts(_core.ALLTOALLV, source, target, sent + received, one_row)
            return cast(Array, made)

    def allreduce_list(
        self, arrays: Sequence[Any], op: Op = "sum", *, stream: Stream | None = None
    ) -> None:
        """All-reduces each array in place, as one group, and once even if it is listed twice.

        A None must be one on every rank.
        """
        with Counted(self._handle, _core.ALLREDUCE):
            self._issue_list(arrays, op, stream)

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
