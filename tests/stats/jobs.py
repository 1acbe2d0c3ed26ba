"""Starts scripted_rank.c as processes, in a scratch folder, and ends those that are left."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

TUTTI, SCRIPTED_RANK = sys.argv[1:3]
TIMEOUT = 120

started = []


def skip(why):
    print("skipped:", why)
    sys.exit(77)


def start(
    ranks, script, env=None, program=SCRIPTED_RANK, prefix=lambda rank: [], only=None, **options
):
    """One process per rank. With no launcher above them, none is ended for another's failure."""
    # Ranks that share no memory bootstrap through the process that made the id, so it stays alive.
    launched = [TUTTI, "run", "-n", "1", "sh", "-c", "printenv TUTTI_ID; exec sleep 600"]
    started.append(subprocess.Popen(launched, stdout=subprocess.PIPE, text=True))
    job = {"TUTTI_ID": started[-1].stdout.readline().strip()}
    job |= {"TUTTI_SIZE": str(ranks), **(env or {})}
    processes = [
        subprocess.Popen(
            [*prefix(rank), program, *script.split()],
            env={**os.environ, **job, "TUTTI_RANK": str(rank)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            **options,
        )
        for rank in only or range(ranks)
    ]
    started.extend(processes)
    return processes


def finish(processes, statuses=None):
    output = "".join(process.communicate(timeout=TIMEOUT)[0] for process in processes)
    actual = [process.returncode for process in processes]
    assert actual == (statuses or [0] * len(processes)), (actual, output)
    return output


def kill(processes):
    for process in processes:
        process.kill()
    for process in processes:
        process.wait()
        process.stdout.close()


def eventually(look, holds):
    deadline = time.monotonic() + TIMEOUT
    while not holds(seen := look()):
        assert time.monotonic() < deadline, seen
        time.sleep(0.02)
    return seen


def run_tests(namespace):
    for name, test in list(namespace.items()):
        if not name.startswith("test_"):
            continue
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            try:
                test()
            finally:
                kill(started)
                started.clear()
