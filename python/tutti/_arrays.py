"""How each array library gives up its memory, orders its GPU work and makes a new array.

None of them is imported here: whoever passes an array has done that.
"""

import sys
from typing import Any, Protocol, TypeAlias

from tutti import _core
from tutti._core import View
from tutti._elements import ELEMENTS, INDEX_BY_NAME
from tutti._errors import ArgumentError
from tutti._groups import this_thread

HOST = -1
_LEGACY_STREAM = 1  # DLPack's name for stream 0
_NO_ORDERING = -1
_ON_CUDA = (2, 13)  # DLPack's plain and managed memory

Shape: TypeAlias = tuple[int, ...]


class _HasCudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


Stream: TypeAlias = int | _HasCudaStream


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle) is not int or handle < 0:
        raise ArgumentError(f"stream is {stream!r}, but must be a CUDA stream or its handle")
    return handle


class Library:
    """Any array with the buffer protocol or DLPack."""

    def view(self, array: Any, name: str, written: bool, stream: int | None) -> View:
        """On a GPU, `stream` is made to wait for the array. None stands for the library's own."""
        if not hasattr(array, "__dlpack__"):
            try:
                return _core.view(array, name, written)
            except TypeError:
                raise TypeError(f"{name} must be an array, not {type(array).__name__}") from None
        if array.__dlpack_device__()[0] not in _ON_CUDA:
            return _core.view(self.export(array, None), name, written)
        own = self.current_stream(array)
        chosen = (own or 0) if stream is None else stream
        ordering = _NO_ORDERING if chosen == own else chosen or _LEGACY_STREAM
        memory = _core.view(self.export(array, ordering), name, written)
        memory.stream = chosen
        memory.needs_wait = own is None
        return memory

    def export(self, array: Any, stream: int | None) -> object:
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:  # from before DLPack 1.0
            return array.__dlpack__(stream=stream)

    def current_stream(self, array: Any) -> int | None:
        return None

    def is_strided(self, array: Any) -> bool:
        """Whether `packed_copy` is needed, and works."""
        return False

    def packed_copy(self, array: Any) -> Any:
        return array.copy(order="C")

    def empty(self, like: Any, shape: Shape) -> Any:
        if not hasattr(like, "__array_namespace__"):
            raise ArgumentError(f"cannot make a new {type(like).__name__}; pass one as out")
        return like.__array_namespace__().empty(shape, dtype=like.dtype, device=like.device)

    def view_new(self, array: Any, stream: int | None) -> View:
        """For writing to what `empty` has just made."""
        return self.view(array, "out", True, stream)


class _NumPy(Library):
    def view(self, array: Any, name: str, written: bool, stream: int | None) -> View:
        try:
            return _core.view(array, name, written)
        except ArgumentError:
            raise
        except ValueError:
            pass  # the buffer protocol has no format for it, as for the types of ml_dtypes
        dtype = array.dtype
        if dtype.name not in INDEX_BY_NAME or not dtype.isnative:
            raise ArgumentError(f"{name} has an unsupported dtype, {dtype}")
        memory = _core.view(array.view(f"u{dtype.itemsize}"), name, written)
        memory.element = INDEX_BY_NAME[dtype.name]
        return memory

    def is_strided(self, array: Any) -> bool:
        return not array.flags.c_contiguous

    def empty(self, like: Any, shape: Shape) -> Any:
        return sys.modules["numpy"].empty(shape, like.dtype)


class _NumPyScalar(_NumPy):
    """Some of these show as plain bytes in the buffer protocol."""

    def view(self, array: Any, name: str, written: bool, stream: int | None) -> View:
        if written and not array.flags.writeable:
            raise ArgumentError(f"{name} is a scalar, which is read-only; leave out unset")
        return super().view(sys.modules["numpy"].asarray(array), name, written, stream)


class _Torch(Library):
    def view(self, array: Any, name: str, written: bool, stream: int | None) -> View:
        if array.is_conj() or array.is_neg():
            raise ArgumentError(f"{name} is a lazy view; pass {name}.resolve_conj().resolve_neg()")
        torch = sys.modules["torch"]
        if array.layout is not torch.strided or array.is_meta:
            raise ArgumentError(f"{name} is not a dense tensor with data")
        memory = _core.view(torch.utils.dlpack.to_dlpack(array), name, written)
        if memory.stream != HOST:
            own = torch.cuda.current_stream(array.device)
            memory.stream = own.cuda_stream if stream is None else stream
            if memory.stream != own.cuda_stream:
                torch.cuda.get_stream_from_external(stream, array.device).wait_stream(own)
        return memory

    def is_strided(self, array: Any) -> bool:
        return array.layout is sys.modules["torch"].strided and not array.is_contiguous()

    def packed_copy(self, array: Any) -> Any:
        return array.detach().contiguous()

    def empty(self, like: Any, shape: Shape) -> Any:
        return like.new_empty(shape)


class _CuPy(Library):
    def current_stream(self, array: Any) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr)

    def is_strided(self, array: Any) -> bool:
        return not array.flags.c_contiguous

    def empty(self, like: Any, shape: Shape) -> Any:
        with like.device:
            return sys.modules["cupy"].empty(shape, like.dtype)


class _Jax(Library):
    """Its arrays are immutable, so a result goes into one that nobody else has seen yet."""

    def view(self, array: Any, name: str, written: bool, stream: int | None) -> View:
        if written:
            raise ArgumentError(f"{name} is a JAX array, which is read-only; leave out unset")
        return super().view(array, name, False, stream)

    def empty(self, like: Any, shape: Shape) -> Any:
        zeros = sys.modules["jax"].numpy.zeros(shape, like.dtype, device=like.device)
        return zeros if shape else zeros.copy()  # a scalar may be a shared constant

    def view_new(self, array: Any, stream: int | None) -> View:
        return super().view(array, "out", False, stream)


_BY_BASE_CLASS = {
    ("numpy", "ndarray"): _NumPy(),
    ("numpy", "generic"): _NumPyScalar(),
    ("torch", "Tensor"): _Torch(),
    ("cupy", "ndarray"): _CuPy(),
    ("jax", "Array"): _Jax(),
}


class _Libraries(dict[type, Library]):
    def __missing__(self, kind: type) -> Library:
        self[kind] = Library()
        for (package, name), library in _BY_BASE_CLASS.items():
            if issubclass(kind, getattr(sys.modules.get(package), name, ())):
                self[kind] = library
        return self[kind]


LIBRARIES = _Libraries()


def view(array: object, name: str, written: bool, stream: Stream | None) -> View:
    library = LIBRARIES[type(array)]
    if stream is None:
        # In a group a copy would miss what the earlier calls write, and on another stream its
        # memory could be reused too soon.
        if not written and library.is_strided(array) and not this_thread.group:
            array = library.packed_copy(array)
        return library.view(array, name, written, None)
    memory = library.view(array, name, written, stream_handle(stream))
    if memory.stream == HOST:
        raise ArgumentError(f"{name} is in host memory, so it takes no stream")
    return memory


def view_beside(first: View, array: object, name: str, written: bool) -> View:
    """Views another array of the call that `first` has chosen a stream for."""
    on_host = first.stream == HOST
    memory = LIBRARIES[type(array)].view(array, name, written, None if on_host else first.stream)
    if on_host != (memory.stream == HOST):
        raise ArgumentError(f"{name} and the call's other arrays must all be on the GPU, or none")
    first.needs_wait |= memory.needs_wait
    return memory


def result(
    data: Any, source: View, out: Any, shape: Shape, joined: Shape | None = None
) -> tuple[Any, View]:
    """The array for a call's result, which is `out` or a new one, and its view.

    `out` may have the shape `joined` instead.
    """
    library = LIBRARIES[type(data)]
    if out is None:
        out = library.empty(data, shape)
        return out, library.view_new(out, None if source.stream == HOST else source.stream)
    target = view_beside(source, out, "out", True)
    if target.element != source.element:
        mine, wanted = ELEMENTS[target.element].name, ELEMENTS[source.element].name
        raise ArgumentError(f"out has dtype {mine}, but data has {wanted}")
    if target.shape != shape and target.shape != joined:
        other = "" if joined in (None, shape) else f" or {joined}"
        raise ArgumentError(f"out has shape {target.shape}, but must have {shape}{other}")
    # Two libraries do not know of each other's streams.
    if source.stream != HOST and LIBRARIES[type(out)] is not library:
        source.needs_wait = True
    return out, target
