"""Makes Gloo groups in every way, on two ranks. Each must work, and none may be the real Gloo's."""

import itertools
import multiprocessing
import os
import subprocess
import sys
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.testing._internal.distributed import fake_pg  # noqa: F401, it stands in for NCCL

CPU = torch.device("cpu")
NUMBERS = itertools.count()


def check(group=None, name="gloo"):
    group = group or dist.group.WORLD
    assert dist.get_backend(group) == name, dist.get_backend(group)
    assert "cpu:gloo" in dist.get_backend_config(group)
    assert not isinstance(group._get_backend(CPU), dist.ProcessGroupGloo)
    if "," not in name:
        assert group.name() == group._get_backend_name() == "gloo", group.name()
    ones = torch.ones(3)
    assert functional.all_reduce(ones, "sum", group).tolist() == [group.size()] * 3
    dist.all_reduce(ones, group=group)
    assert ones.tolist() == [group.size()] * 3
    gathered = [None] * group.size()
    dist.all_gather_object(gathered, group.rank(), group)
    assert gathered == list(range(group.size()))
    dist.barrier(group)


def check_training():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.tensor([[2.0 * dist.get_rank()]])).backward()
    assert model.module.weight.grad == 1


def init(store, backend=None, **options):
    store = dist.PrefixStore(str(next(NUMBERS)), store)
    dist.init_process_group(
        backend, store=store, rank=int(os.environ["RANK"]), world_size=2, **options
    )


def gloo_options():
    options = dist.ProcessGroupGloo._Options()
    options._devices = [dist.ProcessGroupGloo.create_device(interface="lo")]
    return options


def plain_groups(store):
    init(store, "GLOO", pg_options=gloo_options())
    check()
    check_training()
    dist.monitored_barrier()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Set timeout is now only supported")
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=200))
    check(dist.new_group())
    check(dist.new_group(backend=dist.Backend.GLOO, pg_options=gloo_options()))
    check(dist.new_group(backend="cpu:gloo"), "cpu:gloo")
    check(dist.new_subgroups(1)[0])
    if torch.__version__ >= (2, 16):  # older releases split only groups on a GPU
        check(dist.split_group(split_ranks=[[0], [1]]))
    second = dist.new_group([1])
    if dist.get_rank() == 1:
        check(second)
    else:
        assert second == dist.GroupMember.NON_GROUP_MEMBER
    if not torch.cuda.is_available():  # or else PyTorch chooses NCCL
        for group in dist.init_device_mesh("cpu", (1, 2)).get_all_groups():
            check(group)
        dist.destroy_process_group()
        init(store)
        assert not isinstance(dist.group.WORLD._get_backend(CPU), dist.ProcessGroupGloo)
        check(name=dist.get_backend())
    dist.destroy_process_group()


def beside_another_backend(store):
    """The other backend moves no data, so a sum that is still 1 went there."""
    for name in "cpu:gloo,cuda:fake", "cuda:fake,cpu:gloo":
        init(store, name)
        check(name=name)
        group = dist.new_group(group_desc="second")
        assert group.group_desc == "second"
        check(group, name)
        check_training()
        assert "Fake" in type(dist.group.WORLD._get_backend(torch.device("cuda"))).__name__
        dist.destroy_process_group()
    for name in "cpu:fake,cuda:gloo", "fake":
        init(store, name)
        ones = torch.ones(1)
        dist.all_reduce(ones)
        assert ones == 1 and functional.all_reduce(ones, "sum", dist.group.WORLD) == 1
        check(dist.new_group(backend="gloo"))
        dist.destroy_process_group()


def constructed_directly(store):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        gloo = dist.ProcessGroupGloo(dist.PrefixStore("direct", store), int(os.environ["RANK"]), 2)
    assert ["runs on Gloo" in str(warning.message) for warning in caught] == [True]
    ones = torch.ones(1)
    gloo.allreduce([ones]).wait()
    assert ones == 2


def debug_mode(store):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        init(store, "gloo")
    check()
    check_training()
    dist.destroy_process_group()
    dist.set_debug_level(dist.DebugLevel.OFF)


def child():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    check()
    dist.destroy_process_group()


def in_child(method):
    process = multiprocessing.get_context(method).Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


def main():
    in_child("fork")
    store, rank, _ = next(dist.rendezvous("env://", timeout=timedelta(seconds=120)))
    for part in plain_groups, beside_another_backend, constructed_directly, debug_mode:
        part(store)
    init(store, "gloo", timeout=timedelta(seconds=300))
    if rank == 0:
        in_child("spawn")
    else:
        subprocess.run([sys.executable, __file__, "child"], check=True)
    dist.barrier()
    dist.destroy_process_group()
    print("all groups work", flush=True)


if __name__ == "__main__":
    child() if sys.argv[1:] else main()
