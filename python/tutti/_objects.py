"""Collectives on Python objects. Each exchanges the pickles' sizes, and then their bytes."""

import itertools
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from tutti import _core
from tutti._calls import Calls
from tutti._errors import ArgumentError
from tutti._groups import Counted, refuse_in_group
from tutti._pickling import Pickled, unpickled

Object = TypeVar("Object")

_SIZES = b"the size of a pickle"  # so that an array's call does not match an object's


def _unpickled_parts(joined: bytearray, sizes: Sequence[int]) -> list[Any]:
    """Of which part r comes from rank r."""
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    whole = memoryview(joined)
    return [unpickled(whole[start:end], rank) for rank, (start, end) in enumerate(bounds)]


def _check(pickles: list[Pickled]) -> None:
    for pickled in pickles:
        pickled.check()


class ObjectCollectives(Calls):
    """Every object in a result is a copy, also this rank's own."""

    def _exchange_sizes(
        self, kind: int, sent: list[Pickled], expected: int, root: int = 0
    ) -> list[int]:
        """Sends the pickles' sizes, and gives those of the `expected` that this rank will get."""
        mine = array("Q", [len(pickled.payload) for pickled in sent])
        theirs = array("Q", [0]) * expected
        source = _core.view(mine or theirs, "data", False)
        target = _core.view(theirs, "out", True)
        self._issue(kind, source, target, theirs.itemsize, root=root, type_name=_SIZES)
        return theirs.tolist()

    def _exchange_bytes(
        self,
        kind: int,
        sent: list[Pickled],
        sizes: list[int],
        count: int = 0,
        counts: Iterable[int] = (),
        root: int = 0,
    ) -> bytearray:
        """Sends the pickles, and gives those of `sizes`, joined. The counts are as in C."""
        with Counted(self._handle, kind):
            received = bytearray(sum(sizes))
            joined = b"".join(pickled.payload for pickled in sent)
            source = _core.view(joined or received, "data", False)
            target = _core.view(received, "out", True)
            self._issue(kind, source, target, count, root=root, counts=array("Q", counts).tobytes())
        _check(sent)
        return received

    def _pickle_for_each_rank(self, objects: Iterable[object] | None) -> list[Pickled]:
        listed = [] if objects is None else list(objects)
        if len(listed) != self.size:
            raise ArgumentError(
                f"objects has {len(listed)} items, but must have one for each of {self.size} ranks"
            )
        return [Pickled(value, self.rank) for value in listed]

    def broadcast_object(self, value: object = None, root: int = 0) -> Any:
        """Gives all ranks the root's object. On the others, `value` is unused."""
        with Counted(self._handle, _core.BROADCAST):
            refuse_in_group("broadcast_object")
            sent = [Pickled(value, root)] if self.rank == root else []
            sizes = self._exchange_sizes(_core.BROADCAST, sent, 1, root)
        received = self._exchange_bytes(_core.BROADCAST, sent, sizes, sizes[0], root=root)
        return unpickled(memoryview(received), root)

    def allgather_object(self, value: Object) -> list[Object]:
        """Gives all ranks' objects, in rank order."""
        with Counted(self._handle, _core.ALLGATHER):
            refuse_in_group("allgather_object")
            sent = [Pickled(value, self.rank)]
            sizes = self._exchange_sizes(_core.ALLGATHER, sent, self.size)
        received = self._exchange_bytes(_core.ALLGATHERV, sent, sizes, counts=sizes)
        return _unpickled_parts(received, sizes)

    def gather_object(self, value: Object, root: int = 0) -> list[Object] | None:
        """As `allgather_object`, but the other ranks than `root` get None."""
        is_root = self.rank == root
        with Counted(self._handle, _core.GATHER):
            refuse_in_group("gather_object")
            sent = [Pickled(value, self.rank)]
            sizes = self._exchange_sizes(_core.GATHER, sent, self.size if is_root else 0, root)
        mine = len(sent[0].payload)
        received = self._exchange_bytes(_core.GATHERV, sent, sizes, mine, sizes, root)
        return _unpickled_parts(received, sizes) if is_root else None

    def scatter_object(self, objects: Iterable[object] | None = None, root: int = 0) -> Any:
        """Gives rank r item r of the root's objects. On the others, `objects` is unused."""
        with Counted(self._handle, _core.SCATTER):
            refuse_in_group("scatter_object")
            sent = self._pickle_for_each_rank(objects) if self.rank == root else []
            sizes = self._exchange_sizes(_core.SCATTER, sent, 1, root)
        counts = [len(pickled.payload) for pickled in sent]
        received = self._exchange_bytes(_core.SCATTERV, sent, sizes, sizes[0], counts, root)
        return unpickled(memoryview(received), root)

    def alltoall_object(self, objects: Iterable[Object]) -> list[Object]:
        """Sends item r to rank r. Item r of the result comes from rank r."""
        with Counted(self._handle, _core.ALLTOALL):
            refuse_in_group("alltoall_object")
            sent = self._pickle_for_each_rank(objects)
            sizes = self._exchange_sizes(_core.ALLTOALL, sent, self.size)
        counts = [*(len(pickled.payload) for pickled in sent), *sizes]
        received = self._exchange_bytes(_core.ALLTOALLV, sent, sizes, counts=counts)
        return _unpickled_parts(received, sizes)
