"""The collectives whose parts have one size, and the all-reduce of a list."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from typing import Any, TypeVar, cast, overload

from tutti import _core
from tutti._arrays import (
    HOST,
    LIBRARIES,
    NUMBERS,
    Stream,
    result,
    stream_handle,
    view,
    view_beside,
)
from tutti._calls import Array, Op, description, native_operator, share_of
from tutti._core import View, fast_path
from tutti._elements import ELEMENTS
from tutti._errors import ArgumentError
from tutti._groups import Counted, submit, this_thread
from tutti._memory import PremulSum
from tutti._numbers import NumberCalls

Number = TypeVar("Number", bool, int, float, complex)

_TENSOR = struct.Struct("PPNi0P")  # a tutti_tensor
_MATCHES_ANY = description(b"", ())


class Collectives(NumberCalls):
    def _issue_alike(
        self, kind: int, data: Any, op: Op, root: int, out: Any, stream: Stream | None
    ) -> Any:
        """A call whose result has the shape of its data. None on a rank that gets no result."""
        with Counted(self._handle, kind):
            library = LIBRARIES[type(data)]
            if library is NUMBERS:
                return self._on_number(kind, data, op, root, out, stream)
            target: View | None
            if not self._gets_result(kind, root):
                made, source, target = None, view(data, "data", False, stream), None
            elif out is data and kind == _core.BROADCAST and self.rank == root:
                made = data
                source = target = view(data, "data", False, stream)
            else:
                made, source, target = self._alike(data, out, stream)
            self._issue(kind, source, target, source.bytes, op, root)
            is_ready = made is not None and not this_thread.group
            return library.returned(made) if is_ready and out is None else made

    def _issue_stacked(
        self, kind: int, data: Any, root: int, out: Any, stream: Stream | None
    ) -> Any:
        """A call whose result has all ranks' data. None on a rank that gets no result."""
        with Counted(self._handle, kind):
            if LIBRARIES[type(data)] is NUMBERS:
                return self._on_number(kind, data, "sum", root, out, stream)
            source = view(data, "data", False, stream)
            made, target, shape = None, None, source.shape
            if self._gets_result(kind, root):
                joined = (self.size * shape[0], *shape[1:]) if shape else None
                made, target = result(data, source, out, (self.size, *shape), joined)
            self._issue(kind, source, target, source.bytes, root=root)
            return made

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

    def _divided(self, data: Array, source: View, out: Array | None) -> tuple[Array, View]:
        shape = share_of(source.shape, self.size)
        return result(data, source, out, shape, shape[1:] if shape[0] == 1 else None)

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
            codes.add(native_operator(op, element))
            count = memory.bytes // element.native_size
            table += _TENSOR.pack(memory.address, memory.address, count, element.native)
            descriptions += description(element.compared, memory.shape)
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
        return cast(Array, self._issue_alike(_core.ALLREDUCE, data, op, 0, out, stream))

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
        return cast("Array | None", self._issue_alike(_core.REDUCE, data, op, root, out, stream))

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

    def scan(
        self, data: Array, op: Op = "sum", *, out: Array | None = None, stream: Stream | None = None
    ) -> Array:
        """Gives rank r what `allreduce` would give on ranks 0 to r alone."""
        fast_result = fast_path(self._handle, _core.SCAN, data, out, stream, op, 0)
        if fast_result is not None:
            return fast_result
        return cast(Array, self._issue_alike(_core.SCAN, data, op, 0, out, stream))

    def exscan(
        self, data: Array, op: Op = "sum", *, out: Array | None = None, stream: Stream | None = None
    ) -> Array | None:
        """As `scan`, on ranks 0 to r - 1. Rank 0 gets None, and its `out` is unused."""
        fast_result = fast_path(self._handle, _core.EXSCAN, data, out, stream, op, 0)
        if fast_result is not None:
            return fast_result if self.rank > 0 else None
        return cast("Array | None", self._issue_alike(_core.EXSCAN, data, op, 0, out, stream))

    @overload
    def allgather(self, data: Number) -> list[Number]: ...
    @overload
    def allgather(
        self, data: Array, *, out: Array | None = None, stream: Stream | None = None
    ) -> Array: ...
    def allgather(self, data: Any, *, out: Any = None, stream: Stream | None = None) -> Any:
        """Stacks all ranks' data along a new first axis. `out` may join them instead.

        Python numbers give a list.
        """
        fast_result = fast_path(self._handle, _core.ALLGATHER, data, out, stream, "sum", 0)
        if fast_result is not None:
            return fast_result
        return self._issue_stacked(_core.ALLGATHER, data, 0, out, stream)

    def alltoall(
        self, data: Array, *, out: Array | None = None, stream: Stream | None = None
    ) -> Array:
        """Sends share r of the first axis to rank r. Share r of the result comes from rank r."""
        fast_result = fast_path(self._handle, _core.ALLTOALL, data, out, stream, "sum", 0)
        if fast_result is not None:
            return fast_result
        with Counted(self._handle, _core.ALLTOALL):
            made, source, target = self._alike(data, out, stream)
            share_of(source.shape, self.size)
            self._issue(_core.ALLTOALL, source, target, source.bytes // self.size)
            return made

    def broadcast(
        self, data: Array, root: int = 0, *, out: Array | None = None, stream: Stream | None = None
    ) -> Array:
        """Gives all ranks the root's data. On the others, `data` only shows shape and dtype."""
        fast_result = fast_path(self._handle, _core.BROADCAST, data, out, stream, "sum", root)
        if fast_result is not None:
            return fast_result
        return cast(Array, self._issue_alike(_core.BROADCAST, data, "sum", root, out, stream))

    @overload
    def gather(self, data: Number, root: int = 0) -> list[Number] | None: ...
    @overload
    def gather(
        self, data: Array, root: int = 0, *, out: Array | None = None, stream: Stream | None = None
    ) -> Array | None: ...
    def gather(
        self, data: Any, root: int = 0, *, out: Any = None, stream: Stream | None = None
    ) -> Any:
        """As `allgather`, but the other ranks than `root` get None, and their `out` is unused."""
        fast_result = fast_path(self._handle, _core.GATHER, data, out, stream, "sum", root)
        if fast_result is not None:
            return fast_result if self.rank == root else None
        return self._issue_stacked(_core.GATHER, data, root, out, stream)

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

    def allreduce_list(
        self, arrays: Sequence[Any], op: Op = "sum", *, stream: Stream | None = None
    ) -> None:
        """All-reduces each array in place, as one group, and once even if it is listed twice.

        A None must be one on every rank.
        """
        with Counted(self._handle, _core.ALLREDUCE):
            self._issue_list(arrays, op, stream)
