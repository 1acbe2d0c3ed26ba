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
from tutti._groups import Counted, refuse_in_group


def _native_counts(memory: View, rows: list[int]) -> bytes:
    each = math.prod(memory.shape[1:]) * memory.itemsize // ELEMENTS[memory.element].native_size
    return array("Q", [count * each for count in rows]).tobytes()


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
            rows = self._counts("counts", counts)
            if rows[self.rank] != rows_of(source):
                raise ArgumentError(
                    f"counts[{self.rank}] is {rows[self.rank]}, but data has {rows_of(source)} rows"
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
            one_row = (1, *source.shape[1:])
            self._issue_parts(_core.ALLTOALLV, source, target, sent + received, one_row)
            return cast(Array, made)
