"""Runs several checks in one set of ranks, since starting a client takes longer than they do."""

import ctypes
import faulthandler
import os
import sys
import time
import traceback

import numpy as np

RANK = int(os.environ["RANK"])
RANKS = int(os.environ["WORLD_SIZE"])
GPU = int(os.environ["LOCAL_RANK"])
NEXT, PREVIOUS = (RANK + 1) % RANKS, (RANK - 1) % RANKS
TRIANGLE = RANKS * (RANKS + 1) // 2  # the sum of RANK + 1 over the ranks
SCENARIO_TIMEOUT = float(os.environ.get("TESTS_TIMEOUT", "120"))
failures = []


def check_is_tuttis(handle):
    """Only the library that made a communicator can know its handle."""
    loaded = ctypes.CDLL("libnccl.so.2")
    assert hasattr(loaded, "tutti_version")
    size = ctypes.c_int()
    assert loaded.ncclCommCount(ctypes.c_void_p(handle), ctypes.byref(size)) == 0
    assert size.value == RANKS


def expect_equal(found, expected):
    """Does not raise, which would put this rank out of step with the others."""
    if not np.all(found == expected):
        failures.append(f"{''.join(traceback.format_stack())}found {found}, not {expected}")


def run(*scenarios):
    for scenario in scenarios:
        faulthandler.dump_traceback_later(SCENARIO_TIMEOUT, exit=True)
        start, earlier = time.monotonic(), len(failures)
        try:
            remark = scenario() or ""
        except Exception:
            failures.append(traceback.format_exc())
        for failure in failures[earlier:]:
            print(f"FAILED {scenario.__name__} on rank {RANK}:\n{failure}")
        if RANK == 0 and len(failures) == earlier:
            print(f"ok {scenario.__name__}, {time.monotonic() - start:.1f} s {remark}")
    sys.exit(bool(failures))
