"""What a user's type checker sees of the installed package."""

import subprocess
import sys

import pytest

PROGRAM = """
from typing import assert_type
import numpy as np
import numpy.typing as npt
import tutti

def run(comm: tutti.Communicator, data: npt.NDArray[np.float32]) -> int:
    assert_type(comm.allreduce(data, "max"), npt.NDArray[np.float32])
    assert_type(comm.gather(data), npt.NDArray[np.float32] | None)
    assert_type(comm.allreduce(comm.rank), int)
    assert_type(comm.allgather(0.5), list[float])
    assert_type(comm.allreduce_terms([data], 12), npt.NDArray[np.float32])
    assert_type(tutti.Accumulator([data]).allreduce(), list[npt.NDArray[np.float32]])
    comm.allreduce(data, "mean")  # type: ignore[arg-type]
    tutti.init(timout=1)  # type: ignore[call-arg]
    return comm.rank

assert_type(tutti.spawn(run, 2, np.ones(1)), list[int])
"""


def test_results_have_the_type_of_their_data(tmp_path):
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "--strict", "-c", PROGRAM]
    job = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert job.returncode == 0, job.stdout + job.stderr
