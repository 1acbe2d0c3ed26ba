"""Collectives on pickled objects."""

import threading

import numpy as np
import pytest
from ranks import in_threads, on_ranks

import tutti


def object_of(sender, receiver=0):
    return [None, {"to": receiver, "text": "é" * 100_000}, (2**100, {receiver})][sender]


@pytest.mark.parametrize("size", [1, 3])
def test_every_call(size):
    def run(comm):
        rank, ranks = comm.rank, range(size)
        everyone = [object_of(sender) for sender in ranks]
        assert comm.allgather_object(everyone[rank]) == everyone
        received = comm.alltoall_object(object_of(rank, receiver) for receiver in ranks)
        assert received == [object_of(sender, rank) for sender in ranks]
        for root in ranks:
            assert comm.broadcast_object(everyone[rank], root) == everyone[root]
            assert comm.gather_object(everyone[rank], root) == (everyone if rank == root else None)
            assert comm.scatter_object(everyone if rank == root else None, root) == everyone[rank]
        mine = np.arange(3)
        copy = comm.broadcast_object(mine)
        copy += 1
        assert (mine.tolist(), copy.tolist()) == ([0, 1, 2], [1, 2, 3])

    in_threads(run, size)


class NotLoadable:
    def __reduce__(self):
        return int, ("twelve",)


@on_ranks
def test_an_object_that_fails_leaves_nobody_waiting(comm):
    for bad, message, sender_fails in [
        (threading.Lock(), "rank 1 could not pickle its object: TypeError.*lock", True),
        (NotLoadable(), "cannot unpickle the object from rank 1: ValueError.*twelve", False),
    ]:
        mine = bad if comm.rank == 1 else 0
        for call, arguments, receivers in [
            (comm.broadcast_object, (mine, 1), [0, 1, 2]),
            (comm.allgather_object, (mine,), [0, 1, 2]),
            (comm.gather_object, (mine, 2), [2]),
            (comm.scatter_object, ([mine, 0, 0], 1), [0]),
            (comm.alltoall_object, ([0, 0, mine],), [2]),
        ]:
            if comm.rank in receivers or (comm.rank == 1 and sender_fails):
                with pytest.raises(tutti.PickleError, match=message) as caught:
                    call(*arguments)
                assert caught.value.ranks == (1,)
            else:
                call(*arguments)
            assert comm.allgather_object(comm.rank) == [0, 1, 2]


@on_ranks
def test_refused(comm):
    def in_a_group():
        with tutti.group():
            comm.broadcast_object(1)

    for message, call in [
        ("objects has 2 items", lambda: comm.alltoall_object([1, 2])),
        ("objects has 0 items", lambda: comm.scatter_object(None, comm.rank)),
        ("root is 3", lambda: comm.broadcast_object(1, 3)),
        ("root is -1", lambda: comm.gather_object(1, -1)),
        ("cannot be in a group", in_a_group),
    ]:
        with pytest.raises(tutti.ArgumentError, match=message):
            call()
        assert comm.broadcast_object(comm.rank, 2) == 2
    with pytest.raises(TypeError, match="not dict; Python objects need broadcast_object"):
        comm.broadcast({})


@pytest.mark.parametrize("data", [np.uint64(8), 8, 8.0])
def test_an_array_is_not_taken_for_a_pickle(data):
    def run(comm):
        with pytest.raises(tutti.MismatchError, match="pickle"):
            (comm.allgather_object if comm.rank else comm.allgather)(data)

    in_threads(run, 2)
