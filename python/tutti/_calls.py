"""What all operations share: from views of arrays to a native call with its description."""

import struct
from typing import TypeAlias, TypeVar

from tutti import _core
from tutti._arrays import Shape
from tutti._core import View
from tutti._elements import ELEMENTS, Element, OpName, named_operator
from tutti._errors import ArgumentError
from tutti._groups import submit
from tutti._memory import PremulSum

Array = TypeVar("Array")
Op: TypeAlias = OpName | PremulSum

REDUCTIONS = {
    _core.ALLREDUCE,
    _core.REDUCE,
    _core.REDUCE_SCATTER,
    _core.REDUCE_SCATTERV,
    _core.SCAN,
    _core.EXSCAN,
}


def native_operator(op: Op, element: Element) -> int | PremulSum:
    if not element.ops:
        raise ArgumentError(f"the dtype {element.name} can be sent, but not reduced")
    if not isinstance(op, PremulSum):
        return named_operator(op, element)
    if element.name == "bool":
        raise ArgumentError("op is a PremulSum, whose result does not fit bool")
    return op


def description(type_name: bytes, shape: Shape) -> bytes:
    """A `description` of core.h."""
    return struct.pack(f"40s{1 + len(shape)}N", type_name, len(shape), *shape)


def rows_of(memory: View) -> int:
    return share_of(memory.shape, 1)[0]


def share_of(shape: Shape, ranks: int, name: str = "data") -> Shape:
    """A rank's equal share of the first axis."""
    if not shape:
        raise ArgumentError(f"{name} is a scalar, but needs a first axis to be divided along")
    if shape[0] % ranks:
        raise ArgumentError(
            f"{name} has shape {shape}, whose first axis does not divide by the {ranks} ranks"
        )
    return (shape[0] // ranks, *shape[1:])


class Calls:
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
        type_name: bytes | None = None,
    ) -> None:
        """`size` is the native count in bytes.

        The ranks compare `shape` and `type_name`, which are by default the source's.
        """
        _, native, native_size, ops, compared = element = ELEMENTS[source.element]
        code = 0 if kind not in REDUCTIONS else ops.get(op) if type(op) is str else None
        call = (
            self._handle,
            kind,
            source,
            target,
            size // native_size,
            native,
            native_operator(op, element) if code is None else code,
            root,
            source.stream,
            counts,
            description(type_name or compared, source.shape if shape is None else shape),
        )
        submit(call, source)

    def _gets_result(self, kind: int, root: int) -> bool:
        if kind == _core.EXSCAN:
            return self.rank > 0
        return self.rank == root or kind not in (_core.REDUCE, _core.GATHER)
