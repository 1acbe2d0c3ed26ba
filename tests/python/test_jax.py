"""JAX's arrays, on the host and on a GPU."""

import jax
import jax.numpy as jnp
import pytest
from ranks import in_threads

import tutti


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    if request.param == "gpu":
        request.getfixturevalue("gpu")
        if jax.default_backend() != "gpu":
            pytest.skip("this JAX has no CUDA plugin")
    return jax.devices(request.param)[0]


def test_results_are_new_arrays(device):
    def run(comm):
        for dtype in (jnp.float32, jnp.bfloat16, jnp.int32):
            data = jnp.full((3, 1000), comm.rank, dtype, device=device) + 1
            total = comm.allreduce(data)
            assert isinstance(total, jax.Array) and (total.dtype, total.device) == (dtype, device)
            assert (total == 6).all() and (data == comm.rank + 1).all()
            with tutti.group():
                scalar = comm.allreduce(data[0, 0])
                rows = comm.alltoall(data * 2)
            assert scalar == 6 and rows[:, -1].tolist() == [2, 4, 6]
            assert jnp.zeros((), dtype, device=device) == 0

    in_threads(run, device=0 if device.platform == "gpu" else None)


def test_a_type_that_is_only_moved(device):
    def run(comm):
        ranks = comm.allgather(jnp.full(1, comm.rank, jnp.float8_e4m3fnuz, device=device))
        assert ranks.dtype == jnp.float8_e4m3fnuz and ranks.tolist() == [[0], [1], [2]]

    in_threads(run, device=0 if device.platform == "gpu" else None)


def test_sums_over_terms(device):
    def run(comm):
        like = jnp.zeros((3, 1000), jnp.bfloat16, device=device)
        accumulator = tutti.Accumulator([like, like[0, 0]])
        for number in accumulator.begin(comm, [3, 0, 2]):
            accumulator.add([like + number, like[0, 0] + 1])
        total, count = accumulator.allreduce()
        assert isinstance(total, jax.Array) and (total == 10).all() and count == 5
        share = comm.reduce_scatter_terms([like + 1] * comm.rank, like=like)
        assert share.shape == (1, 1000) and (share == 3).all() and not like.any()

    in_threads(run, device=0 if device.platform == "gpu" else None)


def test_never_written(alone, device):
    data = jnp.ones(2, device=device)
    with pytest.raises(tutti.ArgumentError, match="JAX array, which is read-only"):
        alone.allreduce(data, out=data)
