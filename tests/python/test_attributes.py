"""A communicator's name, timeout and memory."""

import math

import pytest
from ranks import TIMEOUT, in_threads

import tutti


def test_names():
    def check(comm):
        assert comm.name == "all" and "'all': rank" in repr(comm)
        comm.name = 'é"\0\n\udcff'
        assert comm.name == 'é"???'
        with pytest.raises(TypeError, match="must be a str, not int"):
            comm.name = 3
        with pytest.raises(tutti.UnsupportedError, match="256 bytes, but the most is 255"):
            comm.split(0, name="é" * 128)
        with comm.split(0, name="x" * 255) as named, comm.split(0) as plain:
            assert (named.name, named.timeout, plain.name) == ("x" * 255, TIMEOUT, "")

    in_threads(check, 2, name="all")


def test_timeouts():
    def check(comm):
        assert comm.timeout == TIMEOUT
        with pytest.raises(tutti.ArgumentError, match="the timeout is -1"):
            comm.timeout = -1
        comm.timeout = math.inf
        assert comm.timeout == 0

    in_threads(check, 2)


def test_a_new_timeout_and_name_are_in_the_error(pair):
    pair[0].name = "data"
    pair[0].timeout = 0.1
    with pytest.raises(tutti.TimedOutError, match=r'^communicator "data": call 1: barrier'):
        pair[0].barrier()


def test_suspension():
    def check(comm):
        assert comm.memory_stats() == tutti.MemoryUsage(0, 0, 0, suspended=False)
        with pytest.raises(tutti.ArgumentError, match="is not suspended"):
            comm.resume()
        with pytest.raises(tutti.ArgumentError, match="cannot be in a group"), tutti.group():
            comm.suspend()
        comm.suspend()
        assert comm.memory_stats().suspended and comm.memory_stats(gpu=False).suspended
        assert comm.allreduce(1) == 2
        comm.resume()
        assert not comm.memory_stats().suspended
        assert "resume()" in comm.recent_calls(comm.rank)[-1]

    in_threads(check, 2)
