"""The backend of torch.distributed. One set of processes runs all programs, each in a new group."""

import os
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import mismatches  # noqa: F401, it adds to CHECKS
import odd_arguments  # noqa: F401, likewise
import pytest
import tools  # noqa: F401, likewise
import torch
import torch.distributed as dist
import unfinished_work  # noqa: F401, likewise
from checks import CHECKS, TIMEOUT
from programs import PROGRAMS, SIZE
from torch.utils._pytree import tree_map_only

import tutti
import tutti.torch

# The backend, the device and TUTTI_TRANSPORT. Gloo cannot do everything on a GPU.
SETUPS = {
    "gloo": ("gloo", "cpu", ""),
    "cuda": ("tutti", "cuda", "auto"),
    "cpu": ("tutti", "cpu", "auto"),
    "tcp": ("tutti", "cpu", "tcp"),
}


def name_of(function):
    return function.__name__


def attempt(function, backend, device, store, rank):
    try:
        dist.init_process_group(backend, store=store, rank=rank, world_size=SIZE, timeout=TIMEOUT)
        results = list(function(device) or [])
        return "passed", tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cpu(), results)
    except pytest.skip.Exception as reason:
        return "skipped", reason.msg
    except (Exception, pytest.fail.Exception):
        if backend == "tutti" and dist.is_initialized():
            dist.distributed_c10d._abort_process_group()
        return "failed", traceback.format_exc()


def run_all(comm, path, cases):
    outcomes = {}
    store = dist.FileStore(str(path), SIZE)
    for number, (setup, function) in enumerate(cases):
        backend, device, os.environ["TUTTI_TRANSPORT"] = SETUPS[setup]
        start = time.monotonic()
        outcome = attempt(
            function, backend, device, dist.PrefixStore(str(number), store), comm.rank
        )
        outcomes[setup, name_of(function)] = outcome
        if comm.rank == 0 or outcome[0] == "failed":
            detail = outcome[1] if outcome[0] == "failed" else f"{time.monotonic() - start:.2f} s"
            print(setup, name_of(function), outcome[0], detail, flush=True)
        comm.barrier()
        if dist.is_initialized():
            dist.destroy_process_group()
    return outcomes


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """Of the selected tests, by rank."""
    cases = {}
    for test in request.session.items:
        if "outcomes" in test.fixturenames:
            setup, function = test.callspec.params["setup"], test.callspec.params["function"]
            if setup != "cuda" or not tutti.gpu_problem():
                cases |= {
                    (name, function): 1 for name in ["gloo"] * (function in PROGRAMS) + [setup]
                }
    return tutti.spawn(run_all, SIZE, tmp_path_factory.mktemp("backend") / "store", list(cases))


def results_of(outcomes, setup, function):
    if setup == "cuda" and tutti.gpu_problem():
        pytest.skip(tutti.gpu_problem())
    mine = [outcome[setup, name_of(function)] for outcome in outcomes]
    if mine[0][0] == "skipped":
        pytest.skip(mine[0][1])
    failures = [
        f"{setup}, rank {rank}: {text}" for rank, (how, text) in enumerate(mine) if how != "passed"
    ]
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    return [results for _, results in mine]


@pytest.mark.parametrize("function", PROGRAMS, ids=name_of)
@pytest.mark.parametrize("setup", list(SETUPS)[1:])
def test_same_as_gloo(outcomes, setup, function):
    got, wanted = (
        torch.utils._pytree.tree_flatten(results_of(outcomes, name, function))
        for name in (setup, "gloo")
    )
    assert got[1] == wanted[1] and got[0]
    for mine, theirs in zip(got[0], wanted[0], strict=True):
        if isinstance(theirs, torch.Tensor):
            torch.testing.assert_close(mine, theirs, rtol=1e-9, atol=1e-12)
        else:
            assert mine == theirs


@pytest.mark.parametrize("function", CHECKS, ids=name_of)
@pytest.mark.parametrize("setup", list(SETUPS)[1:])
def test_beyond_gloo(outcomes, setup, function):
    results_of(outcomes, setup, function)


def lose_a_rank(comm, path):
    """The store is used again and again, as torchrun's is, so it has the ids of earlier groups."""
    store = dist.FileStore(str(path), SIZE)
    for _ in range(3):
        dist.init_process_group(
            "tutti", store=store, rank=comm.rank, world_size=SIZE, timeout=TIMEOUT
        )
        dist.barrier()
        dist.destroy_process_group()
        time.sleep(0.1 * (comm.rank == 0))
    dist.init_process_group("tutti", store=store, rank=comm.rank, world_size=SIZE, timeout=TIMEOUT)
    tensor = torch.ones(1)
    if comm.rank == 2:
        dist.recv(tensor, 0)
        dist.send(tensor, 0)
        dist.recv(tensor, 0)
        os.kill(os.getpid(), signal.SIGKILL)
    if comm.rank == 0:
        dist.send(tensor, 2)
        dist.recv(tensor, 2)
        dist.isend(tensor, 2)
    # Rank 0 has exchanged messages with the lost rank, and rank 1 has not.
    for call in (lambda: dist.recv(tensor, 2), dist.barrier):
        with pytest.raises(tutti.PeerLostError) as caught:
            call()
        os.write(1, f"lost {caught.value.ranks}\n".encode())
    store.set(f"done{comm.rank}", "")
    store.wait([f"done{1 - comm.rank}"])


def test_a_lost_rank_is_named(tmp_path):
    script = "import sys, test_backend, tutti; test_backend.lose_a_rank(tutti.init(), sys.argv[1])"
    command = [sys.executable, "-m", "tutti", "run", "-n", "3", "--keep-going", sys.executable]
    job = subprocess.run(
        [*command, "-c", script, tmp_path / "store"],
        cwd=Path(__file__).parent,
        timeout=120,
        capture_output=True,
        text=True,
    )
    assert job.stdout.count("lost (2,)") == 4, job.stderr
    assert "Traceback" not in job.stderr


def test_a_normal_exit_completes_async_work():
    script = """
import time, torch, torch.distributed as dist, tutti.torch
dist.init_process_group("tutti")
tensor = torch.full((1 << 22,), dist.get_rank() + 1)
if dist.get_rank() == 0:
    dist.broadcast(tensor, 0, async_op=True)
    dist.isend(tensor, 1)
else:
    time.sleep(1)
    dist.broadcast(tensor, 0)
    other = torch.zeros_like(tensor)
    dist.recv(other, 0)
    print(int(tensor.max()), int(other.min()))
"""
    command = [sys.executable, "-m", "tutti", "run", "-n", "2", sys.executable, "-c", script]
    job = subprocess.run(command, timeout=120, capture_output=True, text=True)
    assert (job.returncode, job.stdout) == (0, "1 1\n"), job.stderr
