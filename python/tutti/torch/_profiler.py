"""Rows for PyTorch's profiler, named as Gloo's are. Each lasts from a call until its work ends."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch._C import _autograd, _distributed_c10d

from tutti.torch._work import Finished, Running

# What `dist.record_comm` has set, or "". Older releases lack it.
_chosen_name = getattr(_distributed_c10d, "_get_comm_profiling_name", str)


def profiled(
    name: str, inputs: Sequence[Tensor], start: Callable[..., Finished], *arguments: object
) -> Finished:
    if not _autograd._profiler_enabled():
        return start(*arguments)
    row = _autograd._record_function_with_args_enter(_chosen_name() or f"tutti:{name}", *inputs)
    work = None
    try:
        work = start(*arguments)
        return work
    finally:
        if isinstance(work, Running) and work.ends_on_host:
            # Unlike a callback in Python, this one takes the profiler along to the other thread.
            torch.ops.profiler._call_end_callbacks_on_jit_fut(row, work.get_future_result())
        else:
            _autograd._record_function_with_args_exit(row)
