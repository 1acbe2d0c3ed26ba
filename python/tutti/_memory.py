"""Memory that peers can address, and the operator that refers to a scalar."""

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Iterator

from tutti import _arrays, _core
from tutti._elements import ELEMENTS, INDEX_BY_NAME
from tutti._errors import ArgumentError


def _release_with(owner: object, release: Callable[[int], None], number: int) -> None:
    # Not at exit, when other threads and other exit handlers may still use it.
    weakref.finalize(owner, release, number).atexit = False


def _allocate(size: int, on_gpu: bool) -> int:
    if size < 0:
        raise ArgumentError(f"size is {size}, but cannot be negative")
    return _core.allocate(size, on_gpu)


def alloc(size: int) -> memoryview:
    """`size` bytes of host memory that peers read without staging; freed with its last user.

    Make an array of it with `numpy.frombuffer` or `torch.frombuffer`.
    """
    address = _allocate(size, False)
    if not address:
        return memoryview(bytearray())
    memory = (ctypes.c_ubyte * size).from_address(address)
    _release_with(memory, _core.free, address)
    return memoryview(memory).cast("B")


class GpuMemory:
    """`size` bytes on the current GPU that peers read without staging; freed with its last user.

    Make an array of it with `cupy.asarray` or `torch.as_tensor`.
    """

    def __init__(self, size: int) -> None:
        address = _allocate(size, True)
        _release_with(self, _core.free, address)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
        }


@contextlib.contextmanager
def registered(array: object) -> Iterator[None]:
    """Inside the block, peers may read this GPU array without staging."""
    memory = _arrays.view(array, "array", False, None)
    if memory.stream == _arrays.HOST:
        raise ArgumentError("only GPU arrays can be registered; on the host, use tutti.alloc")
    with contextlib.ExitStack() as undo:
        if release := _arrays.LIBRARIES[type(array)].hold(array):
            undo.callback(release)
        _core.register(memory)
        undo.callback(_core.deregister, memory.address)
        yield


class PremulSum:
    """An operator that multiplies this rank's data by a scalar, and then sums.

    `scalar` is an array of one element, of the data's dtype. One on the GPU is read when each call
    runs.
    """

    def __init__(self, scalar: object) -> None:
        self._scalar = _arrays.view(scalar, "scalar", False, None)
        element = ELEMENTS[self._scalar.element]
        if self._scalar.element >= INDEX_BY_NAME["bool"]:
            raise ArgumentError(f"scalar has dtype {element.name}, but must be a real number")
        if self._scalar.bytes != element.native_size:
            raise ArgumentError(f"scalar has shape {self._scalar.shape}, but must have one element")
        self._code = _core.create_premul_sum(self._scalar)
        _release_with(self, _core.destroy_operator, self._code)
        on_gpu = self._scalar.stream != _arrays.HOST
        if on_gpu and (release := _arrays.LIBRARIES[type(scalar)].hold(scalar)):
            weakref.finalize(self, release).atexit = False

    def __index__(self) -> int:
        return self._code
