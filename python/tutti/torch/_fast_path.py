"""A blocking `dist.all_reduce` of a plain tensor on the CPU, in a single frame of Python.

PyTorch's own part of the call nearly fills a core's caches for instructions, so that each further
frame or object costs many times what it does alone.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import profiler
from torch.distributed import distributed_c10d

from tutti._core import ALLREDUCE, flat_fast_path
from tutti.torch._reductions import NAMES_BY_HASH
from tutti.torch._work import Finished, this_process

# It passes one tensor and no timeout. If it blocks, it only waits for the work and drops that.
_CALLER = inspect.unwrap(distributed_c10d.all_reduce).__code__

# The flight recorder, where there is one, must see the call end. This work shows it without Python.
_ENDED = torch._C._distributed_c10d.FakeWork() if torch.__version__ >= (2, 16) else None


def with_fast_path(general: Callable[..., Finished]) -> Callable[..., Any]:
    """`general` is a backend's method, which gets all other calls and has all the checks."""

    def allreduce(backend: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            is_direct = sys._getframe(1).f_code is _CALLER
        except ValueError:  # a thread of PyTorch's C++
            is_direct = False
        runner = backend._runner
        queue = runner.queue
        if (
            is_direct
            and not (queue.jobs or runner.overdue or profiler._is_profiler_enabled)
            and runner.user == this_process.id
            and not arguments[1].asyncOp
            and queue.run_lock.acquire(False)
        ):
            try:
                tensor, op = arguments[0][0], NAMES_BY_HASH.get(hash(arguments[1].reduceOp))
                result = flat_fast_path(runner.handle, ALLREDUCE, tensor, tensor, None, op, 0)
            finally:
                queue.run_lock.release()
            if result is not None:
                runner.calls += 1
                return _ENDED
        return general(backend, *arguments, **keywords)

    return allreduce
