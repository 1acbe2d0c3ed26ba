"""Bad arguments, faults and interrupts."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from ranks import in_threads, on_ranks

import tutti

ONES = np.ones((4, 3), np.float32)
FROZEN = np.broadcast_to(ONES, ONES.shape)
MASKED = np.ma.masked_equal([1.0, 2.0, -9999.0], -9999.0)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def send_in_a_group(comm, array):
    with tutti.group():
        comm.send(array, 0)


REFUSED = [
    ("out is read-only", lambda c: c.allreduce(ONES, out=FROZEN)),
    ("out is read-only", lambda c: c.recv(b"bytes", 0)),
    ("out is read-only", lambda c: c.allreduce(ONES, out=OnlyDlpack(FROZEN))),
    ("out is a scalar", lambda c: c.allreduce(np.float32(1), out=np.float32(1))),
    (r"shape \(3, 4\), but must have \(4, 3\)", lambda c: c.allreduce(ONES, out=ONES.T.copy())),
    (r"must have \(1, 4, 3\) or \(4, 3\)", lambda c: c.allgather(ONES, out=ONES[0].copy())),
    ("float64, but data has float32", lambda c: c.allreduce(ONES, out=np.ones((4, 3)))),
    *[
        ("is not contiguous", lambda c, call=call, array=array: call(c, array))
        for array in [ONES.T, ONES[::2], ONES[::-1], ONES[:, 0]]
        for call in [
            lambda c, array: c.allreduce(array, out=array),
            lambda c, array: c.allreduce(array.copy(), out=array),
            lambda c, array: c.send(OnlyDlpack(array), 0),
            send_in_a_group,
        ]
    ],
    ("overlap", lambda c: c.allreduce(ONES[:2], out=ONES[1:3])),
    ("one of sum, prod", lambda c: c.allreduce(ONES, "mean")),
    ("op is 3", lambda c: c.allreduce(ONES, 3)),
    ("float32 has only", lambda c: c.allreduce(ONES, "bor")),
    ("complex128 has only", lambda c: c.allreduce(np.ones(1, complex), "prod")),
    ("bool has only", lambda c: c.allreduce(np.ones(1, bool), "avg")),
    ("created for type", lambda c: c.allreduce(ONES, tutti.PremulSum(np.float64(2)))),
    ("not fit bool", lambda c: c.allreduce(np.ones(1, bool), tutti.PremulSum(np.uint8(2)))),
    ("created for type", lambda c: c.allreduce(np.ones(1, int), tutti.PremulSum(np.float64(0.5)))),
    ("data has masked elements", lambda c: c.allreduce(MASKED)),
    ("data has masked elements", lambda c: c.allreduce(MASKED[::2])),
    ("out has masked elements", lambda c: c.allreduce(np.ones(3), out=MASKED)),
    (r"arrays\[0\] has masked elements", lambda c: c.allreduce_list([MASKED])),
    ("one element", lambda c: tutti.PremulSum(ONES)),
    ("root is 5", lambda c: c.broadcast(ONES, 5)),
    ("4294967296 is not a rank", lambda c: c.broadcast(ONES, 1 << 32)),
    ("data is a scalar", lambda c: c.alltoall(np.float32(1))),
    ("data is a scalar", lambda c: c.alltoall(1.0)),
    ("adds up to 5", lambda c: c.reduce_scatterv(ONES, [5])),
    ("for each of 1 ranks", lambda c: c.alltoallv(ONES, [2, 2])),
    ("but data has 4 rows", lambda c: c.allgatherv(ONES, [3])),
    ("but data has 4 rows", lambda c: c.gatherv(ONES, [3])),
    ("adds up to 3", lambda c: c.scatterv(ONES, [3])),
    ("the root needs them", lambda c: c.scatterv(ONES)),
    ("root is 1", lambda c: c.gatherv(ONES, root=1)),
    ("root is 1", lambda c: c.scatterv(ONES, [4], 1)),
    ("takes no stream", lambda c: c.allreduce(ONES, stream=0)),
    ("cannot make a new bytes", lambda c: c.allreduce(b"1")),
    ("only GPU arrays", lambda c: tutti.registered(ONES).__enter__()),
    ("cannot be negative", lambda c: tutti.alloc(-1)),
    ("an id has 128 bytes", lambda c: tutti.init_rank(b"short", 0, 1)),
    ("rank is 2", lambda c: tutti.init_rank(tutti.create_id(), 2, 2)),
    ("timeout is -1", lambda c: tutti.init(timeout=-1)),
    ("color is -1", lambda c: c.split(-1)),
    ("size is 0", lambda c: tutti.spawn(print, 0)),
]


@pytest.mark.parametrize(("message", "call"), REFUSED)
def test_refused(alone, message, call):
    with pytest.raises(tutti.ArgumentError, match=message) as caught:
        call(alone)
    assert isinstance(caught.value, ValueError) and caught.value.ranks == ()
    assert (alone.allreduce(OnlyDlpack(ONES), out=np.zeros_like(ONES)) == 1).all()


def test_wrong_kinds_of_object(alone):
    with pytest.raises(TypeError, match="data must be an array, not list"):
        alone.allreduce([1.0])
    with pytest.raises(TypeError, match="'timout' is not one of"):
        tutti.init(timout=1)


def test_what_a_group_refuses(alone):
    with pytest.raises(tutti.ArgumentError, match="cannot be in a group"), tutti.group():
        alone.allgatherv(ONES)
    with pytest.raises(tutti.ArgumentError, match="in a group the root needs"), tutti.group():
        alone.gatherv(ONES)
    with (
        pytest.raises(tutti.ArgumentError, match="outermost"),
        tutti.group(),
        tutti.group(wait=False),
    ):
        pass
    with pytest.raises(tutti.ArgumentError, match="root is 5"), tutti.group(wait=False):
        alone.broadcast(ONES, 5)
        rest = alone.allreduce(ONES, out=np.zeros_like(ONES))
    assert (rest == 1).all()


def test_closed(alone):
    with pytest.raises(tutti.ArgumentError, match="closed"), tutti.group():
        alone.barrier()
        alone.close()
    alone.close()
    alone.abort()
    with pytest.raises(tutti.ArgumentError, match="closed"):
        alone.allreduce(ONES)


def test_closing_after_host_calls_raises_no_later_error():
    steps = threading.Barrier(2, timeout=60)

    def run(comm):
        with tutti.group(), pytest.raises(tutti.ArgumentError):
            comm.allreduce(ONES, out=FROZEN)
        steps.wait()
        if comm.rank == 1:
            comm.abort()
        steps.wait()
        comm.close()
        return repr(comm)

    assert all("closed" in text for text in in_threads(run, 2))


def test_an_exception_in_init_with_comes_through():
    def allgather(mine):
        raise KeyError("tracker")

    with pytest.raises(KeyError, match="tracker"):
        tutti.init_with(allgather, 0, 2)
    with pytest.raises(tutti.Error, match="what each rank gave"):
        tutti.init_with(lambda mine: [mine], 0, 2)


@on_ranks
def test_mismatch(comm):
    with pytest.raises(tutti.MismatchError, match="count=5") as caught:
        comm.allreduce(np.ones(5 if comm.rank == 1 else 4))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (tutti.MismatchError, str(caught.value))
    # A mismatch that is found before the third rank's call has no majority.
    assert 1 in copy.ranks


def test_timeout_in_the_background():
    done = threading.Event()

    def run(comm):
        if comm.rank == 1:
            return done.wait(60)
        with tutti.group(wait=False) as running:
            comm.barrier()
        for _ in range(2):
            with pytest.raises(tutti.TimedOutError) as caught:
                running.wait()
        done.set()
        return caught.value.ranks

    assert in_threads(run, 2, timeout=2)[0] == (1,)


def test_other_threads_run_and_may_only_abort(pair):
    comm, other = pair
    errors = []

    def wait():
        with pytest.raises(tutti.AbortedError) as caught:
            comm.barrier()
        errors.append(caught.value.ranks)

    thread = threading.Thread(target=wait)
    thread.start()
    while not comm.recent_calls(0):
        time.sleep(0.01)
    for call in (comm.barrier, comm.close):
        with pytest.raises(tutti.ArgumentError, match="another thread"):
            call()
    other.abort()
    thread.join()
    assert errors == [(1,)]


def interrupt_soon():
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()


def in_group(comm, wait):
    with tutti.group(wait=wait) as running:
        comm.barrier()
    return running


WAITS = {
    "call": lambda comm: comm.allreduce(ONES),
    "group": lambda comm: in_group(comm, True),
    "request": lambda comm: in_group(comm, False).wait(),
    "close": lambda comm: (in_group(comm, False), comm.close()),
    "split": lambda comm: comm.split(0),
    "shrink": lambda comm: comm.shrink(),
    "init": lambda comm: tutti.init_rank(tutti.create_id(), 0, 2, timeout=60),
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c(pair, wait):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        WAITS[wait](pair[0])
    assert time.monotonic() - start < 30, "the timeout ended the wait"


def test_ctrl_c_right_after_the_default_handler_came_back(pair):
    stop = threading.Event()

    def press_until_it_works():
        while not pair[0].recent_calls(0):
            time.sleep(0.01)
        while not stop.wait(0.5):
            os.kill(os.getpid(), signal.SIGINT)

    presser = threading.Thread(target=press_until_it_works)
    with tutti.init_rank(tutti.create_id(), 0, 1) as alone:
        presser.start()
        start = time.monotonic()
        try:
            with pytest.raises(KeyboardInterrupt):
                # The second call comes so soon that it takes the first one's hook for granted.
                for second in [alone] * 20 + [pair[0]]:
                    time.sleep(0.001)
                    alone.barrier()
                    signal.signal(signal.SIGINT, signal.default_int_handler)
                    second.barrier()
        finally:
            stop.set()
            presser.join()
    assert time.monotonic() - start < 30, "the timeout ended the wait"


def test_a_handler_of_ones_own_leaves_the_call_alone(pair):
    seen = []
    before = signal.signal(signal.SIGINT, lambda *_: seen.append(True))
    try:
        interrupt_soon()
        late = threading.Timer(0.7, pair[1].barrier)
        late.start()
        pair[0].barrier()
        late.join()
    finally:
        signal.signal(signal.SIGINT, before)
    assert seen


def test_exit_with_a_group_that_never_ends():
    program = """
import tutti
comm_id = tutti.create_id()
comms = [tutti.init_rank(comm_id, rank, 2, nonblocking=True) for rank in range(2)]
with tutti.group(wait=False):
    comms[0].recv(bytearray(8), 1)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


def test_no_gpu(alone):
    if not tutti.gpu_problem():
        pytest.skip("this machine has a GPU")
    with pytest.raises((tutti.DeviceError, tutti.UnsupportedError)):
        alone.barrier(stream=0)
    alone.barrier()
