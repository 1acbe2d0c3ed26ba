"""What a program does to its arrays, or its process, while a group's calls are unfinished."""

import threading
import weakref

import numpy as np
import pytest
import torch
from ranks import in_a_forked_child

import tutti

LENGTH = 5000

REPLACEMENTS = {
    "data": lambda tensor: setattr(tensor, "data", torch.empty(0)),
    "set_": lambda tensor: tensor.set_(),
}
MOVES = {
    "resize_": lambda tensor: tensor.resize_(2 * len(tensor)),
    "storage": lambda tensor: tensor.untyped_storage().resize_(0),
    "share_memory_": lambda tensor: tensor.share_memory_(),
}


def finish(running, other):
    assert (other.allreduce(torch.ones(LENGTH)) == 2).all()
    running.wait()


@pytest.mark.parametrize("how", REPLACEMENTS)
@pytest.mark.parametrize("when", ["open", "running"])
def test_replaced_storage_lives_until_the_end(pair, how, when):
    data = torch.ones(LENGTH)
    with tutti.group(wait=False) as running:
        total = pair[0].allreduce(data)
        storages = [weakref.ref(tensor.untyped_storage()) for tensor in (data, total)]
        for tensor in (data, total) * (when == "open"):
            REPLACEMENTS[how](tensor)
    for tensor in (data, total):
        REPLACEMENTS[how](tensor)
    assert all(storage() is not None for storage in storages)
    others = [torch.full((LENGTH,), 7.0) for _ in range(20)]
    finish(running, pair[1])
    assert all((other == 7).all() for other in others)
    assert all(storage() is None for storage in storages)


@pytest.mark.parametrize("how", MOVES)
def test_storage_cannot_move_until_the_end(pair, how):
    data = torch.ones(LENGTH)
    refusal = "not resizable|still uses this tensor"
    with tutti.group(wait=False) as running:
        with tutti.group():
            pair[0].allreduce(data, out=data)
        with pytest.raises(RuntimeError, match=refusal):
            MOVES[how](data)
    with pytest.raises(RuntimeError, match=refusal):
        MOVES[how](data)
    finish(running, pair[1])
    assert data.shape == (LENGTH,) and (data == 2).all()
    MOVES[how](data)


def test_storage_is_released_on_every_path(alone):
    data = torch.ones(4)
    storage = data.untyped_storage()
    with pytest.raises(KeyError), tutti.group(), tutti.group():
        alone.allreduce(data)
        raise KeyError
    assert storage.resizable()
    with pytest.raises(tutti.ArgumentError), tutti.group(wait=False):
        alone.broadcast(data, 5)
    assert storage.resizable()
    with tutti.group(wait=False):
        alone.allreduce(data[:2])
    with tutti.group(wait=False) as second:
        alone.allreduce(data[2:])
        alone.sync()
        assert not storage.resizable()
    while not second.done():
        pass
    assert storage.resizable()
    fixed = torch.from_numpy(np.ones(4))
    with tutti.group():
        alone.allreduce(fixed)
    assert not fixed.untyped_storage().resizable()


def test_numpy_cannot_resize_until_the_end(pair):
    data = np.ones(2 * LENGTH, np.float32)
    with tutti.group(wait=False) as running:
        pair[0].allreduce(data[:LENGTH])
    with pytest.raises(ValueError, match="cannot resize"):
        data.resize(100 * LENGTH, refcheck=False)
    finish(running, pair[1])
    data.resize(100 * LENGTH, refcheck=False)


@pytest.mark.parametrize("has_waiter", [False, True])
def test_a_forked_child_cannot_wait_for_its_parent(pair, has_waiter):
    data = torch.ones(LENGTH)
    with tutti.group(wait=False) as running:
        pair[0].allreduce(data, out=data)
    waiter = threading.Thread(target=running.wait if has_waiter else None)
    waiter.start()
    for call in (running.wait, running.done, lambda: running.wait(60)):
        assert "belong to the parent" in in_a_forked_child(call)
    assert "forked from" in in_a_forked_child(pair[0].sync)
    finish(running, pair[1])
    waiter.join()
    assert (data == 2).all()
