"""PyTorch's tensors in the API of the package."""

import sys
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks
from torch._subclasses import FakeTensorMode
from torch.distributed.tensor import DTensor

import tutti
from tutti import _core


class Tagged(torch.Tensor):
    pass


@on_ranks
def test_types(comm):
    for dtype in (torch.bfloat16, torch.float16, torch.int64, torch.complex64, torch.float8_e5m2):
        data = torch.full((2, 3), comm.rank).to(dtype)
        total = comm.allreduce(data)
        assert (total.dtype, total.shape) == (dtype, (2, 3))
        assert (total.to(torch.complex64) == 3).all()


@on_ranks
def test_types_that_are_only_moved(comm):
    for dtype in (torch.float8_e4m3fnuz, torch.float8_e8m0fnu, torch.float4_e2m1fn_x2):
        joined = comm.allgatherv(torch.full((comm.rank, 2), comm.rank).byte().view(dtype))
        assert joined.dtype == dtype
        assert joined.view(torch.uint8).tolist() == [[1, 1], [2, 2], [2, 2]]


def test_types_that_are_only_moved_are_compared(pair):
    with pytest.raises(tutti.MismatchError, match="float8_e5m2fnuz"), tutti.group():
        pair[0].send(torch.ones(2).to(torch.float8_e5m2fnuz), 1)
        pair[1].recv(torch.ones(2).to(torch.float8_e5m2), 0)


OPERATIONS = ["allreduce", "allgather", "alltoall", "reduce_scatter", "broadcast"]


@pytest.mark.parametrize("kind", [torch.as_tensor, torch.nn.Parameter])
@pytest.mark.parametrize("name", OPERATIONS)
def test_plain_tensors_take_the_fast_path(alone, name, kind):
    data, call = kind(torch.arange(4).bfloat16().view(1, 4)), getattr(alone, name)
    references = sys.getrefcount(data), data._use_count()
    with mock.patch("tutti._collectives.view", side_effect=AssertionError):
        out = call(data)
        assert out.dtype == data.dtype and torch.equal(out.view(1, 4), data)
        assert call(data, out=out.zero_()) is out and torch.equal(out.view(1, 4), data)
    assert (sys.getrefcount(data), data._use_count()) == references


@on_ranks
def test_ranks_may_differ_in_their_paths(comm):
    data = (torch.arange(12) + comm.rank).bfloat16().view(3, 4)
    slow = data.as_subclass(Tagged)
    for call in (getattr(comm, name) for name in OPERATIONS):
        assert torch.equal(call(data if comm.rank else slow), call(slow))


@on_ranks
def test_the_flat_fast_path_ignores_shapes(comm):
    def call(kind, data, out):
        return _core.flat_fast_path(comm._handle, kind, data, out, None, "sum", 0)

    data = torch.arange(6.0).view([(2, 3), (3, 2), (1, 6, 1)][comm.rank])
    assert call(_core.ALLREDUCE, data, data) is data
    assert data.flatten().tolist() == [0, 3, 6, 9, 12, 15]
    share = call(_core.REDUCE_SCATTER, data, torch.empty(2, 1))
    assert share.tolist() == [[18 * comm.rank], [18 * comm.rank + 9]]
    ranks = call(_core.ALLGATHER, torch.tensor(comm.rank), torch.empty(1, 3, dtype=torch.int64))
    assert ranks.tolist() == [[0, 1, 2]]
    assert call(_core.ALLREDUCE, data, torch.empty(5)) is None
    assert call(_core.ALLREDUCE, torch.ones(2, 3).t(), data) is None


def test_a_copy_on_write_is_made_before_a_result_is_written(alone):
    original = torch.zeros(4)
    clone = original._lazy_clone()
    alone.allreduce(torch.ones(4), out=clone)
    assert (original.tolist(), clone.tolist()) == ([0] * 4, [1] * 4)


@on_ranks
def test_parameters_and_views_are_written_in_place(comm):
    weight = torch.nn.Parameter(torch.full((4, 1), float(comm.rank)))
    middle = weight[1:3].t()
    comm.broadcast(middle, 2, out=middle)
    assert weight.flatten().tolist() == [comm.rank, 2, 2, comm.rank]


@on_ranks
def test_strided_data(comm):
    data = torch.arange(6.0, requires_grad=True).view(2, 3).t()
    assert torch.equal(comm.allreduce(data), 3 * data)


@on_ranks
def test_libraries_mix(comm):
    out = comm.allgather(torch.tensor(comm.rank).numpy(), out=torch.zeros(3, dtype=torch.int64))
    assert out.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("message", "tensor"),
    [
        ("not contiguous", torch.ones(2, 3).t()),
        ("not contiguous", torch.ones(1).expand(4)),
        ("lazy view", torch.tensor([1j]).conj()),
        ("lazy view", torch.tensor([1j]).conj().imag),
        ("not a dense tensor", torch.ones(2).to_sparse()),
        ("not a dense tensor", torch.ones(2, device="meta")),
        ("not a dense tensor", torch.nested.nested_tensor([torch.ones(2)], layout=torch.jagged)),
        ("float8_e4m3fnuz can be sent, but not reduced", torch.ones(2).to(torch.float8_e4m3fnuz)),
    ],
)
def test_refused(alone, message, tensor):
    with pytest.raises(tutti.ArgumentError, match=message):
        alone.allreduce(tensor, out=tensor)


@on_ranks
def test_lazy_views_as_data(comm):
    data = torch.tensor([1 + 2j]).conj()
    assert comm.allreduce(data).tolist() == [3 - 6j]
    assert comm.allreduce(data.imag).tolist() == [-6]


@pytest.fixture
def spread():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield DTensor.from_local(torch.ones(4, 4), dist.init_device_mesh("cpu", (1,)))
    dist.destroy_process_group()


def test_tensors_without_storage(alone, spread):
    freed = torch.ones(4, 4)
    parts = [freed, freed[1:], freed[:, 1]]
    freed.untyped_storage().resize_(8)
    for message, tensor in [
        *[
            (r"DTensor without storage.*to_local", part)
            for part in (spread, spread[1:], spread.t())
        ],
        ("FakeTensor without storage", FakeTensorMode().from_tensor(torch.ones(4))),
        ("Tensor without storage", torch._efficientzerotensor(4)),
        *[("storage was resized to 8", part) for part in parts],
    ]:
        with pytest.raises(tutti.ArgumentError, match=message):
            alone.allreduce(tensor)
        with pytest.raises(tutti.ArgumentError, match=message):
            alone.allreduce(torch.ones(tensor.shape), out=tensor)
    with pytest.raises(tutti.ArgumentError, match="without storage"):
        torch.vmap(alone.allreduce)(torch.ones(2, 2))


def test_a_subclass_with_storage(alone):
    total = alone.allreduce(torch.ones(2).as_subclass(Tagged))
    assert type(total) is Tagged and total.tolist() == [1, 1]


def test_a_tensor_that_only_exports(alone):
    read_only = getattr(torch.utils.dlpack, "ReadOnlyTensorWrapper", None)
    if not read_only:
        pytest.skip("this PyTorch has no ReadOnlyTensorWrapper")
    data = torch.arange(6.0).view(2, 3)
    for tensor in (data, data.t(), (data * 1j).conj()):
        assert torch.equal(alone.allreduce(read_only(tensor)), tensor)
    with tutti.group():
        total = alone.allreduce(read_only(data), out=torch.empty(2, 3))
    assert torch.equal(total, data)
    with pytest.raises(tutti.ArgumentError, match="out is read-only"):
        alone.allreduce(data, out=read_only(total))
