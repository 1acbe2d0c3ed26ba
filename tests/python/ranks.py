"""Ranks as threads, which start far faster than processes."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import tutti

TIMEOUT = 60


def in_threads(function, size=3, **config):
    """Runs function(comm) on each rank, and returns the results."""
    comm_id = tutti.create_id()

    def run(rank):
        with tutti.init_rank(comm_id, rank, size, **{"timeout": TIMEOUT} | config) as comm:
            return function(comm)

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(run, rank) for rank in range(size)]
    errors = [future.exception() for future in futures if future.exception()]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, tutti.AbortedError))
    return [future.result() for future in futures]


def on_ranks(test):
    """Makes a test of a function of a communicator."""

    def run():
        in_threads(test)

    return run


def in_a_forked_child(function):
    """The text of the error that function() raises there, or "" if it hangs or raises none."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(20)
            function()
        except Exception as error:
            os.write(writer, str(error).encode())
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with os.fdopen(reader) as pipe:
        return pipe.read()
