"""The process group for torchft, with its lighthouse, its manager and its transport of state."""

import collections
import contextlib
import hashlib
import itertools
import json
import subprocess
import sys
import threading
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torchft
from processes import Processes, barrier, die, run
from test_shrink import TIMEOUT, device  # noqa: F401, a fixture
from torchft.checkpointing.pg_transport import PGTransport
from torchft.coordination import LighthouseServer
from torchft.local_sgd import DiLoCo, LocalSGD

import tutti
from tutti.torch import faulty_ranks
from tutti.torch.ft import ProcessGroupTutti


def serve_store():
    return dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)


def replica(name, number, folder, lighthouse, method, device):  # noqa: F811
    """Logs each step that the manager commits, until the test ends it."""
    torch.manual_seed(number)
    model = torch.nn.Sequential(torch.nn.Linear(4, 200), torch.nn.Linear(200, 200)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    group, store = ProcessGroupTutti(TIMEOUT), serve_store()
    manager = torchft.Manager(
        group,
        model.load_state_dict,
        model.state_dict,
        min_replica_size=2,
        use_async_quorum=method == "ddp",
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        lighthouse_addr=lighthouse,
        replica_id=f"replica_{number}",
        hostname="127.0.0.1",
        checkpoint_transport=PGTransport(group, TIMEOUT, torch.device(device)),
    )

    def allreduce_or_die(*arguments, **keywords):
        if name == "victim" and (folder / "kill").exists():
            manager.wait_quorum()
            die()
        return torchft.Manager.allreduce(manager, *arguments, **keywords)

    manager.allreduce = allreduce_or_die
    module, context = model, contextlib.nullcontext()
    if method == "ddp":
        module = torchft.DistributedDataParallel(manager, model, bucket_cap_mb=0.001)
        optimizer = torchft.Optimizer(manager, optimizer)
    elif method == "local_sgd":
        context = LocalSGD(manager, model, optimizer, sync_every=2)
    else:
        outer = torch.optim.SGD(model.parameters(), 0.7, momentum=0.9)
        context = DiLoCo(manager, [model], optimizer, outer, sync_every=2, pin_memory=False)
    with context, (folder / name).open("w", buffering=1) as log:
        while True:
            before = manager.current_step()
            optimizer.zero_grad()
            module(torch.randn(8, 4, device=device)).square().mean().backward()
            optimizer.step()
            if error := manager.errored():
                print(json.dumps({"faulty": faulty_ranks(error)}), file=log)
            elif manager.current_step() > before:
                weights = torch.cat([p.detach().cpu().flatten() for p in model.parameters()])
                digest = hashlib.sha256(weights.numpy()).hexdigest()
                step = {"step": manager.current_step(), "size": group.size(), "weights": digest}
                print(json.dumps(step), file=log)


@pytest.mark.parametrize("method", ["ddp", "local_sgd", "diloco"])
def test_training_through_a_kill_and_a_rejoin(tmp_path, device, method):  # noqa: F811
    def log_of(name):
        text = (tmp_path / name).read_text() if (tmp_path / name).exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def has_trained(name, size):
        return [entry.get("size") for entry in log_of(name)[-3:]] == [size] * 3

    lighthouse = LighthouseServer("127.0.0.1:0", 2, 60_000, 10, heartbeat_timeout_ms=2000)
    arguments = tmp_path, f"http://127.0.0.1:{lighthouse.address().rpartition(':')[2]}", method
    with Processes() as processes:
        # Replica 0 serves the store through which the others meet.
        for number, name in enumerate(["victim", "first", "second"]):
            processes.start(replica, name, number, *arguments, device)
        processes.wait_until(lambda: all(has_trained(name, 3) for name in ["first", "second"]))
        (tmp_path / "kill").touch()
        processes.wait_until(lambda: has_trained("first", 2))
        processes.start(replica, "replacement", 0, *arguments, device)
        processes.wait_until(lambda: has_trained("replacement", 3))
        logs = {name: log_of(name) for name in ["victim", "first", "second", "replacement"]}
    lighthouse.shutdown()

    assert {"faulty": [0]} in logs["first"] and {"faulty": [0]} in logs["second"]
    weights = collections.defaultdict(list)
    for entry in itertools.chain(*logs.values()):
        if "step" in entry:
            weights[entry["step"]].append(entry["weights"])
    assert all(len(set(digests)) == 1 for digests in weights.values())
    assert len({digests[0] for digests in weights.values()}) == len(weights)
    joined = logs["replacement"][0]["step"]
    assert joined > 6 and len(weights[joined]) == 3


def use_directly(rank, size, port, device, together):  # noqa: F811
    group, tensor = ProcessGroupTutti(TIMEOUT), torch.zeros(2, device=device)

    def configure(quorum, rank=rank, size=size):
        address, global_ranks = f"127.0.0.1:{port}/quorum/{quorum}", [10, 20][:size]
        group.configure(address, "replica", rank, size, quorum, 0, 1, global_ranks)
        assert group.size() == size and group.errored() is None

    assert group.errored() is None and group.getBackendName() == "torchft-tutti"
    with pytest.raises(tutti.ArgumentError):
        group.allreduce([tensor], dist.ReduceOp.SUM)
    with pytest.raises(tutti.ArgumentError):
        configure(0, size)
    configure(1)
    group.allreduce([tensor.fill_(rank + 1)], dist.ReduceOp.SUM).wait()
    group.allreduce_coalesced([tensor], dist.ReduceOp.MAX).wait()
    dist.all_reduce(tensor, group=group)
    assert tensor.tolist() == [6, 6]
    group.broadcast_one(tensor.fill_(rank), 1).wait()
    assert tensor.tolist() == [1, 1] and group.errored() is None

    together.wait()
    if rank == 0:
        threading.Timer(0.1, group.abort).start()
        with pytest.raises(tutti.AbortedError):
            group.recv([torch.ones(1)], 1, 0).wait()
    with pytest.raises(tutti.AbortedError, match=r"quorum 1.*global ranks at fault: 10"):
        group.barrier().wait()
    assert isinstance(group.errored(), tutti.AbortedError)

    # The manager's all-reduce that a new configuration aborts does not count against that.
    configure(9)
    if rank == 0:
        scope = vars(torchft.manager)
        call = eval("lambda group, tensors, op: group.allreduce(tensors, op)", scope)
        work = call(group, [torch.ones(1)], dist.ReduceOp.SUM)
    together.wait()
    configure(2, 1 - rank)
    if rank == 0:
        work.wait()
        assert group.errored() is None
    group.set_timeout(timedelta(seconds=0.5))
    if rank == 0:
        with pytest.raises(tutti.TimedOutError):
            (lambda: group.barrier().wait())()
        assert faulty_ranks(group.errored()) == [10]
        with pytest.raises(tutti.TimedOutError):
            configure(3)
        assert isinstance(group.errored(), tutti.TimedOutError)
    together.wait()
    group.set_timeout(TIMEOUT)
    configure(4 + rank, 0, 1)
    group.shutdown()
    with pytest.raises(tutti.ArgumentError):
        group.barrier()


def test_configure_abort_and_errored(device):  # noqa: F811
    store = serve_store()
    run(use_directly, 2, store.port, device, barrier(2))
    ids = [store.get(key) for key in store.list_keys() if "/tutti/id/" in key]
    assert ids and all(tutti.require_key(comm_id) == comm_id for comm_id in ids)


def test_the_backend_needs_no_torchft():
    program = "import sys; sys.modules['torchft'] = None; import tutti.torch"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)
