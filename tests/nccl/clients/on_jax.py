"""JAX's collectives between processes."""

import os

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from scenarios import GPU, PREVIOUS, RANK, RANKS, TRIANGLE, expect_equal, run

COUNT = 1024 * RANKS
BY_RANK = PartitionSpec("ranks")


def start():
    # Otherwise each process takes most of the GPU's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
    jax.distributed.initialize(address, RANKS, RANK, [GPU], coordinator_bind_address=address)
    assert [device.platform for device in jax.devices()] == ["gpu"] * RANKS
    return f"JAX {jax.__version__}"


def apply(function, value, count=COUNT):
    """This rank's share of the result, when its share of the input is `count` times `value`."""
    mesh = Mesh(np.array(jax.devices()), "ranks")
    mine = np.full(count, value, np.float32)
    whole = jax.make_array_from_process_local_data(NamedSharding(mesh, BY_RANK), mine)
    mapped = jax.shard_map(function, mesh=mesh, in_specs=BY_RANK, out_specs=BY_RANK)
    return np.asarray(jax.jit(mapped)(whole).addressable_data(0))


def psum():
    for count in (COUNT, 1 << 22):
        total = apply(lambda x: jax.lax.psum(x, "ranks"), RANK + 1, count)
        expect_equal(total, TRIANGLE)


def all_gather():
    gathered = apply(lambda x: jax.lax.all_gather(x, "ranks", tiled=True), RANK)
    expect_equal(gathered, np.repeat(np.arange(RANKS), COUNT))


def all_to_all():
    mixed = apply(lambda x: jax.lax.all_to_all(x, "ranks", 0, 0, tiled=True), RANK)
    expect_equal(mixed, np.repeat(np.arange(RANKS), COUNT // RANKS))


def ppermute():
    ring = [(rank, (rank + 1) % RANKS) for rank in range(RANKS)]
    expect_equal(apply(lambda x: jax.lax.ppermute(x, "ranks", ring), RANK), PREVIOUS)


run(start, psum, all_gather, all_to_all, ppermute)
