"""Creating, querying and closing communicators."""

from __future__ import annotations

import contextlib
import uuid
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import TypedDict, Unpack

from tutti import _core
from tutti._errors import ArgumentError, Error, UnsupportedError
from tutti._groups import Counted, refuse_in_group, this_thread
from tutti._lifetime import release_finished
from tutti._operations import Operations

_MAX_NAME_BYTES = 255  # TUTTI_MAX_NAME


class Config(TypedDict, total=False):
    """The keywords that making a communicator takes. None is the default of each."""

    device: int | None  # a CUDA device's index
    max_blocks: int | None  # the most thread blocks in one of this rank's kernels
    timeout: float | None  # seconds to wait for a live rank
    peer_timeout: float | None  # seconds until a silent rank is lost
    nonblocking: bool | None  # return at once; `poll` tells when init has completed
    name: str | None  # for errors, traces and `tutti status`


@dataclass(frozen=True)
class Launcher:
    """What started this process. A number that it does not tell is None."""

    name: str | None  # such as "srun", or None for a process that runs alone
    size: int | None
    local_rank: int | None


@dataclass(frozen=True)
class MemoryUsage:
    """The bytes that a rank has taken for a communicator's GPU calls."""

    held: int  # now
    releasable: int  # the part of that which `suspend` releases
    released: int  # and which `resume` will take again
    suspended: bool


def _native_name(name: str | None) -> bytes:
    if not isinstance(name, str | None):
        raise TypeError(f"the communicator's name must be a str, not {type(name).__name__}")
    # The library puts "?" for the other characters that cannot be printed.
    encoded = (name or "").replace("\0", "?").encode(errors="replace")
    if len(encoded) > _MAX_NAME_BYTES:
        raise UnsupportedError(
            f"the communicator's name has {len(encoded)} bytes, but the most is {_MAX_NAME_BYTES}"
        )
    return encoded


def _native(config: Config) -> _core._Config:
    for name in config.keys() - Config.__annotations__.keys():
        raise TypeError(f"{name!r} is not one of the keywords {', '.join(Config.__annotations__)}")
    device = config.get("device")
    return (
        -1 if device is None else device,
        config.get("max_blocks") or 0,
        config.get("timeout") or 0,
        config.get("peer_timeout") or 0,
        bool(config.get("nonblocking")),
        _native_name(config.get("name")),
    )


@contextlib.contextmanager
def _new_handle(function: str) -> Iterator[_core.Handle]:
    refuse_in_group(function)
    handle = _core.Handle()
    try:
        yield handle
    except BaseException:
        handle.close()
        raise


class Communicator(Operations):
    """One rank's handle on a group of ranks. It comes from `init`, or a function like it.

    One thread at a time makes its calls; `poll`, `abort`, the properties and the queries work
    from any.
    """

    __module__ = "tutti"

    def __init__(self, handle: _core.Handle) -> None:
        self._handle = handle
        if handle.place()[0] < 0:  # a newcomer has no rank until it is admitted
            handle.sync()
        self.rank, self.size = handle.place()[:2]

    def __repr__(self) -> str:
        is_open = self._handle.is_open()
        name = f" {self.name!r}" if is_open and self.name else ""
        state = "" if is_open else ", closed"
        return f"<tutti.Communicator{name}: rank {self.rank} of {self.size}{state}>"

    def __enter__(self) -> Communicator:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        """An exception aborts the communicator, so that nobody goes on waiting."""
        if error is not None and not isinstance(error, SystemExit):
            self.abort()
        self.close()

    @property
    def name(self) -> str:
        """What this rank's errors, its trace and `tutti status` call the communicator, or ""."""
        return self._handle.name()

    @name.setter
    def name(self, name: str) -> None:
        self._handle.set_name(_native_name(name))

    @property
    def timeout(self) -> float:
        """Seconds that this rank waits for a live rank, in calls in progress too; 0 is no limit."""
        return self._handle.timeout()

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._handle.set_timeout(seconds)

    @property
    def local_rank(self) -> int:
        """This rank's number among those on its machine."""
        return self._handle.place()[2]

    @property
    def parent_calls(self) -> int:
        """After a shrink or a grow, how many collectives all had completed on the parent."""
        return self._handle.place()[3]

    def _checked(self, rank: int) -> int:
        if not 0 <= rank < self.size:
            raise ArgumentError(f"rank is {rank}, but the ranks are 0 to {self.size - 1}")
        return rank

    def parent_rank(self, rank: int) -> int | None:
        """The number that `rank` had before a split, a shrink or a grow; None for a newcomer."""
        before = self._handle.parent_rank(self._checked(rank))
        return None if before < 0 else before

    def device_uuid(self, rank: int) -> uuid.UUID:
        """A rank's GPU. Raises DeviceError if it has not chosen one."""
        return uuid.UUID(bytes=self._handle.device_uuid(rank))

    def recent_calls(self, rank: int) -> list[str]:
        """A rank's last calls, the oldest first."""
        return [line for line in self._handle.recent_calls(self._checked(rank)).split("\n") if line]

    def split(
        self, color: int | None, key: int = 0, **config: Unpack[Config]
    ) -> Communicator | None:
        """Ranks of one colour form a new communicator, ordered by key and then by rank.

        All ranks call it. No colour gives None. With no keyword but `name`, the new communicator
        keeps this one's settings.
        """
        with Counted(self._handle, _core.ALLGATHER):  # a split begins with an all-gather
            refuse_in_group("split")
            if color is not None and color < 0:
                raise ArgumentError(f"color is {color}, but must be 0 or more, or None")
            name = _native_name(config.get("name"))
            given = (_native(config),) if config.keys() - {"name"} else ()
        with _new_handle("split") as part:
            self._handle.split(part, -1 if color is None else color, key, *given)
        if color is None:
            return None
        part.set_name(name)
        return Communicator(part)

    def shrink(self, exclude: Iterable[int] = ()) -> Communicator:
        """A communicator without the lost and the excluded ranks. All the others call it."""
        with _new_handle("shrink") as survivors:
            self._handle.shrink(survivors, array("i", exclude).tobytes())
        return Communicator(survivors)

    def grow(self, max_size: int | None = None) -> Communicator | None:
        """Admits the processes that wait in `join`, up to `max_size` ranks in all.

        All ranks call it. If nobody is admitted it returns None, and this communicator goes on.
        Otherwise the newcomers follow the members, and this communicator can only be closed.
        """
        if this_thread.group or not (max_size is None or max_size >= 1):
            with Counted(self._handle, _core.BARRIER):
                refuse_in_group("grow")
                raise ArgumentError(f"max_size is {max_size}, but must be at least 1, or None")
        grown = self._handle.grow(max_size or 0)
        return None if grown is None else Communicator(grown)

    def job_id(self) -> bytes:
        """An id for `join`. It leads to this rank's machine, and is as secret as the first id."""
        return self._handle.job_id()

    def _set_suspended(self, function: str, suspends: bool) -> None:
        with Counted(self._handle, _core.BARRIER):  # both begin with a barrier
            refuse_in_group(function)
        self._handle.set_suspended(suspends)

    def suspend(self) -> None:
        """Waits for issued work, and gives the communicator's GPU memory back. All ranks call it.

        Until `resume`, GPU calls raise ArgumentError, and no graph with its calls may be launched.
        """
        self._set_suspended("suspend", True)
        release_finished()

    def resume(self) -> None:
        """Takes the memory again. All ranks call it. Graphs captured earlier then work."""
        self._set_suspended("resume", False)

    def memory_stats(self, *, gpu: bool = True) -> MemoryUsage:
        """This rank's GPU memory, or else its pinned host memory."""
        return MemoryUsage(*self._handle.memory_stats(bool(gpu)))

    def poll(self) -> bool:
        """Whether init and all issued work have ended. Raises any sticky error."""
        return self._handle.poll()

    def sync(self) -> None:
        """Waits for init and for all issued work."""
        try:
            self._handle.sync()
        finally:
            release_finished()

    def abort(self) -> None:
        """Ends every rank's waits with AbortedError."""
        self._handle.abort()

    def close(self) -> None:
        """Waits for init and for issued work, and leaves.

        It raises an error only if that may have cut GPU calls short, and was not raised before.
        """
        unchecked = self._handle.is_unchecked()
        failure: Error | None = None
        # Unlike the library's own waits in closing, these can be interrupted.
        for wait in (self.sync, self._handle.finish_tagged):
            try:
                wait()
            except Error as error:
                failure = failure or error
        self._handle.close()
        if failure and unchecked:
            raise failure


def init(**config: Unpack[Config]) -> Communicator:
    """Joins the job that a launcher started, or makes a communicator of one rank if none did."""
    with _new_handle("init") as handle:
        handle.init(_native(config))
    return Communicator(handle)


def launcher() -> Launcher:
    """The job that `init` would join. Its `local_rank` serves to choose a GPU beforehand."""
    name, size, local_rank = _core.launcher()
    return Launcher(name, None if size < 0 else size, None if local_rank < 0 else local_rank)


def create_id() -> bytes:
    """The id of one new communicator. Send it to the ranks, and keep it secret.

    For ranks on several machines, this process must live until they have joined.
    """
    return _core.create_id()


def require_key(comm_id: bytes) -> bytes:
    """The id in a form that may be sent where others can read or replace it.

    Its creator calls this before sending it, and every rank before `init_rank`. Ranks on several
    machines must then also prove that they have the user's key, or `TUTTI_SECRET` if set.
    """
    return _core.require_key(bytes(memoryview(comm_id)))


def init_rank(comm_id: bytes, rank: int, size: int, **config: Unpack[Config]) -> Communicator:
    """Joins `size` threads or processes that pass the same id, in any order."""
    with _new_handle("init_rank") as handle:
        handle.init_rank(bytes(memoryview(comm_id)), rank, size, _native(config))
    return Communicator(handle)


def join(job_id: bytes | None = None, **config: Unpack[Config]) -> Communicator:
    """Waits until a running job admits this process with `grow`, even with `nonblocking`.

    The id is the job's first, or one from `job_id`. Without one, the environment names the job.
    """
    with _new_handle("join") as handle:
        handle.join(None if job_id is None else bytes(memoryview(job_id)), _native(config))
    return Communicator(handle)


def init_with(
    allgather: Callable[[bytes], Iterable[bytes]], rank: int, size: int, **config: Unpack[Config]
) -> Communicator:
    """Joins ranks that already have an all-gather of bytes, such as mpi4py's `comm.allgather`."""
    with _new_handle("init_with") as handle:
        handle.init_with(lambda mine: b"".join(allgather(mine)), rank, size, _native(config))
    return Communicator(handle)


def gpu_problem() -> str | None:
    """Why GPU arrays do not work in this process, or None if they do."""
    try:
        _core.check_gpu()
    except Error as error:
        return str(error)
    return None
