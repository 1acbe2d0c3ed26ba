"""Runs a client's script under `tutti run --nccl`, and judges the job by its output.

usage: launch.py TUTTI PACKAGE RANKS SCRIPT [ARGUMENT...] [--fails-with PATTERN | --machines N]
"""

import ctypes
import importlib.util
import os
import re
import secrets
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent


def skip(why):
    print(f"skipped: {why}")
    sys.exit(77)


def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def run(command, settings):
    start = time.monotonic()
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env={**os.environ, "PYTHONPATH": str(HERE.parents[2] / "bench"), **settings},
    ) as job:
        output = ""
        for line in job.stdout:
            print(f"{time.monotonic() - start:5.1f} {line}", end="", flush=True)
            output += line
    print(f"status {job.returncode} after {time.monotonic() - start:.1f} s")
    return job.returncode, output


def as_machines(machines):
    """The start of a command that puts equal runs of ranks on each machine."""
    script = f'export TUTTI_MACHINE=$((RANK * {machines} / WORLD_SIZE)); exec "$@"'
    return ["sh", "-c", script, "sh"]


def check_machines(output, ranks, machines):
    """Frameworks make communicators of their own, so every one of all ranks is checked."""
    places = set(re.findall(rf"info: joined {ranks} ranks ([^,]*),", output))
    assert places == {f"on {machines} machines"}, f"the ranks joined {places}"


def main(tutti, package, ranks, script, *arguments):
    if not has_gpu():
        skip("there is no GPU")
    if not importlib.util.find_spec(package):
        skip(f"{sys.executable} has no {package}")
    command = [tutti, "run", "--nccl", "--no-bind", "-n", ranks]
    settings = {"NCCL_DEBUG": "INFO"}
    machines = None
    if arguments[-2:-1] == ("--machines",):
        arguments, machines = arguments[:-2], arguments[-1]
        command += as_machines(machines)
        # Without a secret, the job would make a key in the user's home folder.
        settings["TUTTI_SECRET"] = secrets.token_hex(16)
    command += [sys.executable, "-uB", HERE / script]
    if arguments[-2:-1] == ("--fails-with",):
        as_under_torchrun = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
        status, output = run([*command, *arguments[:-2]], as_under_torchrun)
        assert status != 0, "the job succeeded"
        assert re.search(arguments[-1], output), f"nothing matches {arguments[-1]}"
        assert "went on" not in output
        return
    status, output = run([*command, *arguments], settings)
    assert status == 0
    for rank in range(int(ranks)):
        assert f"tutti[{rank}] info: joined {ranks} ranks" in output, "Tutti was not in use"
    if machines:
        check_machines(output, ranks, machines)


if __name__ == "__main__":
    main(*sys.argv[1:])
