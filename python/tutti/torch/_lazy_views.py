"""Lets conjugate and negative views reach the backend through PyTorch's dispatcher.

The dispatcher would pass a copy of such a view instead, so a result would never reach the view.
Only calls with such a view are intercepted, and other backends keep their usual kernel.
"""

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves

from tutti.torch._bootstrap import is_tutti


def _reaches(operator: Any, arguments: tuple[Any, ...]) -> bool:
    names = [argument.name for argument in operator._schema.arguments]
    group = dist.ProcessGroup.unbox(arguments[names.index("process_group")])
    tensor = next(leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor))
    return is_tutti(group._get_backend(tensor.device))


def _intercept(library: torch.library.Library, operator: Any, key: str) -> None:
    usual = torch.library.get_kernel(operator, key)

    def kernel(keys: Any, *arguments: Any) -> Any:
        if not _reaches(operator, arguments):
            return usual.call_boxed(keys, *arguments)
        return operator.redispatch(keys.remove(getattr(torch.DispatchKey, key)), *arguments)

    library.impl(operator, kernel, key, with_keyset=True)


@functools.cache  # also keeps the Library alive, whose destructor unregisters the kernels
def pass_lazy_views() -> torch.library.Library:
    library = torch.library.Library("c10d", "IMPL")
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("c10d::") and "." not in name:
            operator = getattr(torch.ops.c10d, name.removeprefix("c10d::")).default
            if any(argument.name == "process_group" for argument in operator._schema.arguments):
                for key in ("Conjugate", "Negative"):
                    if not torch._C._dispatch_has_kernel_for_dispatch_key(name, key):
                        _intercept(library, operator, key)
    return library
