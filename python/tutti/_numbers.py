"""Collectives on one Python number, which give what Python's own arithmetic would."""

import math
import struct
from array import array
from typing import Any

from tutti import _core
from tutti._arrays import NUMBERS
from tutti._calls import REDUCTIONS, Calls, Op
from tutti._core import View
from tutti._elements import ELEMENTS, operator_name
from tutti._errors import ArgumentError, MismatchError
from tutti._groups import refuse_in_group
from tutti._memory import PremulSum

_FORMATS = {"bool": "?", "int64": "q", "float64": "d", "complex128": "dd"}
_HALF = 32  # bits


class NumberCalls(Calls):
    def _on_number(
        self, kind: int, number: Any, op: Op, root: int, out: object, stream: object
    ) -> Any:
        refuse_in_group("a collective on a Python number")
        if out is not None or stream is not None:
            raise ArgumentError("data is a Python number, so the call takes neither out nor stream")
        source = NUMBERS.view(number, "data", False, None)
        try:
            if kind in REDUCTIONS and isinstance(number, int):
                return self._reduce_int(kind, number, source, op, root)
            results = self._results(kind, source, op, root)
        except MismatchError as error:
            error.add_note(
                f"This rank passed a Python {type(number).__name__}. All ranks must pass the same "
                "type, which int() or float() ensures. Mind that sum([]) is an int."
            )
            raise
        return results if kind in (_core.ALLGATHER, _core.GATHER) else results and results[0]

    def _results(
        self, kind: int, source: View, op: Op, root: int, type_name: bytes | None = None
    ) -> list[Any] | None:
        """Makes the call, and gives the elements of its result if this rank gets one."""
        parts = self.size if kind in (_core.ALLGATHER, _core.GATHER) else 1
        received = bytearray(parts * source.bytes)
        target = _core.view(received, "out", True)
        self._issue(kind, source, target, source.bytes, op, root, type_name=type_name)
        if not self._gets_result(kind, root):
            return None
        elements = struct.iter_unpack(_FORMATS[ELEMENTS[source.element].name], received)
        return [complex(*fields) if len(fields) == 2 else fields[0] for fields in elements]

    def _reduce_int(self, kind: int, number: int, source: View, op: Op, root: int) -> Any:
        """Sums and products are sent in forms that cannot overflow. A sum of bools counts them."""
        if isinstance(op, PremulSum):
            raise ArgumentError("op is a PremulSum, which needs a float or an array, not an int")
        name = operator_name(op)

        def reduced(parts: list[int], native_op: Op) -> list[int] | None:
            memory = _core.view(array("q", parts), "data", False)
            return self._results(kind, memory, native_op, root, f"int for {name}".encode())

        if name in ("sum", "avg"):
            if not (halves := reduced(list(divmod(number, 1 << _HALF)), "sum")):
                return None
            total = (halves[0] << _HALF) + halves[1]
            terms = {_core.SCAN: self.rank + 1, _core.EXSCAN: self.rank}.get(kind, self.size)
            return total if name == "sum" else total / terms
        if name == "prod" and not isinstance(number, bool):
            factors = reduced([number if r == self.rank else 1 for r in range(self.size)], "prod")
            return factors and math.prod(factors)
        results = self._results(kind, source, op, root)
        return results and results[0]
