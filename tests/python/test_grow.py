"""Newcomers to a running job."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from ranks import TIMEOUT, in_threads

import tutti


def newcomer(job_id, **config):
    with tutti.join(job_id, timeout=TIMEOUT, **config) as comm:
        assert (comm.rank, comm.size) == (2, 3)
        assert [comm.parent_rank(rank) for rank in range(3)] == [0, 1, None]
        return comm.allreduce(comm.rank)


@pytest.mark.parametrize("nonblocking", [False, True])
def test_a_newcomer_is_admitted(nonblocking):
    joins = []

    def member(comm):
        assert comm.grow() is None
        comm.barrier()
        if comm.rank == 1:
            joins.append(pool.submit(newcomer, comm.job_id(), nonblocking=nonblocking))
        assert comm.grow(max_size=2) is None
        while (grown := comm.grow(3)) is None:
            comm.barrier()
            time.sleep(0.001)
        with pytest.raises(tutti.AbortedError, match="has grown"):
            comm.barrier()
        with grown:
            assert (grown.rank, grown.size) == (comm.rank, 3)
            return grown.allreduce(grown.rank)

    with ThreadPoolExecutor(1) as pool:
        assert in_threads(member, size=2) == [3, 3]
    assert joins[0].result() == 3


def test_bad_arguments(alone):
    with pytest.raises(tutti.ArgumentError, match="max_size is 0"):
        alone.grow(0)
    with pytest.raises(TypeError):
        alone.grow(2.5)
    with pytest.raises(tutti.ArgumentError, match="cannot be in a group"), tutti.group():
        alone.grow()
    with pytest.raises(tutti.ArgumentError, match="this one has 3"):
        tutti.join(b"abc")
    with pytest.raises(tutti.ArgumentError, match="nothing names the job"):
        tutti.join()
    with pytest.raises(tutti.TimedOutError, match="to join a job"):
        tutti.join(alone.job_id(), timeout=0.1)
    assert alone.grow(2**40) is None
