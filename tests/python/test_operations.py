"""Every operation's results, against NumPy's."""

import array
import functools
import gc
import itertools
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from ranks import in_threads, on_ranks

import tutti

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [
    np.float16,
    np.float32,
    np.float64,
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
]
ORDERED = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}


def data_of(rank, shape=(6, 2)):
    return np.random.default_rng(rank).integers(-3, 4, shape).astype(np.float32)


def everyone(comm, shape=(6, 2)):
    return np.stack([data_of(rank, shape) for rank in range(comm.size)])


def same(got, wanted):
    assert_array_equal(got, wanted, strict=True)


def check_reductions(comm, parts, ops, wide=None):
    for name, function in ops.items():
        wanted = functools.reduce(function, parts.astype(wide or parts.dtype))
        same(comm.allreduce(parts[comm.rank], name), wanted.astype(parts.dtype))


@on_ranks
def test_every_type_and_operator(comm):
    values = everyone(comm, (50,))
    for dtype in [*INTEGERS, bool]:
        check_reductions(comm, values.astype(np.int64).astype(dtype), ORDERED | BITWISE)
    for dtype in FLOATS:
        check_reductions(comm, values.astype(dtype), ORDERED, wide=np.float64)
    for dtype in (np.complex64, np.complex128):
        check_reductions(comm, (values + 2j * values[::-1]).astype(dtype), {"sum": np.add})
    same(comm.allreduce(3 * values[comm.rank], " AVG "), values.sum(0))


@on_ranks
def test_new_and_given_results(comm):
    parts, rank = everyone(comm), comm.rank
    share = slice(2 * rank, 2 * rank + 2)
    on_root = lambda result: result if rank == 1 else None  # noqa: E731
    for call, wanted in [
        (comm.allreduce, parts.sum(0)),
        (functools.partial(comm.reduce, op="max", root=1), on_root(parts.max(0))),
        (comm.reduce_scatter, parts.sum(0)[share]),
        (comm.scan, parts[: rank + 1].sum(0)),
        (functools.partial(comm.exscan, op="min"), parts[:rank].min(0) if rank else None),
        (comm.allgather, parts),
        (comm.alltoall, parts[:, share].reshape(6, 2)),
        (functools.partial(comm.broadcast, root=2), parts[2]),
        (functools.partial(comm.gather, root=1), on_root(parts)),
        (functools.partial(comm.scatter, root=2), parts[2][share]),
    ]:
        data = data_of(rank)
        data.flags.writeable = False
        same(call(data), wanted)
        out = None if wanted is None else np.zeros_like(wanted)
        assert call(data, out=out) is out
        same(out, wanted)


@on_ranks
def test_in_place(comm):
    parts, rank = everyone(comm), comm.rank
    share = slice(2 * rank, 2 * rank + 2)
    for call, wanted in [
        (comm.allreduce, parts.sum(0)),
        (comm.reduce, parts.sum(0) if rank == 0 else parts[rank]),
        (comm.scan, parts[: rank + 1].sum(0)),
        (comm.exscan, parts[: max(rank, 1)].sum(0)),
        (comm.broadcast, parts[0]),
        (comm.alltoall, parts[:, share].reshape(6, 2)),
    ]:
        data = data_of(rank)
        call(data, out=data)
        same(data, wanted)
    data = data_of(rank)
    same(comm.reduce_scatter(data, out=data[share]), parts.sum(0)[share])
    same(comm.allgather(data[share], out=data), parts.sum(0))
    row = np.empty(2, np.float32)
    same(comm.scatter(parts[0, :3] if rank == 0 else None, out=row), parts[0, rank])


@on_ranks
def test_scalars_empty_arrays_and_plain_buffers(comm):
    same(comm.allreduce(np.float64(comm.rank)), np.array(3.0))
    same(comm.allreduce(ml_dtypes.bfloat16(1.5)), np.array(4.5, ml_dtypes.bfloat16))
    same(comm.allgather(np.int16(comm.rank)), np.arange(3, dtype=np.int16))
    same(comm.allgather(np.ones((0, 4))), np.ones((3, 0, 4)))
    assert comm.allgather(b"%d" % comm.rank, out=bytearray(3)) == b"012"
    same(comm.allreduce(np.ma.masked_equal([1, 2], 0)), np.array([3, 6]))
    numbers = array.array("i", [comm.rank, 1])
    assert comm.allreduce(numbers, out=numbers).tolist() == [3, 3]


@on_ranks
def test_strided_data(comm):
    parts = everyone(comm)
    for cut in [np.transpose, np.flip, np.asfortranarray, lambda a: np.broadcast_to(a[0], (3, 2))]:
        same(comm.allgather(cut(parts[comm.rank])), np.stack([cut(part) for part in parts]))
    data = data_of(comm.rank)
    same(comm.allreduce(data[::-1], out=data), parts.sum(0)[::-1])


@on_ranks
def test_variable_sizes(comm):
    counts, rank = [0, 4, 2], comm.rank
    pieces = [(1 + 1j) * data_of(other, (counts[other], 3)) for other in range(3)]
    same(comm.allgatherv(pieces[rank]), np.concatenate(pieces))
    same(comm.allgatherv(pieces[rank], np.array(counts)), np.concatenate(pieces))

    parts = everyone(comm)
    mine = slice(sum(counts[:rank]), sum(counts[: rank + 1]))
    same(comm.reduce_scatterv(parts[rank], counts, "min"), parts.min(0)[mine])
    wanted = parts[:, mine].reshape(-1, 2)
    same(comm.alltoallv(parts[rank], counts), wanted)
    same(comm.alltoallv(parts[rank], counts, [counts[rank]] * 3), wanted)


@on_ranks
def test_variable_sizes_with_a_root(comm):
    for counts, root in itertools.product([[0, 4, 2], [3, 0, 0], [0, 0, 0]], [0, 1]):
        pieces = [(1 + 1j) * data_of(rank, (counts[rank], 3)) for rank in range(3)]
        mine, whole, is_root = pieces[comm.rank], np.concatenate(pieces), comm.rank == root
        gathered, data = (whole, whole) if is_root else (None, whole[:0])
        for given in (None, counts, counts if is_root else None):
            same(comm.gatherv(mine, given, root), gathered)
            same(comm.scatterv(data, counts if is_root else given, root), mine)
        out = None if is_root else np.zeros_like(mine)
        same(comm.scatterv(gathered, counts if is_root else None, root, out=out), mine)
        with tutti.group():
            joined = comm.gatherv(mine, counts if is_root else None, root, out=np.zeros_like(whole))
            by_counts = comm.scatterv(data, counts, root)
            by_out = comm.scatterv(data, counts if is_root else None, root, out=np.zeros_like(mine))
        same(joined, gathered)
        same(by_counts, mine)
        same(by_out, mine)


@pytest.mark.parametrize(
    ("message", "at_fault", "call"),
    [
        (
            r"counts is \[1, 2\], but the ranks have \[1, 1\]",
            0,
            lambda c: c.gatherv(np.ones(1), None if c.rank else [1, 2]),
        ),
        (r"disagree: \[1, 2\] rows", 1, lambda c: c.scatterv(np.ones(3), [2, 1], out=np.ones(2))),
        (r"shape \(1, 3, 2\)", None, lambda c: c.gatherv(np.ones((1, 2 + c.rank, 3 - c.rank)))),
    ],
)
def test_ranks_that_disagree_on_rows(message, at_fault, call):
    def run(comm):
        if comm.rank == at_fault:
            with pytest.raises(tutti.ArgumentError, match=message):
                call(comm)
        with pytest.raises(tutti.MismatchError, match=message if at_fault is None else None):
            if comm.rank != at_fault:
                call(comm)
            comm.barrier()

    in_threads(run, 2)


def test_a_scan_has_the_bits_of_an_allreduce_on_fewer_ranks():
    def run(comm):
        data = np.random.default_rng(comm.rank).normal(size=100).astype(np.float32)
        inclusive, exclusive = comm.scan(data), comm.exscan(data)
        for last in range(comm.size):
            with comm.split(comm.rank <= last) as part:
                wanted = comm.broadcast(part.allreduce(data))
            if comm.rank in (last, last + 1):
                same(inclusive if comm.rank == last else exclusive, wanted)

    in_threads(run, 5)


@on_ranks
def test_list(comm):
    arrays = [data_of(comm.rank), None, np.arange(5), np.full(2, 1j)]
    comm.allreduce_list(arrays)
    same(arrays[0], everyone(comm).sum(0))
    same(arrays[2], 3 * np.arange(5))
    same(arrays[3], np.full(2, 3j))


@on_ranks
def test_premultiplied_sum(comm):
    with tutti.group():
        total = comm.allreduce(data_of(comm.rank), tutti.PremulSum(np.float32(comm.rank)))
    same(total, data_of(1) + 2 * data_of(2))


@on_ranks
def test_groups(comm):
    following, previous = (comm.rank + 1) % 3, (comm.rank - 1) % 3
    with tutti.group():
        comm.send(np.full(1 << 20, comm.rank), following)
        with tutti.group():
            received = comm.recv(np.empty(1 << 20, int), previous)
        total = comm.allreduce(comm.allreduce(np.ones(2)))
        comm.barrier()
    same(received, np.full(1 << 20, previous))
    same(total, np.full(2, 9.0))


def test_a_group_that_raises_starts_nothing(alone):
    out = np.zeros(1)
    with pytest.raises(KeyError), tutti.group():
        alone.allreduce(np.ones(1), out=out)
        raise KeyError
    alone.barrier()
    assert out[0] == 0


def test_one_thread_drives_two_ranks_in_the_background():
    comm_id = tutti.create_id()
    first, second = (tutti.init_rank(comm_id, rank, 2, nonblocking=True) for rank in range(2))
    with first, second:
        data = np.ones(1 << 16)
        kept = weakref.ref(data)
        with tutti.group(wait=False) as running:
            total = first.allreduce(data)
        with tutti.group(wait=False):
            unclaimed = first.allreduce(np.ones(1))
        del data
        gc.collect()
        assert kept() is not None
        assert not running.done() and not running.wait(0.05) and not first.poll()
        second.allreduce(np.ones(1 << 16))
        second.allreduce(np.ones(1))
        assert running.wait() and running.done()
        assert (total == 2).all() and kept() is None
        first.sync()
        assert unclaimed[0] == 2


@on_ranks
def test_split(comm):
    part = comm.split(None if comm.rank == 1 else 7, key=-comm.rank, timeout=30)
    if comm.rank == 1:
        assert part is None
        return
    with part:
        assert (part.size, part.rank) == (2, 1 - comm.rank // 2)
        assert [part.parent_rank(0), part.parent_rank(1), comm.parent_rank(0)] == [2, 0, None]
        same(part.allgather(np.int8(comm.rank)), np.int8([2, 0]))
        assert "allgather" in part.recent_calls(part.rank)[-1]


@on_ranks
def test_init_with(comm):
    def allgather(mine):
        return [comm.allgather(mine, out=bytearray(3 * len(mine)))]

    with tutti.init_with(allgather, comm.rank, 3) as other:
        assert other.allreduce(np.int32(other.rank)) == 3


def test_shared_memory_lives_as_long_as_its_arrays():
    def run(comm):
        data = np.frombuffer(tutti.alloc(1 << 20), np.float32)[1:]
        gc.collect()
        data[:] = comm.rank
        return comm.allreduce(data, out=data)

    def mappings():
        with open("/proc/self/maps") as maps:  # noqa: PTH123
            return [line.split()[0].split("-") for line in maps if "memfd:" in line]

    results = in_threads(run)
    assert all((result == 3).all() for result in results)
    starts = {f"{result.ctypes.data & -4096:x}" for result in results}
    assert starts <= {start for start, _ in mappings()}
    del results
    gc.collect()
    assert not starts & {start for start, _ in mappings()}


def test_the_fast_path_agrees_with_the_general_path():
    """Only a plain ndarray takes the fast path."""

    class Subclass(np.ndarray):
        pass

    def outcome(call, kind, shape, out_shape):
        data = data_of(call.__self__.rank, shape).view(kind) if shape else np.ones(()).view(kind)
        given = {"new": None, "data": data}
        out = given[out_shape] if out_shape in given else np.zeros(out_shape, data.dtype).view(kind)
        try:
            result = call(data, out=out)
        except tutti.ArgumentError as error:
            return str(error)
        assert result is None or out is None or result is out
        return result if result is None else (result.shape, result.tolist())

    def run(comm):
        calls = [comm.allreduce, comm.reduce_scatter, comm.allgather, comm.alltoall, comm.broadcast]
        calls += [comm.scan]
        # With more ranks, only some would refuse a bad `out`.
        calls += [comm.reduce, comm.gather, comm.scatter, comm.exscan] * (comm.size == 1)
        shapes = [(), (0,), (1,), (2,), (4,), (1, 2), (2, 1), (2, 2), (4, 2), (0, 2), (2, 2, 2)]
        for case in itertools.product(calls, shapes, [*shapes, "new", "data"]):
            call, *both = case
            assert outcome(call, np.ndarray, *both) == outcome(call, Subclass, *both), case

    for size in (1, 2):
        in_threads(run, size)
