"""PyTorch's tensors in the API of the package."""

import pytest
import torch
from ranks import on_ranks

import tutti


@on_ranks
def test_types(comm):
    for dtype in (torch.bfloat16, torch.float16, torch.int64, torch.complex64, torch.float8_e5m2):
        data = torch.full((2, 3), comm.rank).to(dtype)
        total = comm.allreduce(data)
        assert (total.dtype, total.shape) == (dtype, (2, 3))
        assert (total.to(torch.complex64) == 3).all()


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
        ("unsupported dtype", torch.ones(2).to(torch.float8_e4m3fnuz)),
    ],
)
def test_refused(alone, message, tensor):
    with pytest.raises(tutti.ArgumentError, match=message):
        alone.allreduce(tensor, out=tensor)
