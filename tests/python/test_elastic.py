"""examples/elastic.py ends with one hash of its weights, whatever happens to its ranks."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
EXAMPLE = HERE.parents[1] / "examples/elastic.py"


def run(ranks, *command, options=()):
    launcher = [sys.executable, "-m", "tutti", "run", "-n", str(ranks), *options]
    job = subprocess.run(
        [*launcher, sys.executable, *command], capture_output=True, text=True, timeout=600
    )
    assert job.returncode == 0, job.stdout + job.stderr
    return re.findall(r"accuracy (\S+), weights ([0-9a-f]{16})", job.stdout), job.stderr


@pytest.fixture(scope="module")
def undisturbed():
    (result,), _ = run(1, EXAMPLE)
    assert float(result[0]) > 0.9
    return result


@pytest.mark.parametrize("ranks", [2, 3, 4, 5])
def test_any_number_of_ranks(undisturbed, ranks):
    assert run(ranks, EXAMPLE)[0] == [undisturbed] * ranks


@pytest.mark.parametrize(("ranks", "seed", "kills"), [(3, 1, 3), (2, 2, 4), (5, 3, 6)])
def test_through_kills_and_joins(undisturbed, tmp_path, ranks, seed, kills):
    command = (HERE / "disturbed.py", tmp_path, str(seed), str(kills))
    results, log = run(ranks, *command, options=("--replace", str(kills)))
    assert log.count("was killed by signal 9") == kills
    assert "rank 0 was killed by signal 9" in log
    assert results == [undisturbed] * ranks
