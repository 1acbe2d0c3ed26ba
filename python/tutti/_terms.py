"""Sums over terms, whose bits do not depend on how the ranks share the terms."""

from __future__ import annotations

import ctypes
import operator
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, cast

from tutti import _core
from tutti._arrays import LIBRARIES, NUMBERS, Shape, Stream, readable, result, view, view_beside
from tutti._calls import Array, Op, description, native_operator
from tutti._collectives import Collectives
from tutti._core import View
from tutti._elements import ELEMENTS
from tutti._errors import ArgumentError, UnsupportedError
from tutti._groups import Counted, refuse_in_group, submit, this_thread

Terms: TypeAlias = int | Sequence[int]  # how many there are in all, or how many each rank has


def divide_terms(total: int, size: int) -> list[int]:
    """How many of `total` terms each of `size` ranks gets. The lower ranks get any extra ones."""
    if operator.index(total) < 1 or operator.index(size) < 1:
        raise ArgumentError(f"cannot divide {total} terms among {size} ranks")
    each, extra = divmod(total, size)
    return [each + (rank < extra) for rank in range(size)]


def shares_of(terms: Terms, size: int) -> list[int]:
    if isinstance(terms, Iterable):
        shares = [operator.index(share) for share in terms]
    else:
        shares = divide_terms(terms, size)
    if len(shares) != size or min(shares) < 0:
        raise ArgumentError(f"terms is {shares}, but must have a number for each of {size} ranks")
    if sum(shares) > _core.MAX_TERMS:
        raise UnsupportedError(f"a sum has at most {_core.MAX_TERMS} terms, not {sum(shares)}")
    return shares


def check_alike(memory: View, name: str, element: int, shape: Shape, other: str) -> None:
    if memory.element != element:
        mine, wanted = ELEMENTS[memory.element].name, ELEMENTS[element].name
        raise ArgumentError(f"{name} has dtype {mine}, but {other} has {wanted}")
    if memory.shape != shape:
        raise ArgumentError(f"{name} has shape {memory.shape}, but {other} has {shape}")


def _views(data: list[Any], stream: Stream | None) -> list[View]:
    first = view(data[0], "data[0]", False, stream)
    views = [first]
    for index, term in enumerate(data[1:], 1):
        views.append(view_beside(first, readable(term, stream), f"data[{index}]", False))
        check_alike(views[-1], f"data[{index}]", first.element, first.shape, "data[0]")
    return views


class TermCollectives(Collectives):
    def own_terms(self, terms: Terms) -> range:
        """The numbers of this rank's terms, such as of the micro-batches that it must compute."""
        shares = shares_of(terms, self.size)
        first = sum(shares[: self.rank])
        return range(first, first + shares[self.rank])

    def _shares_for(self, own: int, terms: Terms | None) -> list[int]:
        if terms is None:
            refuse_in_group("a sum without `terms`")
        shares = shares_of(self.allgather(own) if terms is None else terms, self.size)
        if shares[self.rank] != own:
            raise ArgumentError(
                f"data has {own} terms, but rank {self.rank} must give {shares[self.rank]}"
            )
        return shares

    def _place_result(
        self, kind: int, model: Any, source: View, out: Any, stream: Stream | None
    ) -> tuple[Any, View]:
        if LIBRARIES[type(model)] is NUMBERS:
            if type(model) is not float or kind != _core.ALLREDUCE_TERMS:
                raise ArgumentError("of Python's numbers, only an all-reduce takes terms: floats")
            if out is not None or stream is not None:
                raise ArgumentError(
                    "data has Python floats, so the call takes neither out nor stream"
                )
            refuse_in_group("a collective on a Python number")
            number = ctypes.c_double()
            return number, _core.view(number, "out", True)
        if kind == _core.ALLREDUCE_TERMS:
            return result(model, source, out, source.shape)
        return self._divided(model, source, out)

    def _reduce_terms(
        self,
        kind: int,
        data: Iterable[Any],
        terms: Terms | None,
        op: Op,
        like: Any,
        out: Any,
        stream: Stream | None,
    ) -> Any:
        with Counted(self._handle, kind, 1 + (terms is None)):
            own = list(data)
            shares = self._shares_for(len(own), terms)
            views = _views(own, stream) if own else []
            model = own[0] if own else like
            if model is not None:
                source = views[0] if own else view(like, "like", False, stream)
                made, target = self._place_result(kind, model, source, out, stream)
                shape = source.shape
            elif out is not None:
                made = out
                source = target = view(out, "out", True, stream)
                # A share may lack its first axis, so it does not tell a term's shape.
                shape = target.shape if kind == _core.ALLREDUCE_TERMS else ()
            else:
                raise ArgumentError("data has no terms, so like or out must show their form")
            element = ELEMENTS[source.element]
            table = array("Q", shares + [memory.address for memory in views]).tobytes()
            count, code = target.bytes // element.native_size, native_operator(op, element)
            call = (self._handle, kind, views, target, count, element.native, code, 0)
            submit((*call, source.stream, table, description(element.compared, shape)), source)
            if out is not None or this_thread.group:
                return made
            library = LIBRARIES[type(model)]
            return made.value if library is NUMBERS else library.returned(made)

    def allreduce_terms(
        self,
        data: Iterable[Array],
        terms: Terms | None = None,
        op: Op = "sum",
        *,
        like: Array | None = None,
        out: Array | None = None,
        stream: Stream | None = None,
    ) -> Array:
        """Gives what `allreduce` would on as many ranks as there are terms, numbered in rank order.

        `data` has this rank's terms. `terms` is how many each rank has, or their total as for
        `divide_terms`; without it the ranks exchange the numbers. A rank that has none passes
        `out`, or an array `like` a term. `out` may be one of the terms.
        """
        made = self._reduce_terms(_core.ALLREDUCE_TERMS, data, terms, op, like, out, stream)
        return cast(Array, made)

    def reduce_scatter_terms(
        self,
        data: Iterable[Array],
        terms: Terms | None = None,
        op: Op = "sum",
        *,
        like: Array | None = None,
        out: Array | None = None,
        stream: Stream | None = None,
    ) -> Array:
        """As `allreduce_terms`, but gives each rank an equal share of the first axis."""
        made = self._reduce_terms(_core.REDUCE_SCATTER_TERMS, data, terms, op, like, out, stream)
        return cast(Array, made)
