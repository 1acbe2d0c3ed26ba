"""How the backend's ranks find each other through PyTorch's store."""

import hashlib
import os
import shutil
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest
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
    # One half may have completed init before the other started.
    errors = [results["tutti", "halves"] for results in outcomes]
    errors = [error for error in errors if isinstance(error, str)]
    assert len(errors) >= 2
    assert all("[0, 1]" in error and "[2, 3]" in error for error in errors)


def without_a_home(comm, folder):
    """Rank 1 is late for the group, so rank 0 considers remote ranks."""
    os.environ["XDG_CONFIG_HOME"] = str(folder / "config")
    if comm.rank == 1:
        del os.environ["XDG_CONFIG_HOME"]
        os.environ.pop("HOME", None)
    for transport in ("auto", "tcp"):
        os.environ["TUTTI_TRANSPORT"] = transport
        time.sleep(0.25 * comm.rank)
        start(comm, folder / transport, "tutti")
        tensor = torch.tensor([comm.rank + 7])
        (dist.recv if comm.rank else dist.send)(tensor, 1 - comm.rank)
        assert tensor.item() == 7
        dist.destroy_process_group()


def test_one_machine_needs_no_key(tmp_path):
    tutti.spawn(without_a_home, 2, tmp_path)
    assert not (tmp_path / "config").exists()


def copy_id(store, source, target):
    """Gives the second rank of one group the id that is meant for that of another, if it can."""
    keys, found = store.list_keys(), {}
    for key in keys:
        if "tutti/members/" in key:
            members = store.get(key).decode()
            digest = hashlib.sha256(members.encode()).hexdigest()[:16]
            found[members] = f"{key.partition('tutti/members/')[0]}tutti/id/{digest}/1"
    if found.get(source) in keys and target in found:
        store.set(found[target], store.get(found[source]))


def with_exchanged_ids(comm, folder):
    """Rank 1 tampers with the store, so that rank 2 takes its place beside rank 0."""
    store = dist.FileStore(str(folder / "store"), comm.size)
    dist.init_process_group("tutti", store=store, rank=comm.rank, world_size=3, timeout=TIMEOUT)
    if comm.rank == 1:
        while store.add("refused", 0) < 2:
            copy_id(store, "[0, 1]", "[0, 2]")
            time.sleep(0.05)
    else:
        with pytest.raises(tutti.MismatchError, match="another group"):
            dist.new_group([0, comm.rank or 1], timeout=TIMEOUT, use_local_synchronization=True)
        store.add("refused", 1)
    comm.barrier()
    dist.destroy_process_group()


def test_ids_that_were_exchanged_in_the_store(tmp_path):
    tutti.spawn(with_exchanged_ids, 3, tmp_path)


def join_beside_an_outsider(host, folder):
    """Host 2 is the outsider's, who asks for rank 1's place before rank 1 does."""
    os.environ["XDG_CONFIG_HOME"] = str(folder / ("outsider" if host == 2 else "user"))
    for secret in ("", "what only the ranks of this job know"):
        os.environ["TUTTI_SECRET"] = "" if host == 2 else secret
        store = dist.FileStore(str(folder / f"store{len(secret)}"))
        place = {"store": store, "rank": min(host, 1), "world_size": 2, "timeout": TIMEOUT}
        if host == 2:
            with pytest.raises(tutti.MismatchError, match=r"set TUTTI_SECRET .* or copy the file"):
                dist.init_process_group("tutti", **place)
            dist.distributed_c10d._world.group_count = 0
            store.set("refused", "")
            continue
        if host == 1:
            store.wait(["refused"])
        dist.init_process_group("tutti", **place)
        tensor = torch.tensor([host + 7])
        (dist.recv if host else dist.send)(tensor, 1 - host)
        assert tensor.item() == 7
        dist.barrier()
        dist.destroy_process_group()


def test_an_outsider_who_reads_the_store_is_refused(tmp_path):
    if not (with_hosts := shutil.which("with_hosts")):
        pytest.skip("the build's with_hosts is not in PATH")
    on = f'nsenter --net=$HOST_{{0}} "$0" "$1" {{0}} {tmp_path}'.format
    script = f"{on(0)} & first=$!; {on(1)} & {on(2)} && wait $! && wait $first"
    command = [with_hosts, "3", "0", "sh", "-c", script, sys.executable, __file__]
    job = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if job.returncode == 77:
        pytest.skip(job.stderr)
    assert job.returncode == 0, job.stderr
    assert job.stderr.count("turned away 10.77.0.3") == 2


if __name__ == "__main__":
    join_beside_an_outsider(int(sys.argv[1]), Path(sys.argv[2]))
