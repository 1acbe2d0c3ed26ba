#!/usr/bin/env python3
"""Time every algorithm that a host all-reduce could choose, and compare with `tutti plan`."""

import argparse
import json
import os
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SIZES = [8 * 8**power for power in range(8)]
ROUNDS = 3  # the algorithms alternate, since a machine's speed drifts


def ask(options: argparse.Namespace, *words: object, algorithm: str = "auto") -> dict[str, Any]:
    command = [options.tutti, *map(str, words), "--json"]
    settings = {**os.environ, "TUTTI_ALGO": algorithm}
    return dict(json.loads(subprocess.check_output(command, env=settings)))


def measure(options: argparse.Namespace, ranks: int, names: list[str]) -> dict[str, list[float]]:
    """Each algorithm's median time at each size."""
    sweep = ["bench", "-n", ranks, "--sizes", ",".join(map(str, SIZES)), "--time", options.time]
    rounds = defaultdict(list)
    for name in names * ROUNDS:
        results = ask(options, *sweep, algorithm=name)["results"]
        rounds[name].append([row["time_us"] for row in results])
    return {name: list(map(statistics.median, zip(*rounds[name], strict=True))) for name in names}


def compare(options: argparse.Namespace, ranks: int) -> None:
    machine = ["-n", ranks, "--per-machine", ranks, "--cores", len(os.sched_getaffinity(0))]
    plans = [ask(options, "plan", *machine, "--bytes", size) for size in SIZES]
    names = [row["name"] for row in plans[0]["algorithms"] if row["eligible"]]
    times = measure(options, ranks, names)
    print(f"\n{ranks} ranks, us")
    print(
        f"{'bytes':>9} {'chosen':>17} {'predicted':>10} {'measured':>10} {'best':>17} {'loss':>6}"
    )
    errors = []
    for index, plan in enumerate(plans):
        predicted = {row["name"]: row.get("time_us") for row in plan["algorithms"]}
        measured = {name: times[name][index] for name in times}
        chosen, best = plan["chosen"], min(measured, key=measured.__getitem__)
        loss = measured[chosen] / measured[best] - 1
        errors.append(predicted[chosen] / measured[chosen])
        print(
            f"{SIZES[index]:>9} {chosen:>17} {predicted[chosen]:>10.2f} {measured[chosen]:>10.2f}"
            f" {best:>17} {loss:>6.0%}",
            flush=True,
        )
    print(f"predicted over measured: {min(errors):.2f} to {max(errors):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranks", type=int, nargs="*", default=[2])
    parser.add_argument("--tutti", default=ROOT / "build/release/bin/tutti", help="the command")
    parser.add_argument("--time", default="0.05", help="seconds for each size and round")
    options = parser.parse_args()
    for ranks in options.ranks:
        compare(options, ranks)


if __name__ == "__main__":
    main()
