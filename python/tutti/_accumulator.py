"""A sum over terms that takes them one at a time."""

from __future__ import annotations

import contextlib
import threading
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar, cast

from tutti import _core
from tutti._arrays import HOST, LIBRARIES, NUMBERS, Stream, stream_handle, view, view_new
from tutti._calls import Op, description, native_operator, share_of
from tutti._communicator import Communicator
from tutti._core import View
from tutti._elements import ELEMENTS
from tutti._errors import ArgumentError
from tutti._groups import Counted, group, submit, this_thread
from tutti._lifetime import keep_until, release_finished
from tutti._terms import Terms, check_alike, shares_of

Term = TypeVar("Term")  # an array, or a list of arrays


class _Entry:
    """The sum of one of a term's arrays."""

    def __init__(self, like: Any, suffix: str, op: Op) -> None:
        if LIBRARIES[type(like)] is NUMBERS:
            raise ArgumentError(f"like{suffix} is a number, but must be an array")
        memory = view(like, f"like{suffix}", False, None)
        element = ELEMENTS[memory.element]
        self.like, self.suffix = like, suffix
        self.element, self.shape, self.on_gpu = memory.element, memory.shape, memory.stream != HOST
        self.description = description(element.compared, self.shape)
        count = memory.bytes // element.native_size
        code = native_operator(op, element)
        self.native = _core.Accumulator(count, element.native, code, self.on_gpu)

    def _check_memory(self, memory: View, name: str) -> None:
        if (memory.stream != HOST) != self.on_gpu:
            raise ArgumentError(f"{name} and like{self.suffix} must both be on the GPU, or neither")

    def view_term(self, term: Any, stream: Stream | None) -> View:
        name = f"term{self.suffix}"
        if term is None:
            raise ArgumentError(f"{name} is None; for a gradient that is absent, pass zeros")
        memory = view(term, name, False, stream)
        check_alike(memory, name, self.element, self.shape, f"like{self.suffix}")
        self._check_memory(memory, name)
        return memory

    def place_result(self, out: Any, parts: int | None, stream: Stream | None) -> tuple[Any, View]:
        """`parts` is the number of ranks that share the result, or None if each gets it all."""
        name = f"out{self.suffix}"
        shape = self.shape if parts is None else share_of(self.shape, parts, f"like{self.suffix}")
        if out is None:
            out = LIBRARIES[type(self.like)].empty(self.like, shape)
            memory = view_new(out, None if stream is None else stream_handle(stream))
            if stream is not None and memory.stream == HOST:
                raise ArgumentError("the accumulator is in host memory, so it takes no stream")
        else:
            memory = view(out, name, True, stream)
        if parts is not None and shape[0] == 1 and memory.shape == shape[1:]:
            shape = shape[1:]
        check_alike(memory, name, self.element, shape, "the result")
        self._check_memory(memory, name)
        return out, memory


class Accumulator(Generic[Term]):
    """Gives the bits of `allreduce_terms`, and keeps a logarithmic number of partial sums.

    `like` shows a term: one array, or a list or tuple of them, such as a model's parameters. An
    accumulator serves any number of sums, on any communicators, and one thread at a time.

        for number in accumulator.begin(comm, 12):
            accumulator.add(gradients_of(batches[number]))
        gradients = accumulator.allreduce()
    """

    __module__ = "tutti"

    def __init__(self, like: Term, op: Op = "sum") -> None:
        if isinstance(like, Iterator):
            like = cast(Term, list(like))
        self._is_list = isinstance(like, list | tuple)
        if not self._is_list:
            self._entries = [_Entry(like, "", op)]
        else:
            arrays = cast("Sequence[Any]", like)
            self._entries = [_Entry(one, f"[{index}]", op) for index, one in enumerate(arrays)]
        if not self._entries:
            raise ArgumentError("like is an empty list")
        self._op = op  # keeps a scalar on the GPU
        self._comm: Communicator | None = None
        self._is_begun = False
        self._lock = threading.Lock()
        self._in_groups: list[None] = []  # an item for each collective that may still read the sums
        self._unordered: list[View] = []  # terms of a library that has no stream to order reuse

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._lock.acquire(blocking=False):
            raise ArgumentError("another thread is in a call on this accumulator")
        try:
            yield
        finally:
            self._lock.release()

    def _check_changeable(self, name: str) -> None:
        if this_thread.group:
            raise ArgumentError(f"{name} acts at once, so it cannot be in a group")
        if self._in_groups:
            release_finished()
        if self._in_groups:
            raise ArgumentError("a group still uses the accumulator's sum; wait for it first")

    def _begun(self) -> Communicator:
        if self._comm is None or not self._is_begun:
            raise ArgumentError("the accumulator needs a successful call of begin first")
        return self._comm

    def _listed(self, arrays: Any, name: str) -> Sequence[Any]:
        if not self._is_list:
            return [arrays]
        if not isinstance(arrays, list | tuple | Iterator):
            raise ArgumentError(f"{name} must be a list, as like was, not {type(arrays).__name__}")
        listed = list(arrays)
        if len(listed) != len(self._entries):
            raise ArgumentError(
                f"{name} has {len(listed)} arrays, but like had {len(self._entries)}"
            )
        return listed

    def begin(self, comm: Communicator, terms: Terms) -> range:
        """Starts a sum, and gives the numbers of the terms that this rank must add, in that order.

        `terms` is how many each rank has, or their total as for `divide_terms`. It waits for no
        other rank, and drops any earlier sum, also one that a fault has cut short.
        """
        with self._alone():
            # Even if this fails, so that the refused collective counts as a call.
            self._comm, self._is_begun = comm, False
            self._check_changeable("begin")
            shares = shares_of(terms, comm.size)
            table = array("Q", shares).tobytes()
            for entry in self._entries:
                entry.native.begin(comm._handle, table)
            self._is_begun = True
            return comm.own_terms(shares)

    def add(self, term: Term, *, stream: Stream | None = None) -> None:
        """Takes this rank's next term, which may then be overwritten: on a GPU, in stream order."""
        with self._alone():
            self._check_changeable("add")
            handle, arrays = self._begun()._handle, self._listed(term, "term")
            # All are checked first, so that a refused term leaves the sum as it was.
            views = [e.view_term(one, stream) for e, one in zip(self._entries, arrays, strict=True)]
            for entry, memory in zip(self._entries, views, strict=True):
                entry.native.add(handle, memory)
                if memory.needs_wait:
                    self._unordered.append(memory)
                elif memory.record_event and (is_done := memory.record_event()):
                    keep_until(is_done, memory)

    def _reduce(self, kind: int, out: Any, stream: Stream | None) -> Any:
        comm, entries, results = self._comm or self._begun(), self._entries, []
        parts = comm.size if kind == _core.ACCUMULATOR_REDUCE_SCATTER else None
        with (
            Counted(comm._handle, kind, len(entries)),
            self._alone(),
            group() if len(entries) > 1 else contextlib.nullcontext(),
        ):
            if self._begun() is not comm:
                raise ArgumentError("another thread has begun a new sum")
            outs = [None] * len(entries) if out is None else self._listed(out, "out")
            for entry, given in zip(entries, outs, strict=True):
                made, target = entry.place_result(given, parts, stream)
                results.append(made)
                target.needs_wait |= bool(self._unordered)
                if open_group := this_thread.group:
                    self._in_groups.append(None)
                    open_group._hold(self._in_groups.pop, not entry.on_gpu)
                call = (comm._handle, kind, entry.native, target, 0, 0, 0, 0, target.stream)
                submit((*call, b"", entry.description), target)
        terms, self._unordered = self._unordered, []
        if this_thread.group:
            this_thread.group._hold(terms.clear, True)
        elif out is None:
            results = [
                LIBRARIES[type(e.like)].returned(made)
                for e, made in zip(entries, results, strict=True)
            ]
        return results if self._is_list else results[0]

    def allreduce(self, *, out: Term | None = None, stream: Stream | None = None) -> Term:
        """The result, once this rank has added all its terms. A list is one collective an array."""
        return cast(Term, self._reduce(_core.ACCUMULATOR_ALLREDUCE, out, stream))

    def reduce_scatter(self, *, out: Term | None = None, stream: Stream | None = None) -> Term:
        """Likewise, but gives each rank an equal share of each array's first axis."""
        return cast(Term, self._reduce(_core.ACCUMULATOR_REDUCE_SCATTER, out, stream))
