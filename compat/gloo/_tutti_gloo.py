"""PyTorch calls `load` at the end of `import torch`, as an entry point of "torch.backends".

It is outside the package `tutti`, so that a process that does not ask imports nothing more, and so
that `tutti run --gloo` can offer it to a Python that lacks the package.
"""

import os
import sys
from typing import NoReturn

# Gloo refuses a transport that it does not know. So a process that inherits the request, but never
# gets here, fails instead of running on Gloo.
VARIABLE = "GLOO_DEVICE_TRANSPORT"


def load() -> None:
    if os.environ.get(VARIABLE, "").strip().lower() != "tutti":
        return
    import torch.distributed as dist

    if not (dist.is_available() and dist.is_gloo_available()):
        return
    try:
        from tutti.torch._gloo import replace_gloo
    except ImportError as error:
        cause = error

        # Not at once, since this may be a child process that makes no group.
        def refuse(*_arguments: object, **_keywords: object) -> NoReturn:
            raise ImportError(
                f"tutti run --gloo, or {VARIABLE}=tutti, asks for Tutti in place of Gloo, but "
                f"{sys.executable} cannot import it ({cause}); install tutti-ccl for that Python"
            ) from cause

        dist.ProcessGroupGloo.__init__ = refuse
    else:
        replace_gloo(VARIABLE)
