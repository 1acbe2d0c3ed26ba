"""Ranks that leave a call out, or pass arrays that differ, must never get a wrong result."""

import contextlib
import threading
import time

import numpy as np
import pytest
from ranks import in_threads, on_ranks

import tutti

ONES = np.ones(4)
FIXED_SIZE = ["allreduce", "reduce", "reduce_scatter", "allgather", "alltoall"]
FIXED_SIZE += ["broadcast", "gather", "scatter"]


class Subclass(np.ndarray):
    """Takes the general path, where a plain array takes the fast path."""


def raising_group(comm, nested):
    outer = tutti.group() if nested else contextlib.nullcontext()
    with outer, contextlib.suppress(KeyError), tutti.group():
        comm.send(ONES, comm.rank)
        comm.allreduce(ONES)
        raise KeyError


def refused_in_a_group(comm):
    with tutti.group(), contextlib.suppress(tutti.ArgumentError):
        comm.allreduce(ONES, "mean")


def group_that_cannot_start(comm):
    with tutti.group():
        comm.broadcast(ONES, 1 << 32)


# Each leaves out exactly one collective.
LEFT_OUT = {
    "empty": lambda c: c.allreduce(np.ones(0)),
    "empty list": lambda c: c.allreduce_list([]),
    "absent": lambda c: c.allreduce_list([None, None]),
    "bad list": lambda c: c.allreduce_list([ONES.copy(), "text"]),
    "no array": lambda c: c.allreduce([1.0]),
    "masked": lambda c: c.allreduce(np.ma.masked_equal(ONES, 1)),
    "refused by the library": lambda c: c.broadcast(ONES, 5),
    "refused by the extension": lambda c: c.broadcast(ONES, 1 << 32),
    "raising group": lambda c: raising_group(c, False),
    "raising inner group": lambda c: raising_group(c, True),
    "refused in a group": refused_in_a_group,
    "group that cannot start": group_that_cannot_start,
    "barrier": lambda c: c.barrier(stream="none"),
    "split": lambda c: c.split(-1),
    "split's keyword": lambda c: c.split(0, timeout="long"),
    **{name: lambda c, name=name: getattr(c, name)("text") for name in FIXED_SIZE},
    "allgatherv": lambda c: c.allgatherv("text"),
    "allgatherv's counts": lambda c: c.allgatherv(ONES, [1]),
    "reduce_scatterv": lambda c: c.reduce_scatterv(ONES, [1]),
    "alltoallv": lambda c: c.alltoallv(ONES, [1]),
    "alltoallv's counts": lambda c: c.alltoallv(ONES, [2, 2], [1]),
}


def leave_out(comm, name):
    with contextlib.suppress(tutti.ArgumentError, TypeError):
        LEFT_OUT[name](comm)


@pytest.mark.parametrize("name", LEFT_OUT)
def test_left_out_on_one_rank(name):
    def run(comm):
        if comm.rank == 1:
            leave_out(comm, name)
        with pytest.raises(tutti.MismatchError, match="rank 1 called") as caught:
            comm.allreduce(ONES)
        assert caught.value.ranks == (1,)

    in_threads(run, 2)


def test_left_out_on_all_ranks_in_any_way():
    def run(comm):
        for name in LEFT_OUT:
            leave_out(comm, name if comm.rank else "empty")
            assert (comm.allreduce(ONES) == 2).all()
        with pytest.raises(TypeError):
            comm.send("text", 0) if comm.rank else comm.recv("text", 1)
        comm.barrier()

    in_threads(run, 2)


@pytest.mark.parametrize("name", ["allgatherv", "alltoallv"])
def test_refused_after_the_exchange_of_counts(name):
    def run(comm):
        call, counts = getattr(comm, name), [[2, 2]] * (name == "alltoallv")
        with pytest.raises(tutti.ArgumentError):
            call(ONES, *counts, out=np.ones(1))
        assert comm.allreduce(ONES)[0] == 2
        with pytest.raises(tutti.MismatchError, match=f"rank 1 called {name}"):
            with contextlib.suppress(tutti.ArgumentError):
                call(ONES, *counts, out=np.ones(1) if comm.rank else None)
            comm.barrier()

    in_threads(run, 2)


def test_the_rank_need_not_call_again(pair):
    leave_out(pair[1], "no array")
    with pytest.raises(tutti.MismatchError, match="rank 1 called allreduce"):
        pair[0].allreduce(ONES)


def test_refused_while_another_thread_calls(pair):
    thread = threading.Thread(target=pair[0].barrier)
    thread.start()
    while not pair[0].recent_calls(0):
        time.sleep(0.01)
    with pytest.raises(tutti.ArgumentError, match="another thread"):
        pair[0].allreduce(ONES)
    pair[1].barrier()
    thread.join()
    with pytest.raises(tutti.MismatchError, match="rank 0"):
        pair[1].allreduce(ONES)


CALLS = {
    **{name: lambda c, data, name=name: getattr(c, name)(data) for name in FIXED_SIZE},
    "allgatherv": lambda c, data: c.allgatherv(data),
    "reduce_scatterv": lambda c, data: c.reduce_scatterv(data, [1, 3]),
    "alltoallv": lambda c, data: c.alltoallv(data, [1, 3]),
    "list": lambda c, data: c.allreduce_list([np.ones(2), None, data, np.ones(2)]),
    "send": lambda c, data: c.recv(data, 0) if c.rank else c.send(data, 1),
}
DIFFERENT = {
    "shape": (np.ones((4, 2, 3)), np.ones((4, 3, 2)), r"2, 3\)", r"3, 2\)"),
    "type": (np.ones((4, 2), "f4"), np.ones((4, 2), "i4"), "float32|f32", "int32|i32"),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("difference", DIFFERENT)
def test_arrays_that_differ(call, difference):
    def run(comm):
        data = DIFFERENT[difference][comm.rank].copy()
        with pytest.raises(tutti.MismatchError) as caught:
            CALLS[call](comm, data.view(Subclass) if comm.rank else data)
            comm.barrier()
        for pattern in DIFFERENT[difference][2:]:
            caught.match(pattern)

    in_threads(run, 2)


@pytest.mark.parametrize(
    ("call", "arrays", "names"),
    [
        ("allgatherv", [np.array([5, 6, 7]), np.array([])], ["int64", "float64"]),
        ("allreduce", [np.ones(1, "c8"), np.ones(2, "f4")], ["complex64", "float32"]),
    ],
)
def test_types_that_only_python_tells_apart(call, arrays, names):
    def run(comm):
        with pytest.raises(tutti.MismatchError) as caught:
            CALLS[call](comm, arrays[comm.rank])
            comm.barrier()
        assert all(name in str(caught.value) for name in names)

    in_threads(run, 2)


@on_ranks
def test_arrays_that_match(comm):
    data = np.arange(6.0)
    for kind in (np.ndarray, Subclass):
        shaped = data.reshape((2, 3) if comm.rank else 6).view(kind)
        assert (comm.allreduce(shaped).ravel() == 3 * data).all()
        raw = [data, np.zeros(48, np.int8).view(kind), bytearray(48)][comm.rank]
        assert bytes(comm.broadcast(raw, out=raw)) == data.tobytes()
        out = np.zeros([(3, 2, 3), (6, 3), (3, 2, 3)][comm.rank]).view(kind)
        assert (comm.allgather(data.reshape(2, 3), out=out).reshape(3, 6) == data).all()
        out = np.zeros([(1, 2, 3), (2, 3), (1, 2, 3)][comm.rank]).view(kind)
        assert (comm.scatter(np.ones((3, 2, 3)) if comm.rank == 0 else None, out=out) == 1).all()


@on_ranks
def test_an_array_listed_twice(comm):
    data = np.ones((2, 3))
    comm.allreduce_list([data, None, data, data.ravel()])
    assert (data == 3).all()
    with pytest.raises(tutti.ArgumentError, match="0 and 1 overlap"):
        comm.allreduce_list([data, data[1]])
    with tutti.group():
        comm.allreduce(data, out=data)
        comm.allreduce(data, out=data)
    assert (data == 27).all()


@on_ranks
def test_integer_average(comm):
    for dtype, value in [(np.uint8, 200), (np.int32, 1798711200), (np.int64, -(2**63))]:
        for kind in (np.ndarray, Subclass):
            assert comm.allreduce(np.array([value], dtype).view(kind), "avg")[0] == value
