"""Ranks as processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tutti


def add(comm, factor):
    return comm.rank, comm.local_rank, int(comm.allreduce(np.int64(factor * comm.rank)))


def test_results_come_by_rank():
    assert tutti.launcher() == tutti.Launcher(None, 1, 0)
    assert tutti.spawn(add, 3, 10) == [(0, 0, 30), (1, 1, 30), (2, 2, 30)]


def fail(comm, how):
    comm.barrier()
    if comm.rank == 0:
        comm.barrier()
    elif comm.rank == 1:
        time.sleep(600)
    elif how == "raise":
        raise LookupError("no such batch")
    else:
        os.kill(os.getpid(), signal.SIGKILL)


def test_the_cause_is_raised_and_no_rank_is_left():
    with pytest.raises(LookupError, match="no such batch") as caught:
        tutti.spawn(fail, 3, "raise")
    assert "rank 2" in caught.value.__notes__[0] and "in fail" in caught.value.__notes__[0]
    with pytest.raises(tutti.PeerLostError, match="rank 2 was killed by signal 9"):
        tutti.spawn(fail, 3, "kill")
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_ends_before_init_is_named(tmp_path, rank):
    script = tmp_path / "script.py"
    script.write_text(f"""
import multiprocessing, os, tutti
if multiprocessing.current_process().name.endswith("-{rank + 1}"):
    os._exit(0)
if __name__ == "__main__":
    tutti.spawn(print, 2)
""")
    job = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert f"PeerLostError: rank {rank} exited with status 0" in job.stderr


def outlive(comm):
    assert tutti.launcher() == tutti.Launcher("tutti run", 3, comm.rank)
    comm.barrier()
    if comm.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(tutti.PeerLostError) as caught:
        comm.barrier()
        comm.barrier()
    with comm.shrink() as rest:
        members = rest.allgather(np.int32(comm.rank)).tolist()
        # One write, which another rank's cannot split.
        os.write(1, f"{caught.value.ranks} {members} {rest.parent_calls <= 1}\n".encode())


def test_survivors_go_on_under_the_command():
    program = "import test_spawn, tutti; test_spawn.outlive(tutti.init())"
    command = [sys.executable, "-m", "tutti", "run", "-n", "3", "--keep-going"]
    job = subprocess.run(
        [*command, sys.executable, "-c", program],
        capture_output=True,
        text=True,
        timeout=120,
        cwd=Path(__file__).parent,
    )
    assert job.stdout.count("(1,) [0, 2] True") == 2, job.stderr


def test_ranks_end_with_their_parent(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import time, tutti
def rest(comm):
    print(flush=True)
    time.sleep(100)
if __name__ == "__main__":
    tutti.spawn(rest, 2)
""")
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() and parent.stdout.readline()
        parent.kill()
        # The pipe closes once its last writer has gone.
        assert parent.communicate(timeout=60)[0] == b""


def test_a_forked_child_cannot_use_its_parents_communicator():
    def child(comm):
        with pytest.raises(tutti.ArgumentError, match="forked"):
            comm.barrier()
        comm.close()

    comm_id = tutti.create_id()
    first, second = (tutti.init_rank(comm_id, rank, 2, nonblocking=True) for rank in range(2))
    with first, second:
        with tutti.group(wait=False) as running:
            first.barrier()
        process = multiprocessing.get_context("fork").Process(target=child, args=[first])
        process.start()
        process.join(60)
        assert process.exitcode == 0
        second.barrier()
        running.wait()


def test_a_forked_child_has_its_own_copy_of_allocated_memory():
    data = np.frombuffer(tutti.alloc(1 << 20), np.uint8)
    data[:] = 1
    context = multiprocessing.get_context("fork")
    changed = context.Event()

    def child():
        assert changed.wait(60) and (data == 1).all()
        data[:] = 2

    process = context.Process(target=child)
    process.start()
    data[:] = 3
    changed.set()
    process.join(60)
    assert process.exitcode == 0 and (data == 3).all()
