"""Names the dtypes that the library lacks, so that ranks can compare them. Refuses pointers."""

import re
from typing import Any, NoReturn

from tutti._core import View
from tutti._elements import INDEX_BY_NAME, opaque_index
from tutti._errors import ArgumentError

OBJECT_ADVICE = "Python objects need broadcast_object, allgather_object and the like"

_FIELD_NAME = re.compile(":[^:]*:")
# In a buffer's format: PEP 3118's pointers, and ctypes' strings. "Zd" is a complex number.
_POINTER = re.compile("[OP&Xz]|Z(?![efdg])")


def _refuse_pointers(name: str, dtype: object) -> NoReturn:
    raise ArgumentError(f"{name} has dtype {dtype}, which holds pointers; {OBJECT_ADVICE}")


def _layout(dtype: Any) -> str:
    """Unlike `str`, the same for all structures with the same fields in the same places."""
    if dtype.subdtype:
        return f"{_layout(dtype.base)}{list(dtype.shape)}"
    if dtype.names is None:
        return str(dtype)
    listed, end = [], 0
    for name in dtype.names:
        kind, offset = dtype.fields[name][:2]
        listed.append(f"{name}: {_layout(kind)}" + ("" if offset == end else f" at {offset}"))
        end = offset + kind.itemsize
    return (
        "{"
        + ", ".join(listed)
        + ("}" if end == dtype.itemsize else f"}} of {dtype.itemsize} bytes")
    )


def numpy_element(dtype: Any, name: str) -> int:
    if dtype.hasobject:  # also set for StringDType, and for structures with either
        _refuse_pointers(name, dtype)
    layout = _layout(dtype)
    return INDEX_BY_NAME[layout] if layout in INDEX_BY_NAME else opaque_index(layout)


def buffer_element(array: Any, memory: View, name: str) -> int:
    code = memoryview(array).format
    if _POINTER.search(_FIELD_NAME.sub("", code)):
        _refuse_pointers(name, repr(code))
    if code == "B":  # all that ctypes tells of a union or a packed structure
        raise ArgumentError(f"{name} does not tell its fields; pass memoryview({name}).cast('B')")
    return opaque_index(f"{code!r} of {memory.itemsize} bytes")


def dlpack_element(array: Any, name: str) -> int:
    """PyTorch, JAX and ml_dtypes have the same names for the types that they share."""
    if not hasattr(array, "dtype"):
        raise ArgumentError(f"{name} has an unsupported dtype, and no `dtype` that names it")
    return opaque_index(str(array.dtype).removeprefix("torch."))
