"""Collective communication for NumPy, PyTorch, CuPy and JAX arrays.

import numpy, tutti

with tutti.init() as comm:
    total = comm.allreduce(numpy.ones(3))
"""

from tutti import _core
from tutti._accumulator import Accumulator
from tutti._calls import Op
from tutti._communicator import (
    Communicator,
    Config,
    Launcher,
    MemoryUsage,
    create_id,
    gpu_problem,
    init,
    init_rank,
    init_with,
    join,
    launcher,
    require_key,
)
from tutti._errors import (
    AbortedError,
    ArgumentError,
    DeviceError,
    Error,
    MismatchError,
    PeerLostError,
    PickleError,
    ResourceError,
    TimedOutError,
    UnsupportedError,
)
from tutti._groups import Group, group
from tutti._memory import GpuMemory, PremulSum, alloc, registered
from tutti._spawn import spawn
from tutti._tagged import ANY_SOURCE, ANY_TAG, Request
from tutti._terms import divide_terms

__version__ = f"{_core.VERSION // 10000}.{_core.VERSION // 100 % 100}.{_core.VERSION % 100}"

__all__ = [
    "ANY_SOURCE",
    "ANY_TAG",
    "AbortedError",
    "Accumulator",
    "ArgumentError",
    "Communicator",
    "Config",
    "DeviceError",
    "Error",
    "GpuMemory",
    "Group",
    "Launcher",
    "MemoryUsage",
    "MismatchError",
    "Op",
    "PeerLostError",
    "PickleError",
    "PremulSum",
    "Request",
    "ResourceError",
    "TimedOutError",
    "UnsupportedError",
    "alloc",
    "create_id",
    "divide_terms",
    "gpu_problem",
    "group",
    "init",
    "init_rank",
    "init_with",
    "join",
    "launcher",
    "registered",
    "require_key",
    "spawn",
]
