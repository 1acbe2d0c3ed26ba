"""The shortest ways for the blocking `dist.all_reduce`, `dist.send` and `dist.recv` on the CPU.

PyTorch's own part of a call nearly fills a core's caches for instructions, so that each further
frame or object costs many times what it does alone. These callers only wait for the work and drop
it, so none is made for them.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import profiler
from torch.distributed import distributed_c10d as c10d

from tutti import _core
from tutti.torch._reductions import NAMES_BY_HASH
from tutti.torch._runner import Runner
from tutti.torch._work import Finished

_ALL_REDUCE, _SEND, _ISEND, _RECV, _IRECV = (
    inspect.unwrap(function).__code__
    for function in (c10d.all_reduce, c10d.send, c10d.isend, c10d.recv, c10d.irecv)
)

# The flight recorder, where there is one, must see the call end. This work shows it without Python.
_ENDED = torch._C._distributed_c10d.FakeWork() if torch.__version__ >= (2, 16) else None
_MESSAGE_ENDED = _ENDED or Finished([])


def fast_allreduce(runner: Runner, general: Callable[..., Finished]) -> _core.BackendAllreduce:
    """Stands in for `general`, the backend's own method, which still gets all other calls."""
    queue = runner.queue
    return _core.BackendAllreduce(
        general,
        runner.handle,
        _ALL_REDUCE,  # it passes one tensor and no timeout
        _ENDED,
        queue.jobs,  # these two must be empty
        runner.overdue,
        queue.run_lock.acquire,
        queue.run_lock.release,
        vars(profiler),  # which must be off
        NAMES_BY_HASH,
    )


def fast_message(kind: int, general: Callable[..., Finished]) -> Callable[..., Any]:
    """Likewise, for the method `send` or `recv`."""
    caller, outer_caller = (_ISEND, _SEND) if kind == _core.SEND else (_IRECV, _RECV)

    def method(backend: Any, tensors: list[torch.Tensor], peer: int, tag: int) -> Any:
        frame = sys._getframe().f_back
        if (
            frame is not None
            and frame.f_code is caller
            and frame.f_back is not None
            and frame.f_back.f_code is outer_caller
            and not profiler._is_profiler_enabled
            and backend._runner.messages.try_blocking(kind, tensors[0], peer, tag)
        ):
            return _MESSAGE_ENDED
        return general(backend, tensors, peer, tag)

    return method
