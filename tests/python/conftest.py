import os
import tempfile

import pytest

import tutti

os.environ.update(TUTTI_IFACE="lo", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
# No test may touch the user's own key.
CONFIG = tempfile.TemporaryDirectory()
os.environ["XDG_CONFIG_HOME"] = CONFIG.name
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def alone():
    with tutti.init() as comm:
        yield comm


@pytest.fixture(scope="session")
def gpu():
    if problem := tutti.gpu_problem():
        pytest.skip(problem)


@pytest.fixture
def pair():
    """Two ranks for one thread, which must put the first one's calls in the background."""
    comm_id = tutti.create_id()
    first, second = (
        tutti.init_rank(comm_id, rank, 2, nonblocking=True, timeout=60) for rank in range(2)
    )
    with first, second:
        first.sync()
        second.sync()
        yield first, second
