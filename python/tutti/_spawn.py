"""Starts ranks as processes of this machine."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple, TypeVar

from tutti._communicator import Communicator, create_id, init_rank
from tutti._errors import AbortedError, ArgumentError, PeerLostError

Result = TypeVar("Result")

_MAX_RANKS = 1024
# After a failure, how long the other ranks have to notice it and clean up.
_GRACE_SECONDS = 2.0


class _Success(NamedTuple):
    pickled: bytes


class _Failure(NamedTuple):
    error: BaseException
    trace: str


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGKILL)


def _portable(error: BaseException) -> BaseException:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(repr(error))
    return error


def _join(pipe: Connection, rank: int, size: int) -> Communicator:
    """Joins over loopback, without restricting the communicators that are created later."""
    is_chosen = bool(os.environ.get("TUTTI_IFACE", "").strip())
    if not is_chosen:
        os.environ["TUTTI_IFACE"] = "lo"
    if rank == 0:
        pipe.send(create_id())
    comm = init_rank(pipe.recv(), rank, size)
    if not is_chosen:
        del os.environ["TUTTI_IFACE"]
    return comm


def _run_rank(pipe: Connection, rank: int, size: int, job: bytes) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # These ranks are not those of a `tutti run` that may have started the parent.
    os.environ.pop("TUTTI_EVENTS", None)
    try:
        function, args = pickle.loads(job)
        with _join(pipe, rank, size) as comm:
            # Not by the pipe's own pickler, with which tensors would not outlive this process.
            result = _Success(pickle.dumps(function(comm, *args)))
        pipe.send(result)
    except BaseException as error:
        pipe.send(_Failure(_portable(error), traceback.format_exc()))


def _exit_failure(rank: int, process: BaseProcess) -> _Failure:
    process.join(_GRACE_SECONDS)
    code = process.exitcode or 0
    how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
    return _Failure(PeerLostError(f"rank {rank} {how} before it returned", [rank]), "")


def _collect(
    pipes: list[Connection], processes: list[BaseProcess]
) -> tuple[dict[int, Any], dict[int, _Failure]]:
    results: dict[int, Any] = {}
    failures: dict[int, _Failure] = {}
    running: dict[Any, int] = {pipe: rank for rank, pipe in enumerate(pipes)}
    deadline = None
    while running:
        ready: list[Any] = wait(running, deadline and max(deadline - time.monotonic(), 0))
        if not ready:
            break
        for pipe in ready:
            rank = running[pipe]
            try:
                message = pipe.recv()
            except (EOFError, ConnectionError):
                message = _exit_failure(rank, processes[rank])
            if isinstance(message, bytes):
                _forward_id(message, pipes)
                continue
            del running[pipe]
            if isinstance(message, _Failure):
                failures[rank] = message
                deadline = deadline or time.monotonic() + _GRACE_SECONDS
            else:
                results[rank] = pickle.loads(message.pickled)
    return results, failures


def _forward_id(comm_id: bytes, pipes: list[Connection]) -> None:
    for pipe in pipes:
        with contextlib.suppress(ConnectionError):  # the next read reports the cause
            pipe.send(comm_id)


def _root_cause(failures: dict[int, _Failure]) -> BaseException:
    """The first failure that is not just a rank's reaction to another's."""

    def is_reaction(rank: int) -> bool:
        error, trace = failures[rank]
        return bool(trace) and isinstance(error, PeerLostError | AbortedError)

    rank = min(failures, key=is_reaction)
    error, trace = failures[rank]
    if trace:
        error.add_note(f"It was raised in rank {rank}:\n{trace.rstrip()}")
    return error


def spawn(function: Callable[..., Result], size: int, *args: object) -> list[Result]:
    """Runs `function(comm, *args)` in `size` new processes, and returns their results by rank.

    If a rank fails, the others are ended and its exception is raised here. As with
    `multiprocessing`, the function must be importable, and a script must keep this call under
    `if __name__ == "__main__":`.
    """
    if not 1 <= size <= _MAX_RANKS:
        raise ArgumentError(f"size is {size}, but must be from 1 to {_MAX_RANKS}")
    job = pickle.dumps((function, args))
    context = multiprocessing.get_context("spawn")
    pipes: list[Connection] = []
    processes: list[BaseProcess] = []
    results: dict[int, Result] = {}
    try:
        for rank in range(size):
            mine, theirs = context.Pipe()
            pipes.append(mine)
            with theirs:
                process = context.Process(target=_run_rank, args=(theirs, rank, size, job))
                process.start()
            processes.append(process)
        results, failures = _collect(pipes, processes)
        if failures:
            raise _root_cause(failures)
    finally:
        _end(processes, wait_for_exit=len(results) == size)
        for pipe in pipes:
            pipe.close()
    return [results[rank] for rank in range(size)]


def _end(processes: list[BaseProcess], wait_for_exit: bool) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    for process in processes:
        process.join(None if wait_for_exit else max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()
