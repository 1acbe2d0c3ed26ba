"""Python's and NumPy's scalars."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest
from ranks import in_threads, on_ranks

import tutti

ARITHMETIC = {"sum": operator.add, "prod": operator.mul, "min": min, "max": max}
BITWISE = {"band": operator.and_, "bor": operator.or_, "bxor": operator.xor}
LARGEST, SMALLEST = 2**63 - 1, -(2**63)


def same(got, wanted):
    assert (got, type(got)) == (wanted, type(wanted))


@on_ranks
def test_reductions_give_what_python_would(comm):
    for values, ops in [
        ([3, -5, 2**40 + 1], ARITHMETIC | BITWISE),
        ([LARGEST, LARGEST, 7], ARITHMETIC | BITWISE),
        ([SMALLEST, SMALLEST, -1], ARITHMETIC | BITWISE),
        ([4, 0, -4], ARITHMETIC),
        ([0.5, -2.0, 8.25], ARITHMETIC),
        ([1j, 2 + 0j, 3 - 4j], {"sum": operator.add}),
        ([True, False, True], {"sum": operator.add, "min": min, "max": max} | BITWISE),
    ]:
        mine = values[comm.rank]
        for op, function in ops.items():
            wanted = functools.reduce(function, values)
            same(comm.allreduce(mine, op), wanted)
            same(comm.reduce(mine, op, 1), wanted if comm.rank == 1 else None)
            prefixes = [None, *itertools.accumulate(values, function)]
            assert (comm.exscan(mine, op), comm.scan(mine, op)) == tuple(prefixes[comm.rank :][:2])
        same(comm.allreduce(mine, " Avg"), sum(values) / 3)
        same(comm.scan(mine, "avg"), sum(values[: comm.rank + 1]) / (comm.rank + 1))
    assert comm.exscan(comm.rank + 1, "avg") == [None, 1, 1.5][comm.rank]
    same(comm.allreduce(comm.rank > 0, "prod"), False)
    same(comm.allreduce(2.0, tutti.PremulSum(float(comm.rank))), 6.0)


@on_ranks
def test_floats_have_the_bits_of_arrays(comm):
    mine = [0.1, 1e17, -1e17][comm.rank]
    same(comm.allreduce(mine), comm.allreduce(np.array([mine])).item())
    assert math.isnan(comm.allreduce(math.nan if comm.rank == 1 else 1.0))
    assert comm.allreduce(np.float64(1) if comm.rank else 0.0) == 2


@on_ranks
def test_numbers_are_moved(comm):
    for values in ([0, SMALLEST, LARGEST], [0.0, 0.1, math.inf], [False, True, True], [0j, 1j, 2j]):
        mine = values[comm.rank]
        for root in range(3):
            same(comm.broadcast(mine, root), values[root])
        for got, wanted in zip(comm.allgather(mine), values, strict=True):
            same(got, wanted)
        assert comm.gather(mine, 2) == (values if comm.rank == 2 else None)
        with tutti.group():
            comm.send(mine, (comm.rank + 1) % 3)
            received = comm.recv(np.empty((), type(mine)), (comm.rank - 1) % 3)
        same(received.item(), values[comm.rank - 1])


@on_ranks
def test_numpy_scalars_keep_their_dtype(comm):
    same(comm.allreduce(np.float32(0.5)), np.float32(1.5))
    same(comm.reduce(np.int8(2), "prod"), None if comm.rank else np.int8(8))
    same(comm.broadcast(np.datetime64(comm.rank, "D"), 2), np.datetime64("1970-01-03"))
    with tutti.group():
        total = comm.allreduce(np.float64(1))
    same(total, np.array(3.0))


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("allreduce", (1,), (0.5,)),
        ("allreduce", (sum([]), "max"), (0.5, "max")),
        ("allreduce", (1, "sum"), (1, "avg")),
        ("allreduce", (1,), (np.ones(2, np.int64),)),
        ("allgather", (0,), (0.5,)),
    ],
)
def test_numbers_of_different_types(name, first, second):
    def run(comm):
        with pytest.raises(tutti.MismatchError) as caught:
            getattr(comm, name)(*(second if comm.rank else first))
        return caught.value

    error = in_threads(run, 2)[0]
    assert " on int" in str(error) and "passed a Python int" in error.__notes__[0]


def in_a_group(comm):
    with tutti.group():
        comm.allreduce(1)


@on_ranks
def test_refused(comm):
    for message, call in [
        ("does not fit int64", lambda: comm.allreduce(LARGEST + 1)),
        ("does not fit int64.*broadcast_object", lambda: comm.broadcast(SMALLEST - 1)),
        ("does not fit int64", lambda: comm.send(10**5000, 0)),
        ("neither out nor stream", lambda: comm.allreduce(1, out=np.zeros(1, int))),
        ("number, which is read-only", lambda: comm.recv(0, 0)),
        ("number, which is read-only", lambda: comm.allreduce_list([1.0])),
        ("needs a float or an array", lambda: comm.allreduce(1, tutti.PremulSum(2))),
        ("one of sum, prod", lambda: comm.allreduce(1, "mean")),
        ("root is 3", lambda: comm.reduce(1, root=3)),
        ("cannot be in a group", lambda: in_a_group(comm)),
    ]:
        with pytest.raises(tutti.ArgumentError, match=message):
            call()
        assert comm.allreduce(1) == 3
