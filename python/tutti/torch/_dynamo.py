"""Keeps torch.compile out of the backend.

It compiles every Python frame that starts below a compiled function, also one that PyTorch's C++
calls, as for DDP's buffers. `torch.compiler.disable` would import Dynamo, and slow each call.
"""

import types
from typing import TypeVar

from torch._C._dynamo import eval_frame

Class = TypeVar("Class", bound=type)

# For the frame itself, and for all that it calls.
_SKIP = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)


def not_compiled(cls: Class) -> Class:
    for member in vars(cls).values():
        function = member.fget if isinstance(member, property) else member
        if isinstance(function, types.FunctionType):
            eval_frame.set_code_exec_strategy(function.__code__, _SKIP)
    return cls
