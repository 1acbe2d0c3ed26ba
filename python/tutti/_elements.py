"""Element types and operators, and the native ones that stand for them."""

import zlib
from typing import Literal, NamedTuple, TypeAlias

from tutti._errors import ArgumentError

OpName: TypeAlias = Literal["sum", "prod", "min", "max", "avg", "band", "bor", "bxor"]

_OPS = {"sum": 0, "prod": 1, "min": 2, "max": 3, "avg": 4, "band": 5, "bor": 6, "bxor": 7}
_FLOAT_OPS = {name: _OPS[name] for name in ("sum", "prod", "min", "max", "avg")}
_COMPLEX_OPS = {name: _OPS[name] for name in ("sum", "avg")}
# As in NumPy, a sum of truth values is their "or", and a product their "and".
_BOOL_OPS = {name: code for name, code in _OPS.items() if name != "avg"} | {
    "sum": _OPS["max"],
    "prod": _OPS["min"],
}

_SHOWN_NAME = 32  # how much of a type's name the library's messages show


class Element(NamedTuple):
    name: str
    native: int  # the tutti_dtype that it is sent as
    native_size: int
    ops: dict[str, int]
    compared: bytes  # the name that the ranks must agree on, or empty to match any


def _element(name: str, native: int, native_size: int, ops: dict[str, int]) -> Element:
    is_bytes = name in ("int8", "uint8")
    return Element(name, native, native_size, ops, b"" if is_bytes else name.encode())


# In the order of the table in view.c. `opaque_index` adds to it.
ELEMENTS = [
    _element("int8", 0, 1, _OPS),
    _element("uint8", 1, 1, _OPS),
    _element("int16", 2, 2, _OPS),
    _element("uint16", 3, 2, _OPS),
    _element("int32", 4, 4, _OPS),
    _element("uint32", 5, 4, _OPS),
    _element("int64", 6, 8, _OPS),
    _element("uint64", 7, 8, _OPS),
    _element("float16", 8, 2, _FLOAT_OPS),
    _element("bfloat16", 9, 2, _FLOAT_OPS),
    _element("float32", 10, 4, _FLOAT_OPS),
    _element("float64", 11, 8, _FLOAT_OPS),
    _element("float8_e4m3fn", 12, 1, _FLOAT_OPS),
    _element("float8_e5m2", 13, 1, _FLOAT_OPS),
    _element("bool", 1, 1, _BOOL_OPS),
    _element("complex32", 8, 2, _COMPLEX_OPS),
    _element("complex64", 10, 4, _COMPLEX_OPS),
    _element("complex128", 11, 8, _COMPLEX_OPS),
]

INDEX_BY_NAME = {element.name: index for index, element in enumerate(ELEMENTS)}

_opaque_indices: dict[str, int] = {}


def opaque_index(name: str) -> int:
    """The index of a type that the library lacks, which is sent as bytes and has no operators."""
    if name not in _opaque_indices:
        compared = name.encode("ascii", "backslashreplace")
        if len(compared) > _SHOWN_NAME:
            compared = b"%s...#%08x" % (compared[: _SHOWN_NAME - 12], zlib.crc32(compared))
        element = Element(name, INDEX_BY_NAME["uint8"], 1, {}, compared)
        ELEMENTS.append(element)
        # Threads that add the same type at once all find the first entry.
        _opaque_indices[name] = ELEMENTS.index(element)
    return _opaque_indices[name]


def operator_name(op: object) -> str:
    name = op.strip().lower() if isinstance(op, str) else None
    if name not in _OPS:
        raise ArgumentError(f"op is {op!r}, but must be a PremulSum or one of {', '.join(_OPS)}")
    return name


def named_operator(op: object, element: Element) -> int:
    name = operator_name(op)
    if name not in element.ops:
        raise ArgumentError(f"op is {op!r}, but {element.name} has only {', '.join(element.ops)}")
    return element.ops[name]
