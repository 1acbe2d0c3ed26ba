"""Tells whether any other thread could end a wait for a message."""

import sys
import threading
from collections.abc import Callable


class HelperThread(threading.Thread):
    """One of Tutti's own. It runs none of the program's code while `is_idle()`."""

    def __init__(
        self, target: Callable[[], object], name: str, is_idle: Callable[[], bool] = lambda: True
    ) -> None:
        super().__init__(target=target, name=name, daemon=True)
        self.is_idle = is_idle


def is_alone() -> bool:
    """Native threads, such as OpenMP's, make no calls. Those of PyTorch's RPC run any function."""
    rpc = sys.modules.get("torch.distributed.rpc.api")
    if rpc and rpc._is_current_rpc_agent_set():
        return False
    others = sys._current_frames().keys() - {threading.get_ident()}
    idle = (t.ident for t in threading.enumerate() if isinstance(t, HelperThread) and t.is_idle())
    return not others.difference(idle)
