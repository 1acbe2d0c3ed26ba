"""Times a peer's call and Tutti's in alternating batches, since a machine's speed drifts."""

import statistics
import time
from collections.abc import Callable

import torch

import tutti

LEAST_PAIRS = 5
BATCH_SECONDS = 0.01

Timed = Callable[[], float]  # makes one call, and gives the seconds that it took


def slowest_mean(comm: tutti.Communicator, call: Timed, count: int) -> float:
    times = torch.tensor([call() for _ in range(count)], dtype=torch.float64)
    return float(comm.allreduce(times, "max").mean())


def print_header(peer: str) -> None:
    print(f"{'':<26}{peer + ', µs':>14}{'Tutti, µs':>12}{'speed-up':>10}", flush=True)


def race(
    comm: tutti.Communicator, label: str, calls: list[Timed], seconds: float, pause: float = 0
) -> None:
    """After a `pause`, in which the other library's threads fall asleep, one call is not timed."""
    counts = []
    for call in calls:
        call()
        counts.append(min(int(BATCH_SECONDS / slowest_mean(comm, call, 1)) + 1, 50))

    def batch(call: Timed, count: int) -> float:
        if pause:
            time.sleep(pause)
            call()
        return slowest_mean(comm, call, count)

    pairs: list[list[float]] = []
    end = time.monotonic() + seconds
    while len(pairs) < LEAST_PAIRS or comm.broadcast(torch.tensor(time.monotonic() < end)):
        pairs.append(list(map(batch, calls, counts)))
    theirs, ours = (1e6 * statistics.median(times) for times in zip(*pairs, strict=True))
    speedup = statistics.median(peer / mine for peer, mine in pairs)
    if comm.rank == 0:
        print(f"{label:<26}{theirs:>14.1f}{ours:>12.1f}{speedup:>9.2f}x", flush=True)


def size_name(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, 2)
    return f"{size / 1024**power:.3g} {('B', 'KiB', 'MiB')[power]}"
