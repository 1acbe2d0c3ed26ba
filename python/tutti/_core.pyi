from collections.abc import Callable
from typing import Any, SupportsIndex, TypeAlias, TypeVar, final

_Array = TypeVar("_Array")

VERSION: int
ALLREDUCE: int
REDUCE: int
REDUCE_SCATTER: int
SCAN: int
EXSCAN: int
ALLGATHER: int
ALLTOALL: int
BROADCAST: int
GATHER: int
SCATTER: int
BARRIER: int
ALLGATHERV: int
GATHERV: int
SCATTERV: int
REDUCE_SCATTERV: int
ALLTOALLV: int
ALLREDUCE_LIST: int
SEND: int
RECV: int
SKIP: int

# device, max_blocks, timeout, peer_timeout, nonblocking, name
_Config: TypeAlias = tuple[int, int, float, float, bool, bytes]

# handle, kind, in, out, count, type, op, root or peer, stream, table, descriptions. `in` and `out`
# are views, or else only kept alive. The table has a variable call's counts, or a list's
# tutti_tensors. core.h has the form of a description. A SKIP's count is the kind that it skips.
_Call: TypeAlias = tuple[
    Handle, int, object, object, int, int, SupportsIndex, int, int, bytes, bytes
]

@final
class View:
    element: int  # an index into ELEMENTS; `view` gives -1 for a type that the library lacks
    stream: int  # HOST for host memory
    needs_wait: bool  # the stream does not order the call with the array's other uses
    # Set if the stream is not the array's own. See Library.record_event.
    record_event: Callable[[], Callable[[], bool] | None] | None
    @property
    def address(self) -> int: ...
    @property
    def bytes(self) -> int: ...
    @property
    def itemsize(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...

@final
class Handle:
    def init(self, config: _Config, /) -> None: ...
    def init_rank(self, name: bytes, rank: int, size: int, config: _Config, /) -> None: ...
    def init_with(
        self, allgather: Callable[[bytes], bytes], rank: int, size: int, config: _Config, /
    ) -> None: ...
    def split(self, part: Handle, color: int, key: int, config: _Config = ..., /) -> None: ...
    def shrink(self, survivors: Handle, exclude: bytes, /) -> None: ...
    def sync(self) -> None: ...
    def finish_tagged(self) -> None: ...
    def poll(self) -> bool: ...
    def abort(self) -> None: ...
    def close(self) -> None: ...
    def is_open(self) -> bool: ...
    def is_unchecked(self) -> bool: ...  # whether the outcome of some GPU call is unreported
    def place(self) -> tuple[int, int, int, int]: ...  # rank, size, local rank, parent's calls
    def timeout(self) -> float: ...
    def set_timeout(self, seconds: float, /) -> None: ...
    def name(self) -> str: ...
    def set_name(self, name: bytes, /) -> None: ...
    def parent_rank(self, rank: int, /) -> int: ...
    def device_uuid(self, rank: int, /) -> bytes: ...
    def recent_calls(self, rank: int, /) -> str: ...

@final
class Request:
    def test(self) -> bool: ...
    def wait(self) -> None: ...

# A send or a receive with a tag. If it allocated, its buffer is the message.
@final
class Transfer:
    # Until a receive has ended, what it asked for.
    @property
    def peer(self) -> int: ...
    @property
    def tag(self) -> int: ...
    @property
    def bytes(self) -> int: ...
    def test(self) -> bool: ...
    # As tutti_wait_with. An exception from a signal handler stops it, and the transfer goes on.
    def wait(self, limit: float = 0, timeout: float = 0, background: bool = False, /) -> bool: ...
    def cancel(self) -> None: ...
    def release(self) -> None: ...  # of its array, if it has ended
    def __buffer__(self, flags: int, /) -> memoryview: ...

# See tutti/torch/_fast_path.py.
@final
class BackendAllreduce:
    def __init__(self, *fields: object) -> None: ...
    def __call__(self, *arguments: object, **keywords: object) -> Any: ...
    @property
    def calls(self) -> int: ...  # that it has made itself

# Without a view, a receive allocates.
def transfer(
    handle: Handle, kind: int, memory: View | None, peer: int, tag: int, description: bytes, /
) -> Transfer: ...

# None unless it is a plain, packed tensor on the CPU. The ranks compare dtypes, but not shapes.
def transfer_tensor(
    handle: Handle, kind: int, tensor: object, peer: int, tag: int, /
) -> Transfer | None: ...
def view(buffer_or_capsule: object, name: str, written: bool, /) -> View: ...

# None if it did not make the call. Else the result, or `data` on a rank that gets no result.
def fast_path(
    handle: Handle,
    kind: int,
    data: _Array | None,
    out: _Array | None,
    stream: object,
    op: object,
    root: int,
    /,
) -> _Array | None: ...

# Likewise, as if `data` and `out` had one axis. So the ranks compare dtypes, but not shapes.
def flat_fast_path(
    handle: Handle,
    kind: int,
    data: _Array | None,
    out: _Array | None,
    stream: object,
    op: object,
    root: int,
    /,
) -> _Array | None: ...

# These three count each collective that they are given, even if they raise.
def issue(call: _Call, /) -> None: ...
def issue_group(calls: tuple[_Call, ...], in_background: bool, /) -> Request: ...
def skip_calls(calls: tuple[_Call, ...], /) -> None: ...

# 0 unless the fast path would take the tensor, which then needs no other check.
def plain_bytes(tensor: object, /) -> int: ...

# A blocking call on the host, counted even if it raises. GATHER and SCATTER stand for their
# variable forms. Each side is its lowest address, and a table of its parts' counts, then offsets.
def issue_parts(
    handle: Handle,
    kind: int,
    inputs: tuple[int, bytes],
    outputs: tuple[int, bytes],
    native_type: int,
    type_name: bytes,
    op: SupportsIndex,
    root: int,
    /,
) -> None: ...
def create_id() -> bytes: ...
def require_key(comm_id: bytes, /) -> bytes: ...
def launcher() -> tuple[str | None, int, int]: ...  # name, size, local rank
def check_gpu() -> None: ...
def allocate(size: int, on_gpu: bool, /) -> int: ...
def free(address: int, /) -> None: ...
def register(memory: View, /) -> None: ...
def deregister(address: int, /) -> None: ...
def create_premul_sum(scalar: View, /) -> int: ...
def destroy_operator(op: int, /) -> None: ...
