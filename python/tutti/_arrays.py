"""How each array library exposes its memory, orders its GPU work and makes a new array.

None of them is imported here: a caller that passes an array has imported its library.
"""

import ctypes
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from tutti import _core
from tutti._core import View
from tutti._dtypes import OBJECT_ADVICE, buffer_element, dlpack_element, numpy_element
from tutti._elements import ELEMENTS, INDEX_BY_NAME
from tutti._errors import ArgumentError
from tutti._groups import this_thread
from tutti._lifetime import IsDone, Release
from tutti._storage import HeldTensor, check_storage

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


def _view_buffer(array: Any, name: str, written: bool) -> View:
    try:
        memory = _core.view(array, name, written)
    except TypeError:
        kind = type(array).__name__
        raise TypeError(f"{name} must be an array, not {kind}; {OBJECT_ADVICE}") from None
    if memory.element < 0:
        memory.element = buffer_element(array, memory, name)
    return memory


class Library:
    """Any array with the buffer protocol or DLPack."""

    def for_subclass(self, kind: Any) -> "Library":
        return self

    def view(self, array: Any, name: str, written: bool, stream: int | None) -> View:
        """On a GPU, `stream` is made to wait for the array. None stands for the library's own."""
        if not hasattr(array, "__dlpack__"):
            return _view_buffer(array, name, written)
        if array.__dlpack_device__()[0] not in _ON_CUDA:
            return self.view_export(array, name, written, None)
        own = self.current_stream(array)
        chosen = (own or 0) if stream is None else stream
        ordering = _NO_ORDERING if chosen == own else chosen or _LEGACY_STREAM
        memory = self.view_export(array, name, written, ordering)
        memory.stream = chosen
        memory.needs_wait = own is None
        if own is not None and chosen != own:
            memory.record_event = functools.partial(self.record_event, array.device, chosen)
        return memory

    def view_export(self, array: Any, name: str, written: bool, stream: int | None) -> View:
        memory = _core.view(self.export(array, stream), name, written)
        if memory.element < 0:
            memory.element = dlpack_element(array, name)
        return memory

    def export(self, array: Any, stream: int | None) -> object:
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:  # from before DLPack 1.0
            return array.__dlpack__(stream=stream)

    def current_stream(self, array: Any) -> int | None:
        return None

    def record_event(self, device: Any, stream: int) -> IsDone | None:
        """Tells when a stream has done its work so far. None while it is captured in a graph."""
        return None

    def hold(self, array: Any) -> Release | None:
        """Keeps the array's memory in place, where a view alone does not."""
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

    def returned(self, array: Any) -> Any:
        """What a call returns for what `empty` has made, once that holds the result."""
        return array


class _Complex(ctypes.Structure):
    _fields_ = (("real", ctypes.c_double), ("imag", ctypes.c_double))


class _Numbers(Library):
    """Python's own, which are sent as NumPy's bool, int64, float64 and complex128 are."""

    def view(self, array: Any, name: str, written: bool, stream: int | None) -> View:
        if written:
            raise ArgumentError(f"{name} is a number, which is read-only")
        if isinstance(array, complex):
            memory = _core.view(_Complex(array.real, array.imag), name, False)
            memory.element = INDEX_BY_NAME["complex128"]
            return memory
        if isinstance(array, float):
            return _core.view(ctypes.c_double(array), name, False)
        if not -(1 << 63) <= array < 1 << 63:
            raise ArgumentError(f"{name} is an int that does not fit int64; {OBJECT_ADVICE}")
        kind = ctypes.c_bool if isinstance(array, bool) else ctypes.c_int64
        return _core.view(kind(array), name, False)

    def empty(self, like: Any, shape: Shape) -> Any:
        raise ArgumentError("data is a scalar, but this call needs an array")


NUMBERS = _Numbers()


def _omits_fields(array: Any) -> bool:
    """As `records[["x", "y"]]` does, whose gaps hold the other fields of `records`."""
    all_names = getattr(getattr(array.base, "dtype", None), "names", None)
    return bool(array.dtype.names and all_names and set(array.dtype.names) < set(all_names))


class _NumPy(Library):
    def view(self, array: Any, name: str, written: bool, stream: int | None) -> View:
        try:
            memory = _core.view(array, name, written)
            if memory.element >= 0:
                return memory
        except ArgumentError:
            raise
        except ValueError:
            pass  # the buffer protocol has no format for it, as for dates and ml_dtypes' types
        element = numpy_element(array.dtype, name)
        if written and _omits_fields(array):
            raise ArgumentError(
                f"{name} shows only some of an array's fields, and the others would be overwritten"
            )
        raw = sys.modules["numpy"].asarray(array).view(f"V{array.itemsize}")
        memory = _core.view(raw, name, written)
        memory.element = element
        return memory

    def hold(self, array: Any) -> Release | None:
        """NumPy refuses to resize an array that has a weak reference, even with refcheck=False."""
        ndarray, owners = sys.modules["numpy"].ndarray, []
        while isinstance(array, ndarray):
            owners.append(weakref.ref(array))
            array = array.base
        return owners.clear

    def is_strided(self, array: Any) -> bool:
        return not array.flags.c_contiguous

    def empty(self, like: Any, shape: Shape) -> Any:
        return sys.modules["numpy"].empty(shape, like.dtype)


class _Masked(_NumPy):
    def view(self, array: Any, name: str, written: bool, stream: int | None) -> View:
        memory = super().view(array, name, written, stream)
        # numpy.ma.is_masked fails on structures.
        if b"\1" in sys.modules["numpy.ma"].getmask(array).tobytes():
            raise ArgumentError(
                f"{name} has masked elements, but a mask is not sent; pass {name}.filled(value)"
            )
        return memory


class _NumPyScalar(_NumPy):
    """Some of these show as plain bytes in the buffer protocol."""

    def view(self, array: Any, name: str, written: bool, stream: int | None) -> View:
        if written and not array.flags.writeable:
            raise ArgumentError(f"{name} is a scalar, which is read-only; leave out unset")
        return super().view(sys.modules["numpy"].asarray(array), name, written, stream)

    def returned(self, array: Any) -> Any:
        return array[()]


class _Torch(Library):
    def for_subclass(self, kind: Any) -> Library:
        exports_itself = kind.__dlpack__ is not sys.modules["torch"].Tensor.__dlpack__
        return _TorchExporter() if exports_itself else self

    def view(self, array: Any, name: str, written: bool, stream: int | None) -> View:
        check_storage(array, name)
        if array.is_conj() or array.is_neg():
            raise ArgumentError(f"{name} is a lazy view; pass {name}.resolve_conj().resolve_neg()")
        if not array.is_cuda:
            return self.view_export(array, name, written, None)
        cuda = sys.modules["torch"].cuda
        own = cuda.current_stream(array.device)
        memory = self.view_export(array, name, written, _NO_ORDERING)
        memory.stream = own.cuda_stream if stream is None else stream
        if memory.stream != own.cuda_stream:
            cuda.get_stream_from_external(stream, array.device).wait_stream(own)
            memory.record_event = functools.partial(self.record_event, array.device, memory.stream)
        return memory

    def export(self, array: Any, stream: int | None) -> object:
        """A GPU call runs after it returns, so export an alias, which survives `set_`."""
        alias = array.detach() if array.is_cuda else array
        return sys.modules["torch"].utils.dlpack.to_dlpack(alias)

    def record_event(self, device: Any, stream: int) -> IsDone | None:
        cuda = sys.modules["torch"].cuda
        other = cuda.get_stream_from_external(stream, device)
        with cuda.stream(other):
            return None if cuda.is_current_stream_capturing() else other.record_event().query

    def hold(self, array: Any) -> Release | None:
        return HeldTensor(array).release

    def is_strided(self, array: Any) -> bool:
        dense = array.layout is sys.modules["torch"].strided
        return dense and (not array.is_contiguous() or array.is_conj() or array.is_neg())

    def packed_copy(self, array: Any) -> Any:
        check_storage(array, "data")
        return array.detach().contiguous().resolve_conj().resolve_neg()

    def empty(self, like: Any, shape: Shape) -> Any:
        return like.new_empty(shape)


def _as_plain_tensor(method: Callable[..., Any]) -> Any:
    def call(*arguments: Any) -> Any:
        with sys.modules["torch"]._C.DisableTorchFunctionSubclass():
            return method(*arguments)

    return call


class _TorchExporter(_Torch):
    """A subclass with a `__dlpack__` of its own, which may be read-only and forbid all else."""

    view = _as_plain_tensor(_Torch.view)
    hold = _as_plain_tensor(_Torch.hold)
    is_strided = _as_plain_tensor(_Torch.is_strided)
    packed_copy = _as_plain_tensor(_Torch.packed_copy)
    empty = _as_plain_tensor(_Torch.empty)
    export = Library.export


class _CuPy(Library):
    def current_stream(self, array: Any) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr)

    def record_event(self, device: Any, stream: int) -> IsDone | None:
        cuda = sys.modules["cupy"].cuda
        with device:
            if cuda.runtime.streamIsCapturing(stream):
                return None
            event = cuda.Event(disable_timing=True)
            cuda.runtime.eventRecord(event.ptr, stream)
        return lambda: bool(event.done)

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


# The last that fits counts: numpy.float64 is also a float.
_BY_BASE_CLASS = {
    ("builtins", "int"): NUMBERS,
    ("builtins", "float"): NUMBERS,
    ("builtins", "complex"): NUMBERS,
    ("numpy", "ndarray"): _NumPy(),
    ("numpy.ma", "MaskedArray"): _Masked(),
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
                self[kind] = library.for_subclass(kind)
        return self[kind]


LIBRARIES = _Libraries()


def _held(memory: View, array: object) -> View:
    """A group's calls run later, so the array's memory is kept in place until then."""
    if (group := this_thread.group) and (release := LIBRARIES[type(array)].hold(array)):
        group._hold(release, memory.stream == HOST)
    return memory


def readable(array: object, stream: Stream | None) -> object:
    """The array, or a packed copy if it needs one and may have one."""
    library = LIBRARIES[type(array)]
    # In a group a copy would miss what the earlier calls write, and on another stream its memory
    # could be reused too soon.
    if stream is None and library.is_strided(array) and not this_thread.group:
        return library.packed_copy(array)
    return array


def view_new(array: object, stream: int | None) -> View:
    """For writing to what `Library.empty` has just made."""
    return _held(LIBRARIES[type(array)].view_new(array, stream), array)


def view(array: object, name: str, written: bool, stream: Stream | None) -> View:
    library = LIBRARIES[type(array)]
    if stream is None:
        array = array if written else readable(array, None)
        return _held(library.view(array, name, written, None), array)
    memory = library.view(array, name, written, stream_handle(stream))
    if memory.stream == HOST:
        raise ArgumentError(f"{name} is in host memory, so it takes no stream")
    return _held(memory, array)


def view_beside(first: View, array: object, name: str, written: bool) -> View:
    """Views another array of the call that `first` has chosen a stream for."""
    on_host = first.stream == HOST
    memory = LIBRARIES[type(array)].view(array, name, written, None if on_host else first.stream)
    if on_host != (memory.stream == HOST):
        raise ArgumentError(f"{name} and the call's other arrays must all be on the GPU, or none")
    first.needs_wait |= memory.needs_wait
    first.record_event = first.record_event or memory.record_event
    return _held(memory, array)


def result(
    data: Any, source: View, out: Any, shape: Shape, joined: Shape | None = None
) -> tuple[Any, View]:
    """The array for a call's result, which is `out` or a new one, and its view.

    `out` may have the shape `joined` instead.
    """
    library = LIBRARIES[type(data)]
    if out is None:
        out = library.empty(data, shape)
        return out, view_new(out, None if source.stream == HOST else source.stream)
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
