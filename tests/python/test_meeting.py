"""How the backend's ranks find each other through PyTorch's store."""

from datetime import timedelta

import torch
import torch.distributed as dist

import tutti
import tutti.torch

TIMEOUT = timedelta(seconds=60)


def start(comm, path, backend):
    dist.init_process_group(
        backend, init_method=f"file://{path}", rank=comm.rank, world_size=comm.size, timeout=TIMEOUT
    )


def sum_in(ranks, **how):
    """The sum of the ranks' bits, or the error."""
    try:
        group = dist.new_group(ranks, TIMEOUT, "tutti", **how)
        total = torch.tensor([1 << dist.get_rank()])
        dist.all_reduce(total, group=group)
    except tutti.Error as error:
        return f"{type(error).__name__}: {error}"
    return total.item()


def name_own_halves(comm, folder):
    half = [0, 1] if comm.rank < 2 else [2, 3]
    results = {}
    for backend in ("tutti", "gloo"):
        start(comm, folder / backend, backend)
        results[backend, "allowed"] = sum_in(half, use_local_synchronization=True)
        # Ranks 1 and 2 come late, so that rank 3 is offered the id of rank 0.
        if comm.rank in (1, 2):
            dist.distributed_c10d._get_default_store().wait(["0", "3"])
        else:
            dist.distributed_c10d._get_default_store().set(str(comm.rank), "")
        results[backend, "halves"] = sum_in(half)
        comm.barrier()
        if backend == "tutti":
            results[backend, "ring"] = sum_in([comm.rank, (comm.rank + 1) % 4])
            comm.barrier()
        dist.destroy_process_group()
    return results


def test_groups_that_name_other_partners(tmp_path):
    outcomes = tutti.spawn(name_own_halves, 4, tmp_path)
    for results, right in zip(outcomes, (3, 3, 12, 12), strict=True):
        assert results["tutti", "allowed"] == results["gloo", "allowed"] == right
        assert results["gloo", "halves"] == right
        assert "MismatchError: new_group was given different ranks" in results["tutti", "ring"]
        assert results["tutti", "halves"] == right or "new_group" in results["tutti", "halves"]
    # One half may have met before the other came.
    errors = [results["tutti", "halves"] for results in outcomes]
    errors = [error for error in errors if isinstance(error, str)]
    assert len(errors) >= 2
    assert all("[0, 1]" in error and "[2, 3]" in error for error in errors)
