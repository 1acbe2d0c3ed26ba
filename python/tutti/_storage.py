"""The storage behind a PyTorch tensor: whether it exists, and how it is kept in place for a call.

A reference to a tensor does not keep its memory. `tensor.data = ...` and `set_` drop the storage,
and `resize_` and `share_memory_` replace the memory inside it.
"""

import ctypes
import functools
import os
import sys
import threading
from collections import Counter
from typing import Any, NoReturn

from tutti._errors import ArgumentError, UnsupportedError

_STORAGE_BYTES = 72  # no more than a c10::StorageImpl has
_MOVES_TO_SHARED_MEMORY = ("_share_fd_cpu_", "_share_filename_cpu_")


def span(tensor: Any) -> int:
    """The bytes from the start of a tensor's first element to the end of its last."""
    if tensor.is_contiguous() or not tensor.numel():
        return int(tensor.nbytes)
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return int((1 + sum((length - 1) * step for length, step in axes)) * tensor.itemsize)


def _end(tensor: Any) -> int:
    size = span(tensor)
    return size and int(tensor.storage_offset() * tensor.itemsize + size)


def check_storage(tensor: Any, name: str) -> None:
    """PyTorch exports and copies a tensor without asking whether there is memory behind it."""
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_meta or tensor.is_nested:
        raise ArgumentError(f"{name} is not a dense tensor with data")
    try:
        storage = tensor.untyped_storage()
        exists = storage.device.type != "meta" and (storage.data_ptr() or not storage.nbytes())
    except RuntimeError:
        exists = False
    if not exists:
        kind = type(tensor).__name__
        advice = f"{name}.to_local()" if hasattr(tensor, "to_local") else "a plain tensor with data"
        raise ArgumentError(f"{name} is a {kind} without storage of its own; pass {advice}")
    if _end(tensor) > storage.nbytes():
        raise ArgumentError(
            f"{name} needs {_end(tensor)} bytes, but its storage was resized to {storage.nbytes()}"
        )


@functools.cache
def _resizable_offset() -> int:
    """Where a storage has its `resizable` flag.

    PyTorch clears that flag to protect an export, as in `Tensor.numpy`, but has no way to set it
    again, which FSDP needs. So it is found by comparing two storages, and then tried on one.
    """
    torch = sys.modules["torch"]
    resizable = torch.UntypedStorage(1, device="cpu")
    fixed = resizable[:1]
    for offset in range(_STORAGE_BYTES):
        flag, other = (ctypes.c_uint8.from_address(s._cdata + offset) for s in (resizable, fixed))
        if (flag.value, other.value) == (1, 0):
            flag.value = 0
            found = not resizable.resizable()
            flag.value = 1
            if found:
                return offset
    raise UnsupportedError(f"cannot keep a storage of PyTorch {torch.__version__} from resizing")


def _set_resizable(storage: Any, resizable: bool) -> None:
    ctypes.c_bool.from_address(storage._cdata + _resizable_offset()).value = resizable


def _refuse_to_move(*_: object) -> NoReturn:
    raise ArgumentError("a call still uses this tensor, so it cannot move to shared memory yet")


class _Locked:
    """The storages whose memory must stay where it is."""

    def __init__(self) -> None:
        self._users: Counter[Any] = Counter()
        self._resizable: set[Any] = set()
        self._lock = threading.RLock()  # a finalizer may run inside it

    def add(self, storage: Any) -> None:
        with self._lock:
            if storage.resizable():
                _set_resizable(storage, False)
                self._resizable.add(storage)
            if not storage.is_shared():
                vars(storage).update(dict.fromkeys(_MOVES_TO_SHARED_MEMORY, _refuse_to_move))
            self._users[storage] += 1

    def remove(self, storage: Any) -> None:
        with self._lock:
            self._users[storage] -= 1
            if self._users[storage] <= 0:
                self._unlock(storage)

    def _unlock(self, storage: Any) -> None:
        del self._users[storage]
        for method in _MOVES_TO_SHARED_MEMORY:
            vars(storage).pop(method, None)
        if storage in self._resizable:
            self._resizable.remove(storage)
            _set_resizable(storage, True)

    def reset_in_child(self) -> None:
        self._lock = threading.RLock()
        for storage in list(self._users):
            self._unlock(storage)


_locked = _Locked()
os.register_at_fork(after_in_child=_locked.reset_in_child)


class HeldTensor:
    """Until `release`, `alias` has the memory that the tensor has now, and nothing can free it."""

    def __init__(self, tensor: Any) -> None:
        self.alias = tensor.detach()
        self._tensor = tensor
        self._storage = tensor.untyped_storage()
        _locked.add(self._storage)

    def release(self) -> None:
        """Call it once."""
        tensor = self._tensor
        # A resize_ that PyTorch refuses has already changed the shape, to one beyond the storage.
        with sys.modules["torch"]._C.DisableTorchFunctionSubclass():
            if (
                tensor.shape != self.alias.shape
                and tensor.untyped_storage() is self._storage
                and _end(tensor) > self._storage.nbytes()
            ):
                tensor.data = self.alias
        _locked.remove(self._storage)
