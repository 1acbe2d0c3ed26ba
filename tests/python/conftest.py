import os

import pytest

import tutti

os.environ.update(TUTTI_IFACE="lo", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def alone():
    with tutti.init() as comm:
        yield comm


@pytest.fixture(scope="session")
def gpu():
    if problem := tutti.gpu_problem():
        pytest.skip(problem)
