"""The collectives whose parts differ in size. Their counts are in rows."""

from __future__ import annotations

import math
import operator
from array import array
from collections.abc import Sequence
from typing import cast

from tutti import _core
from tutti._arrays import Shape, Stream, result, view
from tutti._calls import Array, Op, rows_of
from tutti._collectives import Collectives
from tutti._core import View
from tutti._elements import ELEMENTS
from tutti._errors import ArgumentError
from tutti._groups import Counted, refuse_in_group, this_thread


def _native_counts(memory: View, rows: list[int]) -> bytes:
    each = math.prod(memory.shape[1:]) * memory.itemsize // ELEMENTS[memory.element].native_size
    return array("Q", [count * each for count in rows]).tobytes()


def _one_row(memory: View) -> Shape:
    """What the ranks compare where they do not all know the counts."""
    return (1, *memory.shape[1:])


class VariableCollectives(Collectives):
    def _counts(self, name: str, counts: Sequence[int], total: int | None = None) -> list[int]:
        rows = [operator.index(count) for count in counts]
        if len(rows) != self.size or min(rows) < 0:
            raise ArgumentError(
                f"{name} is {rows}, but must have a number of rows for each of {self.size} ranks"
            )
        if total is not None and sum(rows) != total:
            raise ArgumentError(f"{name} adds up to {sum(rows)}, but data has {total} rows")
        return rows

    def _gathered_counts(self, counts: Sequence[int], own: View) -> list[int]:
        rows = self._counts("counts", counts)
        if rows[self.rank] != rows_of(own):
            raise ArgumentError(
                f"counts[{self.rank}] is {rows[self.rank]}, but data has {rows_of(own)} rows"
            )
        return rows

    def _issue_parts(
        self, kind: int, source: View, target: View, rows: list[int], shape: Shape, op: Op = "sum"
    ) -> None:
        self._issue(kind, source, target, 0, op, counts=_native_counts(source, rows), shape=shape)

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
                mine = array("Q", [rows_of(source)])
                counts = self.allgather(mine, out=array("Q", [0]) * self.size)
        with Counted(self._handle, _core.ALLGATHERV):  # anew, after an exchange of counts
            rows = self._gathered_counts(counts, source)
            made, target = result(data, source, out, (sum(rows), *source.shape[1:]))
            self._issue_parts(_core.ALLGATHERV, source, target, rows, target.shape)
            return cast(Array, made)

    def gatherv(
        self,
        data: Array,
        counts: Sequence[int] | None = None,
        root: int = 0,
        *,
        out: Array | None = None,
        stream: Stream | None = None,
    ) -> Array | None:
        """As `allgatherv`, but the other ranks than `root` get None, and their `out` is unused.

        The counts are sent to the root first, except in a group, where it needs `counts`.
        """
        # A rank cannot tell whether the root was given counts, so that must not decide it.
        exchanges = not this_thread.group
        with Counted(self._handle, _core.GATHERV):
            source = view(data, "data", False, stream)
            mine = array("Q", [rows_of(source)])
            rows = None if counts is None else self._gathered_counts(counts, source)
            found = self.gather(mine, root, out=mine * self.size) if exchanges else None
        with Counted(self._handle, _core.GATHERV):  # anew, after an exchange of counts
            made, target, table = None, None, b""
            if self.rank == root:
                if found and rows and rows != found.tolist():
                    raise ArgumentError(f"counts is {rows}, but the ranks have {found.tolist()}")
                if not (rows := found.tolist() if found else rows):
                    raise ArgumentError("counts is None, but in a group the root needs them")
                made, target = result(data, source, out, (sum(rows), *source.shape[1:]))
                table = _native_counts(source, rows)
            shape = _one_row(source)
            self._issue(_core.GATHERV, source, target, source.bytes, "sum", root, table, shape)
            return made

    def scatterv(
        self,
        data: Array | None,
        counts: Sequence[int] | None = None,
        root: int = 0,
        *,
        out: Array | None = None,
        stream: Stream | None = None,
    ) -> Array:
        """Gives rank r the next `counts[r]` rows of the root's data.

        The other ranks pass `out`, or else data that shows a row's shape and the dtype. The root
        sends them their counts first, except in a group, where they need `out` or `counts`.
        """
        is_root = self.rank == root
        only_out = not is_root and out is not None
        with Counted(self._handle, _core.SCATTERV):
            source = (
                view(out, "out", True, stream) if only_out else view(data, "data", False, stream)
            )
            length = rows_of(source)
            if counts is None and is_root:
                raise ArgumentError("counts is None, but the root needs them")
            rows = (
                []
                if counts is None
                else self._counts("counts", counts, length if is_root else None)
            )
            # What each of the arguments and the root say of this rank's rows.
            expected = {rows[self.rank]} if rows else set()
            if only_out:
                expected.add(length)
            if not this_thread.group:  # as in gatherv
                expected.add(self.scatter(array("Q", rows), root, out=array("Q", [0]))[0])
        with Counted(self._handle, _core.SCATTERV):  # anew, after an exchange of counts
            if not expected:
                raise ArgumentError("counts and out are None, but a group needs one of them")
            if len(expected) > 1:
                raise ArgumentError(
                    f"the ranks' counts and this rank's out disagree: {sorted(expected)} rows"
                )
            shape = (expected.pop(), *source.shape[1:])
            made, target = (out, source) if only_out else result(data, source, out, shape)
            table, shape = _native_counts(source, rows), _one_row(source)
            self._issue(_core.SCATTERV, source, target, target.bytes, "sum", root, table, shape)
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
            rows = self._counts("counts", counts, rows_of(source))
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
            sent = self._counts("send_counts", send_counts, rows_of(source))
            if recv_counts is None:
                refuse_in_group("alltoallv without recv_counts")
                recv_counts = array("Q", sent)
                self.alltoall(recv_counts, out=recv_counts)
        with Counted(self._handle, _core.ALLTOALLV):  # anew, after an exchange of counts
            received = self._counts("recv_counts", recv_counts)
            made, target = result(data, source, out, (sum(received), *source.shape[1:]))
            self._issue_parts(_core.ALLTOALLV, source, target, sent + received, _one_row(source))
            return cast(Array, made)
