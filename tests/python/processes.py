"""Ranks as processes that may be killed. They fork from a server that has imported PyTorch."""

import multiprocessing
import os
import signal
import socket
import time

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pytest", "torch", "torch._dynamo", "torchft"])
_LIMIT = 300
KILLED = -signal.SIGKILL
_shared = {}


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_here(is_victim, size):
    """All `size` ranks call it. The victim dies once the others are here, and so in no earlier call."""
    if not is_victim:
        _shared["arrivals"].release()
        return
    for _ in range(size - 1):
        assert _shared["arrivals"].acquire(timeout=_LIMIT)
    die()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def barrier(size):
    return _CONTEXT.Barrier(size, timeout=_LIMIT)


def _main(environment, arrivals, function, arguments):
    _shared["arrivals"] = arrivals
    os.environ.update(environment)
    function(*arguments)


class Processes:
    """Kills those that are left at its end. Their tracebacks go to stderr."""

    def __enter__(self):
        self._started, self._arrivals = [], _CONTEXT.Semaphore(0)
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.join()

    def start(self, function, *arguments):
        process = _CONTEXT.Process(
            target=_main, args=(dict(os.environ), self._arrivals, function, arguments)
        )
        process.start()
        self._started.append(process)
        return process

    def wait_until(self, condition):
        """Or until one has failed."""
        deadline = time.monotonic() + _LIMIT
        while not condition():
            assert {process.exitcode for process in self._started} <= {None, 0, KILLED}
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def exit_codes(self):
        self.wait_until(lambda: not any(process.is_alive() for process in self._started))
        return [process.exitcode for process in self._started]


def run(function, size, *arguments, killed=()):
    """Runs function(rank, size, *arguments), which must succeed on all ranks but those killed."""
    with Processes() as processes:
        for rank in range(size):
            processes.start(function, rank, size, *arguments)
        assert processes.exit_codes() == [KILLED * (rank in killed) for rank in range(size)]
