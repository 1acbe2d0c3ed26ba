"""Sends and receives with tags. tests/tagged has the matching rules and the faults."""

import gc
import os
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch
from ranks import in_a_forked_child, on_ranks

import tutti

LONG = 1 << 18


@on_ranks
def test_arrays_in_any_order(comm):
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size

    def arrays(rank):
        records = np.array([(rank, b"ab")], [("id", "i4"), ("name", "S3")])
        return [np.full(LONG, rank), np.arange(6).reshape(2, 3).T + rank, records, np.ones(0)]

    sends = [comm.isend(data, after, tag) for tag, data in enumerate(arrays(comm.rank))]
    for tag, wanted in reversed(list(enumerate(arrays(before)))):
        out = np.empty(wanted.shape, wanted.dtype)
        assert comm.recv(out, before, tag=tag) is out and (out == wanted).all()
    assert all(send.wait() for send in sends)
    comm.send(torch.tensor([comm.rank]), after, tag=9)
    request = comm.irecv(torch.zeros(1, dtype=torch.int64))
    assert request.result().item() == before and (request.source, request.tag) == (before, 9)


@on_ranks
def test_objects_from_any_source(comm):
    if comm.rank:
        comm.send_object({"from": comm.rank, "data": b"x" * LONG}, 0, tag=comm.rank)
        with pytest.raises(tutti.PickleError):
            comm.send_object(threading.Lock(), 0, tag=7)
        return
    for rank in range(1, comm.size):
        request = comm.irecv_object(tag=rank)
        assert request.result() == {"from": rank, "data": b"x" * LONG} and request.source == rank
    for _ in range(1, comm.size):
        with pytest.raises(tutti.PickleError, match="could not pickle"):
            comm.recv_object()


@pytest.mark.parametrize(
    ("sent", "out", "text"),
    [
        (np.ones(4), np.ones(3), "sent 32 bytes of float64, but rank 1 wants 24 bytes"),
        (np.ones(2), np.ones(3), "sent 16 bytes, but rank 1 wants 24 bytes"),
        (np.ones(2), np.ones(2, np.int64), "of float64, but rank 1 wants 16 bytes of int64"),
        (np.ones((2, 3)), np.ones((3, 2)), r"shape \(2, 3\), but .* shape \(3, 2\)"),
        (np.ones(2), None, "of float64, but rank 1 wants any number of bytes of a pickled"),
    ],
)
def test_a_message_that_differs_fails_alone(pair, sent, out, text):
    pair[0].send(sent, 1, tag=3)
    with pytest.raises(tutti.MismatchError, match=text) as caught:
        pair[1].recv_object() if out is None else pair[1].recv(out, 0, tag=3)
    assert caught.value.ranks == (0,)
    pair[0].send_object(None, 1)
    assert pair[1].recv_object() is None


def test_bad_arguments(alone):
    data = np.ones(1)
    for text, call in [
        ("tag is -1", lambda: alone.isend(data, 0, -1)),
        ("tag is -2", lambda: alone.irecv(data, 0, -2)),
        ("does not fit 32 bits", lambda: alone.isend_object(1, 0, 1 << 31)),
        ("peer is 1", lambda: alone.irecv_object(1)),
        ("only a receive with a tag", lambda: alone.recv(data, tutti.ANY_SOURCE)),
        ("takes no stream", lambda: alone.send(data, 0, tag=0, stream=0)),
        ("read-only", lambda: alone.irecv(b"fixed")),
        ("has not ended", lambda: alone.irecv(data).source),
    ]:
        with pytest.raises(tutti.ArgumentError, match=text):
            call()
    with pytest.raises(tutti.ArgumentError, match="cannot be in a group"), tutti.group():
        alone.recv(data, 0, tag=0)


def test_a_request_keeps_its_array_until_it_ends(pair):
    tensor = torch.ones(LONG)
    storage = weakref.ref(tensor.untyped_storage())
    pair[0].isend(tensor, 1)
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(0)
    del tensor
    gc.collect()
    assert (pair[1].recv(torch.zeros(LONG), 0, tag=0) == 1).all()
    pair[0].close()
    assert storage() is None


def test_waits_that_end_early(pair):
    request = pair[0].irecv_object(1)
    assert not request.done() and not request.wait(0) and not request.wait(0.01)
    assert "belongs to the process" in in_a_forked_child(request.wait)
    request.cancel()
    with pytest.raises(tutti.AbortedError, match="was cancelled"):
        request.result()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        pair[0].recv_object()
    pair[1].send_object("kept for the next receive", 0)
    assert pair[0].recv_object() == "kept for the next receive"

    unmatched = pair[0].isend(np.ones(LONG), 1)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        pair[0].close()
        unmatched.wait()
    with pytest.raises(tutti.AbortedError):
        unmatched.wait()


def test_a_deadlock_fails_despite_native_threads():
    program = """
import ctypes, tutti
libc = ctypes.CDLL(None)
libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, libc.pause, None)
with tutti.init(peer_timeout=1.5, timeout=60) as comm:
    try:
        comm.recv_object(1 - comm.rank)
    except tutti.MismatchError as error:
        print(error.ranks, error)
"""
    command = [sys.executable, "-m", "tutti", "run", "-n", "2", sys.executable, "-c", program]
    job = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert job.stdout.count("ranks wait for each other, in a circle") == 2, job.stderr
    assert job.stdout.count("(0, 1)") == 2
