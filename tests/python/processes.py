"""Ranks as processes that may be killed. They fork from a server that has imported PyTorch."""

import multiprocessing
import os
import signal
import time

import torch.distributed as dist

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["pytest", "torch", "torch._dynamo", "torchft"])
_LIMIT = 300
KILLED = -signal.SIGKILL
_shared = {}


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_here(is_victim, size):
    """The victim dies once all `size` ranks are here, and so fails none of their earlier calls."""
    if not is_victim:
        _shared["arrivals"].release()
        return
    for _ in range(size - 1):
        assert _shared["arrivals"].acquire(timeout=_LIMIT)
    die()


def store_of_rank_0(rank, size, timeout):
    """Its port is chosen as it is bound, so no other process can take it in between."""
    if rank != 0:
        return dist.TCPStore("127.0.0.1", _shared["ports"].get(), timeout=timeout)
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, timeout=timeout, wait_for_workers=False)
    for _ in range(size - 1):
        _shared["ports"].put(store.port)
    return store


def barrier(size):
    return _CONTEXT.Barrier(size, timeout=_LIMIT)


def _main(environment, shared, function, arguments):
    _shared.update(shared)
    os.environ.update(environment)
    function(*arguments)


class Processes:
    """Kills those that are left at its end. Their tracebacks go to stderr."""

    def __enter__(self):
        self._started = []
        self._shared = {"arrivals": _CONTEXT.Semaphore(0), "ports": _CONTEXT.SimpleQueue()}
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.join()

    def start(self, function, *arguments):
        process = _CONTEXT.Process(
            target=_main, args=(dict(os.environ), self._shared, function, arguments)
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
