#!/usr/bin/env python3
"""Times PyTorch's DDP and FSDP2 steps on Tutti's libnccl, on NCCL and on Gloo.

usage: race_training.py TUTTI LIBNCCL [RANKS...]

TUTTI is the `tutti` command, and LIBNCCL is NVIDIA's library, 2.32 or later if ranks share a GPU.
A process can have only one libnccl, so each has its own job, and the jobs alternate.
"""

import os
import statistics
import subprocess
import sys
import time

ROUNDS = 5
STEPS = 4  # in a timed batch
WARM_UP_STEPS = 2
NCCL_SETTINGS = {
    "NCCL_MULTI_RANK_GPU_ENABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_SOCKET_IFNAME": "lo",
}
MARK = "answer:"


def serve(entries: list[str]) -> None:
    """As a rank: times the entry that rank 0 reads, until there is none."""
    import torch
    import torch.distributed as dist
    import transformer
    from torch.distributed.device_mesh import DeviceMesh

    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    torch.set_num_threads(1)
    dist.init_process_group("nccl", device_id=device)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    gloo = dist.new_group(backend="gloo")
    trainers = {}
    for entry in entries:
        mesh = DeviceMesh.from_group(gloo if entry == "gloo" else dist.new_group(), device.type)
        wrap = transformer.shard if entry == "fsdp" else transformer.replicate
        model = wrap(transformer.make_model(device, torch.float32), mesh)
        trainers[entry] = transformer.Trainer(model, rank, ranks)
        for _ in range(WARM_UP_STEPS):
            trainers[entry].step().item()
    figures = torch.zeros(2, dtype=torch.float64)
    while True:
        dist.all_reduce(figures, dist.ReduceOp.MAX, gloo)
        if rank == 0:
            print(MARK, *figures.tolist(), flush=True)
        order = [sys.stdin.readline().strip()]
        dist.broadcast_object_list(order, group=gloo, device=torch.device("cpu"))
        if not order[0]:
            break
        dist.barrier(gloo)
        start = time.perf_counter()
        losses = [trainers[order[0]].step() for _ in range(STEPS)]
        torch.cuda.synchronize()
        figures[0] = (time.perf_counter() - start) / STEPS
        figures[1] = losses[-1].item()
    dist.destroy_process_group()


class Job:
    def __init__(self, launcher: list[str], entries: list[str]) -> None:
        self.process = subprocess.Popen(
            [*launcher, sys.executable, __file__, "--serve", *entries],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def answer(self) -> list[float]:
        """The slowest rank's seconds per step, and the highest loss."""
        for line in self.process.stdout or ():
            if line.startswith(MARK):
                return [float(word) for word in line.split()[1:]]
        sys.exit(f"a job ended early, with status {self.process.wait()}")

    def run(self, entry: str) -> list[float]:
        print(entry, file=self.process.stdin, flush=True)
        return self.answer()


def race(title: str, runners: dict[str, tuple[Job, str]]) -> None:
    rounds = [
        {name: job.run(entry) for name, (job, entry) in runners.items()} for _ in range(ROUNDS)
    ]
    for name in runners:
        milliseconds = [1e3 * batches[name][0] for batches in rounds]
        ratio = statistics.median(batches[name][0] / batches["Tutti"][0] for batches in rounds)
        loss, tutti_loss = rounds[-1][name][1], rounds[-1]["Tutti"][1]
        print(
            f"{title:16}{name:6}{statistics.median(milliseconds):8.1f} ms a step "
            f"({min(milliseconds):.1f} to {max(milliseconds):.1f}), "
            f"{ratio:.2f} times Tutti's; loss {loss:.5f}",
            flush=True,
        )
        if not abs(loss - tutti_loss) <= 0.01 * tutti_loss:
            sys.exit("the losses differ")


def main(tutti: str, libnccl: str, sizes: list[str]) -> None:
    preload = [f"{name}={value}" for name, value in NCCL_SETTINGS.items()]
    preload.append(f"LD_PRELOAD={libnccl}")
    jobs = {}
    for ranks in sizes:
        launcher = [tutti, "run", "--no-bind", "-n", ranks]
        jobs[ranks] = (
            Job([*launcher, "--nccl"], ["fsdp", "ddp", "gloo"]),
            Job([*launcher, "env", *preload], ["fsdp", "ddp"]),
        )
    everyone = [job for pair in jobs.values() for job in pair]
    for job in everyone:
        job.answer()
    for ranks, (ours, theirs) in jobs.items():
        race(f"FSDP2, {ranks} ranks", {"Tutti": (ours, "fsdp"), "NCCL": (theirs, "fsdp")})
        race(
            f"DDP, {ranks} ranks",
            {"Tutti": (ours, "ddp"), "NCCL": (theirs, "ddp"), "Gloo": (ours, "gloo")},
        )
    for job in everyone:
        print(file=job.process.stdin, flush=True)
    sys.exit(any(job.process.wait() for job in everyone))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2:])
    elif len(sys.argv) >= 3:
        main(sys.argv[1], sys.argv[2], sys.argv[3:] or ["2", "4"])
    else:
        sys.exit(__doc__)
