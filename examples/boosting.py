"""LightGBM on scikit-learn's handwritten digits, of which each rank holds a share.

tutti run -n 4 python examples/boosting.py [MODEL_FILE]

Two callbacks replace LightGBM's own sockets, so it needs no list of machines and ports.
"""

import ctypes
import os
import sys
import traceback
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_int, c_void_p
from typing import Any

import lightgbm
import numpy as np
from sklearn.datasets import load_digits

import tutti

# As in LightGBM's meta.h. Sizes are in bytes, and each rank's block follows the one before.
Ints = POINTER(c_int)
Reducer = CFUNCTYPE(None, c_void_p, c_void_p, c_int, c_int)
Allgather = CFUNCTYPE(None, c_void_p, c_int, Ints, Ints, c_int, c_void_p, c_int)
ReduceScatter = CFUNCTYPE(
    None, c_void_p, c_int, c_int, Ints, Ints, c_int, c_void_p, c_int, POINTER(Reducer)
)
TRAINING_ROWS = 1500


def bytes_at(address: int | None, size: int) -> Any:
    return np.asarray((ctypes.c_uint8 * size).from_address(address or 0))


def exit_on_error(callback: Callable[..., None]) -> Callable[..., None]:
    """A callback cannot report an error, and LightGBM would go on with wrong sums."""

    def call(*arguments: Any) -> None:
        try:
            callback(*arguments)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    return call


def connect(comm: tutti.Communicator) -> object:
    """Gives the callbacks, which must be kept while this thread uses LightGBM."""

    def allgather(source: int, size: int, _: Any, sizes: Any, n: int, out: int, total: int) -> None:
        mine = bytes_at(source, size).copy()  # it may lie anywhere in `out`
        comm.allgatherv(mine, sizes[:n], out=bytes_at(out, total))

    def reduce_scatter(source: int, size: int, itemsize: int, *rest: Any) -> None:
        # Only LightGBM's reducer knows the type, so each rank collects its blocks and applies it.
        _, sizes, n, out, _, reducer = rest
        mine = sizes[comm.rank]
        blocks = comm.alltoallv(bytes_at(source, size), sizes[:n], [mine] * n).reshape(n, mine)
        bytes_at(out, mine)[:] = blocks[0]
        for block in blocks[1:]:
            reducer.contents(block.ctypes.data, out, itemsize, mine)

    callbacks = ReduceScatter(exit_on_error(reduce_scatter)), Allgather(exit_on_error(allgather))
    if lightgbm.basic._LIB.LGBM_NetworkInitWithFunctions(comm.size, comm.rank, *callbacks) != 0:
        raise RuntimeError(lightgbm.basic._LIB.LGBM_GetLastError().decode())
    return callbacks


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    with tutti.init() as comm:
        _callbacks = connect(comm)
        share = slice(comm.rank, TRAINING_ROWS, comm.size)
        settings = {"objective": "multiclass", "num_class": 10, "num_leaves": 8, "verbose": -1}
        settings |= {"tree_learner": "data", "num_machines": comm.size, "pre_partition": True}
        settings |= {"num_threads": 1}
        model = lightgbm.train(settings, lightgbm.Dataset(images[share], labels[share]), 30)

        held_out = slice(TRAINING_ROWS + comm.rank, None, comm.size)
        guesses = np.argmax(model.predict(images[held_out]), axis=1)
        right = comm.allreduce(int((guesses == labels[held_out]).sum()))
        if comm.rank == 0:
            accuracy = right / (len(labels) - TRAINING_ROWS)
            print(f"{comm.size} ranks: held-out accuracy {accuracy:.3f}")
            if len(sys.argv) > 1:
                model.save_model(sys.argv[1])


if __name__ == "__main__":
    main()
