#!/usr/bin/env python3
"""Race Tutti against each given MPI, and report the MPI's best configuration at each size."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMMON = ["binding.c", "fail.c", "operation.c", "parse.c", "pattern.c", "sampling.c", "workload.c"]
SOURCES = [ROOT / "bench/race_mpi.c", *(ROOT / "cli/common" / name for name in COMMON)]
USAGE_ERROR = 2

# Open MPI's MCA parameters. A configuration runs only if the installation has its component.
UCX = {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
OPEN_MPI_CONFIGURATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "default": ("", {"btl_tcp_if_include": "lo"}),
    "ucx": ("mca:pml:ucx:", UCX),
    "ucc": ("mca:coll:ucc:", {**UCX, "coll_ucc_enable": "1", "coll_ucc_priority": "100"}),
    "sm": ("mca:coll:sm:", {"coll_sm_priority": "100"}),
    "tcp": ("mca:btl:tcp:", {"pml": "ob1", "btl": "tcp,self", "btl_tcp_if_include": "lo"}),
}
# Here Tutti uses TCP too. That is another race, so it runs only when asked for.
NETWORK_PEER = "openmpi/tcp"


@dataclass(frozen=True)
class Row:
    operation: str
    ranks: int
    size: int
    mpi_us: float
    tutti_us: float
    speedup: float
    peer: str


def log(message: str) -> None:
    print(f"race_mpi.py: {message}", file=sys.stderr)


def is_intel_mpi(prefix: Path) -> bool:
    return (prefix / "opt/mpi/etc").is_dir()


def build(prefix: Path, library: Path, program: Path) -> None:
    # A packaged mpicc may name a compiler that only the packager had.
    compiler = os.environ.get("CC", "cc")
    environment = {"OMPI_CC": compiler, "MPICH_CC": compiler, **os.environ}
    flags = ["-std=c11", "-O2", "-D_GNU_SOURCE", f"-I{ROOT / 'include'}", f"-I{ROOT / 'cli'}"]
    link = [f"-L{library}", f"-Wl,-rpath,{library}", f"-Wl,-rpath,{prefix / 'lib'}"]
    driver = [str(prefix / "bin/mpicc")]
    if is_intel_mpi(prefix):  # its mpicc expects the folders of oneAPI's installer
        driver = [compiler, f"-I{prefix / 'include'}"]
        link.append(str(prefix / "lib/libmpi.so.12"))
    command = [*driver, *flags, *SOURCES, *link, "-ltutti", "-lm", "-o", program]
    if subprocess.run(list(map(str, command)), env=environment).returncode != 0:
        sys.exit(f"race_mpi.py: the race did not build with the MPI in {prefix}")


def launchers(prefix: Path, ranks: int, oversubscribed: bool) -> Iterator[tuple[str, list[str]]]:
    """Each configuration of one installation: its name, and the command that starts its ranks."""
    if is_intel_mpi(prefix):
        settings = [
            f"I_MPI_ROOT={prefix}",
            "I_MPI_FABRICS=shm",
            f"I_MPI_WAIT_MODE={oversubscribed:d}",
        ]
        hydra = [str(prefix / "bin/mpiexec.hydra"), "-launcher", "fork", "-hosts", "127.0.0.1"]
        yield "intel/default", ["env", *settings, *hydra, "-n", str(ranks)]
        return
    # The race binds its own ranks, so that every MPI gets the same placement.
    mpirun = [str(prefix / "bin/mpirun"), "-n", str(ranks), "--bind-to", "none"]
    if not (prefix / "bin/ompi_info").exists():
        yield "mpich/default", mpirun
        return
    mpirun += ["--allow-run-as-root", "--use-hwthread-cpus", "--oversubscribe"]
    # Open MPI yields by itself only if the whole machine is short of cores.
    mpirun += ["--mca", "mpi_yield_when_idle", str(int(oversubscribed))]
    components = subprocess.check_output([prefix / "bin/ompi_info", "--parsable"], text=True)
    for name, (component, parameters) in OPEN_MPI_CONFIGURATIONS.items():
        if component in components:
            settings = [word for pair in parameters.items() for word in ("--mca", *pair)]
            yield f"openmpi/{name}", mpirun + settings


def parse_rows(output: str, peer: str) -> Iterator[Row]:
    """The race's rows, from among whatever else the MPI printed."""
    for line in output.splitlines():
        try:
            operation, ranks, size, mpi_us, tutti_us, speedup, _samples, _calls = line.split()
            figures = float(mpi_us), float(tutti_us), float(speedup)
            yield Row(operation, int(ranks), int(size), *figures, peer)
        except ValueError:
            continue


def best_of_peers(rows: list[Row]) -> dict[str, list[Row]]:
    """For each operation and size, the row in which Tutti's lead is smallest."""
    best: dict[str, dict[int, Row]] = {}
    for row in rows:
        name = row.operation + " over TCP" * (row.peer == NETWORK_PEER)
        sizes = best.setdefault(name, {})
        if row.size not in sizes or row.speedup < sizes[row.size].speedup:
            sizes[row.size] = row
    return {name: [sizes[size] for size in sorted(sizes)] for name, sizes in best.items()}


def format_size(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def print_table(operation: str, rows: list[Row]) -> None:
    print(f"\n{operation}, {rows[0].ranks} ranks, f32")
    print(f"{'size':>10} {'MPI (us)':>12} {'Tutti (us)':>12} {'speed-up':>9}  best MPI")
    for row in rows:
        times = f"{row.mpi_us:12.2f} {row.tutti_us:12.2f}"
        print(f"{format_size(row.size):>10} {times} {row.speedup:8.2f}x  {row.peer}")
    speedups = [row.speedup for row in rows]
    print(
        f"minimum {min(speedups):.2f}x, geometric mean {statistics.geometric_mean(speedups):.2f}x"
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("operations", nargs="*", help="allreduce broadcast allgather alltoall reduce_scatter")
    add(
        "--mpi", type=Path, action="append", help="an MPI's prefix; may be repeated (default: PATH)"
    )
    add(
        "--build", type=Path, default=ROOT / "build/release", help="Tutti's build or install folder"
    )
    add("-n", "--ranks", type=int, default=2, help="processes (default 2)")
    add("--cores", type=int, help="use only this many cores, as to oversubscribe them")
    add(
        "--only",
        action="append",
        help="only configurations with this in their name; repeatable; tcp makes both use TCP",
    )
    add("--sizes", default="8:128M", help="such as 8,4K,1M or FIRST:LAST[:FACTOR] (default 8:128M)")
    add("--time", default="0.15", help="seconds for each size (default 0.15)")
    add("--alloc", action="store_true", help="give Tutti memory from tutti_alloc")
    add("--mpi-barrier", action="store_true", help="use MPI's barrier before Tutti's calls too")
    add("--json", action="store_true", help="print every configuration's rows as JSON")
    arguments = parser.parse_intermixed_args()
    if not arguments.mpi:
        mpicc = shutil.which("mpicc") or parser.error("no mpicc in PATH; name an MPI with --mpi")
        arguments.mpi = [Path(mpicc).parent.parent]
    for prefix in arguments.mpi:
        if not (prefix / "bin/mpicc").exists() and not is_intel_mpi(prefix):
            parser.error(f"{prefix} has no bin/mpicc")
    if not (arguments.build / "lib/libtutti.so").exists():
        parser.error(f"{arguments.build} has no lib/libtutti.so; run make, or give --build")
    if arguments.ranks < 1:
        parser.error("--ranks must be at least 1")
    cores = len(os.sched_getaffinity(0))
    if arguments.cores is not None and not 1 <= arguments.cores <= cores:
        parser.error(f"--cores must be from 1 to {cores}")
    return arguments


def is_chosen(peer: str, only: list[str] | None) -> bool:
    if peer == NETWORK_PEER:
        return any("tcp" in part and part in peer for part in only or [])
    return not only or any(part in peer for part in only)


def race(prefix: Path, arguments: argparse.Namespace, failed: list[str]) -> Iterator[Row]:
    cores = sorted(os.sched_getaffinity(0))[: arguments.cores]
    confine = ["taskset", "--cpu-list", ",".join(map(str, cores))]
    options = ["--sizes", arguments.sizes, "--time", arguments.time]
    options += ["--alloc"] * arguments.alloc + ["--mpi-barrier"] * arguments.mpi_barrier
    options += arguments.operations
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "race_mpi")
        build(prefix, arguments.build.resolve() / "lib", program)
        for peer, launcher in launchers(prefix, arguments.ranks, arguments.ranks > len(cores)):
            if not is_chosen(peer, arguments.only):
                continue
            log(f"racing {peer}")
            transport = ["env", "TUTTI_TRANSPORT=tcp", "TUTTI_IFACE=lo"] * (peer == NETWORK_PEER)
            command = [*launcher, *confine, *transport, str(program), *options]
            run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            if run.returncode != 0:
                log(f"{peer} failed with status {run.returncode}:\n{run.stderr}")
                failed.append(peer)
            if run.returncode == USAGE_ERROR:
                sys.exit(USAGE_ERROR)
            yield from parse_rows(run.stdout, peer)


def main() -> int:
    arguments = parse_arguments()
    failed: list[str] = []
    rows = [row for prefix in arguments.mpi for row in race(prefix.absolute(), arguments, failed)]
    if arguments.json:
        print(json.dumps([asdict(row) for row in rows], indent=1))
    else:
        for operation, best in best_of_peers(rows).items():
            print_table(operation, best)
    if failed:
        log(f"the results are incomplete, since these failed: {', '.join(failed)}")
    elif not rows:
        log("no configuration matches --only")
    return 1 if failed or not rows else 0


if __name__ == "__main__":
    sys.exit(main())
