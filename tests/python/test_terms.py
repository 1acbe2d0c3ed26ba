"""Sums over terms and the accumulator, held against all-reduces on as many ranks as terms."""

import array
import contextlib
import functools
import gc
import itertools
import threading

import numpy as np
import pytest
import torch
from ranks import in_threads, on_ranks

import tutti

TERMS = 12


def term(number, dtype=np.float32, shape=(60, 7)):
    """Their magnitudes differ, so the order of a sum shows in its bits."""
    values = np.random.default_rng(number).standard_normal(shape) * 4.0 ** (number % 4)
    return (
        values.astype(dtype) if np.dtype(dtype).kind != "c" else (values * (1 + 2j)).astype(dtype)
    )


@functools.cache
def wanted(op="sum", dtype=np.float32, shape=(60, 7), terms=TERMS):
    return in_threads(lambda comm: comm.allreduce(term(comm.rank, dtype, shape), op), terms)[0]


def same(got, expected):
    got = np.asarray(got)
    assert (got.dtype, got.shape, got.tobytes()) == (
        expected.dtype,
        expected.shape,
        expected.tobytes(),
    )


def test_the_order_of_these_terms_matters():
    assert not np.array_equal(sum(map(term, range(TERMS))), wanted())


def test_divide_terms(alone):
    assert tutti.divide_terms(12, 5) == [3, 3, 2, 2, 2]
    assert tutti.divide_terms(2, 3) == [1, 1, 0]
    assert in_threads(lambda comm: comm.own_terms(4)) == [range(2), range(2, 3), range(3, 4)]
    assert alone.own_terms(np.int64(3)) == alone.own_terms(np.array([3])) == range(3)
    for total, size in [(0, 1), (1, 0), (-1, 2)]:
        with pytest.raises(tutti.ArgumentError, match="cannot divide"):
            tutti.divide_terms(total, size)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
@pytest.mark.parametrize(
    ("size", "terms"),
    [*((size, TERMS) for size in range(1, 6)), (3, [0, 11, 1]), (4, [5, 0, 0, 7])],
)
def test_the_bits_do_not_depend_on_the_ranks(size, terms, convert):
    whole, like = wanted(), convert(term(0))

    def run(comm):
        share = np.split(whole, size)[comm.rank]
        data = [convert(term(number)) for number in comm.own_terms(terms)]
        total = comm.allreduce_terms(data, terms, like=like)
        assert type(total) is type(like)
        same(total, whole)
        same(comm.allreduce_terms(iter(data), like=like), whole)
        same(comm.reduce_scatter_terms(data, terms, like=like), share)
        same(comm.reduce_scatter_terms(data, terms, out=convert(share * 0)), share)

        accumulator, reused = tutti.Accumulator(like), np.empty_like(whole)
        for number in accumulator.begin(comm, terms):
            reused[...] = term(number)
            accumulator.add(convert(reused))
        same(accumulator.allreduce(), whole)
        same(accumulator.reduce_scatter(), share)
        # The two forms match each other, and `out` may be a term.
        out = data[-1] if data else convert(reused)
        reduce = (
            accumulator.allreduce
            if comm.rank % 2
            else functools.partial(comm.allreduce_terms, data, terms)
        )
        assert reduce(out=out) is out
        same(out, whole)

    in_threads(run, size)


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        ("avg", np.float16),
        ("sum", np.float16),
        ("prod", np.float64),
        ("avg", np.int8),
        ("bxor", np.int64),
        ("max", np.float32),
        ("avg", np.complex64),
        ("prod", np.bool_),
    ],
)
def test_types_and_operators(op, dtype):
    whole = wanted(op, dtype)

    def run(comm):
        accumulator = tutti.Accumulator(whole, op)
        data = [term(number, dtype) for number in accumulator.begin(comm, TERMS)]
        for one in data:
            accumulator.add(one)
        same(accumulator.allreduce(), whole)
        same(comm.allreduce_terms(data, TERMS, op), whole)

    in_threads(run, 5)


@on_ranks
def test_a_premultiplied_sum(comm):
    accumulator = tutti.Accumulator(np.ones(2), tutti.PremulSum(np.array(comm.rank + 1.0)))
    gc.collect()
    for _ in accumulator.begin(comm, 4):
        accumulator.add(np.ones(2))
    assert accumulator.allreduce().tolist() == [7, 7]


@on_ranks
def test_other_kinds_of_data(comm):
    numbers = comm.own_terms([2, 0, 1])
    total = comm.allreduce_terms([[0.1, 0.2, 0.3][number] for number in numbers], like=0.0)
    assert type(total) is float and total == comm.allreduce([0.1, 0.2, 0.3][comm.rank])
    scalar = comm.allreduce_terms([np.float32(n) for n in numbers], op="avg", like=np.float32(0))
    assert type(scalar) is np.float32 and scalar == 1
    out = array.array("i", [9, 9])
    comm.allreduce_terms([array.array("i", [n, 1]) for n in numbers], out=out)
    assert out.tolist() == [3, 3]
    rows = np.arange(18.0).reshape(6, 3).T[numbers.start : numbers.stop]  # each is strided
    assert comm.allreduce_terms(rows, like=np.empty(6)).tolist() == [3, 12, 21, 30, 39, 48]
    assert comm.allreduce_terms([np.empty((0, 2))], 3).shape == (0, 2)
    row = np.empty(2)
    assert comm.reduce_scatter_terms([np.ones((3, 2))], 3, out=row).tolist() == [3, 3]


def train(comm, device="cpu", dtype=torch.float32):
    generator = torch.Generator().manual_seed(1)
    parameters = [
        torch.randn(shape, generator=generator).to(device, kind).requires_grad_()
        for shape, kind in [((8, 5), dtype), ((5,), torch.bfloat16), ((), dtype), ((3,), dtype)]
    ]
    weight, bias, scale, _ = parameters
    accumulator, optimizer = (
        tutti.Accumulator(iter(parameters), "avg"),
        torch.optim.Adam(parameters),
    )
    for _ in range(3):
        batches = torch.randn(TERMS, 4, 8, generator=generator).to(device, dtype)
        for number in accumulator.begin(comm, TERMS):
            loss = (scale * (batches[number] @ weight + bias).tanh()).square().mean()
            accumulator.add(torch.autograd.grad(loss, parameters, materialize_grads=True))
        for parameter, gradient in zip(parameters, accumulator.allreduce(), strict=True):
            parameter.grad = gradient
        optimizer.step()
    assert weight.grad.any()
    return tuple(
        itertools.chain(*(p.flatten().tolist() + p.grad.flatten().tolist() for p in parameters))
    )


def test_training_gives_the_same_weights_on_any_ranks():
    assert len({weights for size in (1, 2, 5, 13) for weights in in_threads(train, size)}) == 1


def test_an_accumulator_outlives_a_fault():
    whole, begun = wanted(), threading.Barrier(3, timeout=60)

    def run(comm):
        accumulator = tutti.Accumulator([whole, whole])
        for number in accumulator.begin(comm, TERMS):
            accumulator.add([term(number), term(number)])
        begun.wait()
        if comm.rank == 0:
            return comm.abort()
        with pytest.raises(tutti.AbortedError):
            accumulator.allreduce()
        with comm.shrink([0]) as survivors:
            comm.close()
            for call in (accumulator.allreduce, lambda: accumulator.add([whole, whole])):
                with pytest.raises(tutti.ArgumentError, match="the communicator is closed"):
                    call()
            for number in accumulator.begin(survivors, TERMS):
                accumulator.add([term(number), term(number)])
            for total in accumulator.allreduce():
                same(total, whole)
        return None

    in_threads(run)


def test_a_group_keeps_the_terms_and_the_sums(pair):
    (first, second), whole = pair, wanted()
    accumulator = tutti.Accumulator(whole)
    for number in accumulator.begin(first, TERMS):
        accumulator.add(term(number))
    data = [torch.tensor(term(number)) for number in first.own_terms(TERMS)]
    with tutti.group(wait=False) as running:
        totals = [accumulator.allreduce(), first.allreduce_terms(data, TERMS)]
        with pytest.raises(tutti.ArgumentError, match="cannot be in a group"):
            accumulator.begin(first, TERMS)
    with pytest.raises(tutti.ArgumentError, match="a group still uses"):
        accumulator.begin(first, TERMS)
    with pytest.raises(RuntimeError, match="not resizable"):
        data[-1].untyped_storage().resize_(0)
    del data, accumulator
    gc.collect()
    clutter = [np.full_like(whole, np.nan) for _ in range(50)]
    for _ in totals:
        same(second.allreduce_terms(map(term, second.own_terms(TERMS)), TERMS), whole)
    running.wait()
    for total in totals:
        same(total, whole)
    del clutter


ONE = np.ones((2, 2), np.float32)


@pytest.mark.parametrize(
    ("data", "keywords", "text"),
    [
        ([ONE], {"terms": 2}, "data has 1 terms, but rank 0 must give 2"),
        ([ONE], {"terms": [1, 0]}, "a number for each of 1 ranks"),
        ([ONE], {"terms": [-1]}, "a number for each of 1 ranks"),
        ([ONE], {"terms": 1 << 70}, "at most 65536 terms"),
        ([], {"like": ONE}, "no rank has a term"),
        ([], {}, "like or out must show"),
        ([ONE, ONE[0]], {}, r"data\[1\] has shape \(2,\), but data\[0\] has \(2, 2\)"),
        ([ONE, ONE.astype(int)], {}, r"data\[1\] has dtype int64"),
        ([ONE], {"out": ONE[0]}, "out has shape"),
        ([ONE], {"op": "band"}, "float32 has only"),
        ([ONE], {"stream": 0}, "takes no stream"),
        ([1, 2], {}, "floats"),
        ([0.5], {"out": ONE}, "neither out nor stream"),
    ],
)
def test_refused_sums(alone, data, keywords, text):
    with pytest.raises((tutti.ArgumentError, tutti.UnsupportedError), match=text):
        alone.allreduce_terms(data, **keywords)
    assert alone.allreduce_terms([1.0, 2.0]) == 3


def test_an_accumulators_refusals_change_nothing(alone):
    def refuses(text, call, *arguments, **keywords):
        with pytest.raises(tutti.ArgumentError, match=text):
            call(*arguments, **keywords)

    refuses("empty list", tutti.Accumulator, [])
    refuses("is a number", tutti.Accumulator, 0.5)
    refuses("not reduced", tutti.Accumulator, np.array(["a"]))
    like = [torch.ones(2), torch.ones(())]
    accumulator = tutti.Accumulator(like)
    refuses("begin first", accumulator.add, like)
    refuses("begin first", accumulator.allreduce)
    accumulator.begin(alone, 2)
    accumulator.add(like)
    refuses("only 1 of this rank's 2 terms", accumulator.allreduce)
    refuses("must be a list", accumulator.add, like[0])
    refuses("has 1 arrays, but like had 2", accumulator.add, like[:1])
    refuses(r"term\[1\] is None", accumulator.add, [like[0], None])
    refuses(r"term\[1\] has shape", accumulator.add, [like[0], like[0]])
    refuses(r"term\[1\] has dtype float64", accumulator.add, [like[0], like[1].double()])
    accumulator.add(like)
    refuses("have all been added", accumulator.add, like)
    refuses(r"out\[1\] has shape", accumulator.allreduce, out=[torch.ones(2), torch.ones(2)])
    refuses(r"like\[1\] is a scalar", accumulator.reduce_scatter)
    refuses("takes no stream", accumulator.allreduce, stream=0)
    assert [total.tolist() for total in accumulator.allreduce()] == [[2, 2], 2]
    like[0].data = torch.ones(2, dtype=torch.float16)
    refuses("has dtype float16", accumulator.allreduce)
    refuses("a number for each", accumulator.begin, alone, [1, 1])
    refuses("begin first", accumulator.allreduce)


def accumulated(comm, data):
    accumulator = tutti.Accumulator(data)
    accumulator.begin(comm, comm.size)
    accumulator.add(data)
    return accumulator


def after_a_refused_begin(comm):
    accumulator = accumulated(comm, ONE)
    with pytest.raises(tutti.ArgumentError):
        accumulator.begin(comm, [1, 1, 1])
    accumulator.allreduce()


@pytest.mark.parametrize(
    ("odd_call", "text"),
    [
        (lambda comm: comm.allreduce_terms([ONE.reshape(4, 1)], 2), r"\(4, 1\)"),
        (lambda comm: accumulated(comm, ONE.reshape(4, 1)).allreduce(), r"\(4, 1\)"),
        (lambda comm: comm.allreduce_terms([ONE.view(np.complex64)], 2), "complex64"),
        (lambda comm: comm.allreduce_terms([ONE, ONE], [0, 2]), "terms"),
        (lambda comm: comm.allreduce_terms([], 2), "skipped"),
        (lambda comm: accumulated(comm, ONE).allreduce(out=ONE[0]), "skipped"),
        (after_a_refused_begin, "skipped"),
    ],
)
def test_ranks_that_disagree(odd_call, text):
    def run(comm):
        with pytest.raises(tutti.MismatchError, match=text):
            if comm.rank == 0:
                comm.allreduce_terms([ONE], 2)
            with contextlib.suppress(tutti.ArgumentError):
                odd_call(comm)
            comm.allreduce_terms([ONE], 2)

    in_threads(run, 2)


@pytest.mark.usefixtures("gpu")
class TestCuda:
    def test_training_gives_the_same_weights_on_any_ranks(self):
        runs = (in_threads(lambda comm: train(comm, "cuda"), size, device=0) for size in (1, 2, 5))
        assert len(set(itertools.chain(*runs))) == 1

    @pytest.mark.parametrize("terms", [TERMS, [0, 11, 1]])
    def test_the_hosts_bits_on_any_stream(self, terms):
        whole = wanted()

        def late(number):
            tensor = torch.tensor(term(number), device="cuda")
            torch.cuda._sleep(10_000_000)
            return tensor + 0

        def run(comm):
            like, share = late(0), np.split(whole, 3)[comm.rank]
            accumulator = tutti.Accumulator(like)
            with pytest.raises(tutti.ArgumentError, match="both be on the GPU"):
                accumulator.begin(comm, terms)
                accumulator.add(like.cpu())
            for stream in (None, torch.cuda.Stream()):
                for number in accumulator.begin(comm, terms):
                    accumulator.add(late(number), stream=stream)
                data = [late(number) for number in comm.own_terms(terms)]
                results = [
                    accumulator.allreduce(stream=stream),
                    comm.allreduce_terms(data, terms, like=like, stream=stream),
                    accumulator.reduce_scatter(stream=stream),
                    comm.reduce_scatter_terms(data, terms, like=like, stream=stream),
                ]
                del data
                comm.sync()
                for got, expected in zip(results, [whole, whole, share, share], strict=True):
                    same(got.cpu(), expected)

        in_threads(run, device=0)
