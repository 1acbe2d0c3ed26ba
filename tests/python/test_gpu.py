"""GPU arrays of PyTorch and CuPy, and their streams."""

import pytest
import torch
from ranks import in_threads

import tutti

pytestmark = pytest.mark.usefixtures("gpu")


def delayed(value, length=1 << 20):
    """A tensor that gets its value only after a while, on the current stream."""
    data = torch.zeros(length, device="cuda")
    torch.cuda._sleep(100_000_000)
    return data.fill_(value)


def test_the_current_stream():
    def run(comm):
        for stream in (torch.cuda.Stream(), torch.cuda.default_stream()):
            with torch.cuda.stream(stream):
                total = comm.allreduce(delayed(comm.rank + 1).bfloat16())
                assert total.dtype == torch.bfloat16 and (total == 6).all()
        assert comm.device_uuid(0) == comm.device_uuid(2)

    in_threads(run, device=0)


def test_prefixes_and_rooted_parts():
    def run(comm):
        rank = comm.rank
        assert (comm.scan(delayed(rank + 1)) == [1, 3, 6][rank]).all()
        before = comm.exscan(delayed(rank + 1))
        assert (before == [0, 1, 3][rank]).all() if rank else before is None
        mine = torch.full((rank, 2), rank, dtype=torch.uint8, device="cuda")
        opaque = mine.view(torch.float8_e4m3fnuz)
        whole = comm.gatherv(opaque, root=1)
        again = comm.scatterv(whole if rank == 1 else opaque, [0, 1, 2], 1)
        assert again.dtype == opaque.dtype and torch.equal(again.view(torch.uint8), mine)
        assert comm.allgather_object(comm.allreduce(rank)) == [3, 3, 3]

    in_threads(run, device=0)


def test_the_call_does_not_wait_for_the_gpu(alone):
    alone.allreduce(delayed(1))
    torch.cuda.synchronize()
    data = delayed(2)
    torch.cuda._sleep(1_000_000_000)
    total = alone.allreduce(data)
    assert not torch.cuda.current_stream().query()
    assert (total == 2).all()


def test_a_given_stream_waits_for_the_current_one():
    def run(comm):
        other = torch.cuda.Stream()
        for given in (other, other.cuda_stream):
            with torch.cuda.stream(torch.cuda.Stream()):
                data = delayed(comm.rank + 1)
                comm.allreduce(data, out=data, stream=given)
            with torch.cuda.stream(other):
                assert (data == 6).all()

    in_threads(run, device=0)


def test_cupy():
    cupy = pytest.importorskip("cupy")

    def run(comm):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                data = cupy.from_dlpack(delayed(comm.rank + 1))
            total = comm.allreduce(data)
            assert isinstance(total, cupy.ndarray) and (total.get() == 6).all()
            assert comm.allgatherv(data[: comm.rank]).get().tolist() == [2, 3, 3]
            assert (comm.allreduce(data, stream=stream).get() == 6).all()
            mixed = comm.allreduce(delayed(2), out=cupy.empty_like(data))
            assert (mixed.get() == 6).all()
            assert (comm.allreduce(data[::2]).get() == 6).all()
            with pytest.raises(tutti.ArgumentError, match="not contiguous"):
                comm.allreduce(data[::2], stream=stream)

    in_threads(run, device=0)


def test_addressable_memory_and_a_scalar_on_the_gpu():
    def run(comm):
        data = delayed(1)
        out = torch.as_tensor(tutti.GpuMemory(data.nbytes), device="cuda").view(torch.float32)
        op = tutti.PremulSum(torch.tensor(comm.rank + 1.0, device="cuda"))
        with tutti.registered(data):
            comm.allreduce(data, op, out=out)
            assert (out == 6).all()

    in_threads(run, device=0)


def test_host_and_gpu_do_not_mix(alone):
    pinned = torch.ones(2).pin_memory()
    assert alone.allreduce(pinned).tolist() == [1, 1]
    with pytest.raises(tutti.ArgumentError, match="all be on the GPU, or none"):
        alone.allreduce(pinned, out=torch.ones(2, device="cuda"))


def test_storage_that_is_dropped_in_an_open_group():
    def run(comm):
        data = delayed(comm.rank + 1)
        with tutti.group(wait=False):
            total = comm.allreduce(data)
            with pytest.raises(RuntimeError, match="not resizable"):
                data.untyped_storage().resize_(0)
            storage, data.data = data.untyped_storage(), data.new_empty(0)
        storage.resize_(0)  # the stream orders it from here on, as FSDP expects
        other = torch.full_like(total, 7)
        assert (total == 6).all() and (other == 7).all()

    in_threads(run, device=0)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_arrays_on_a_given_stream_are_kept(alone, library):
    arrays, where = pytest.importorskip(library), {"device": "cuda"} if library == "torch" else {}
    other = torch.cuda.Stream()
    out = alone.allreduce(arrays.zeros(1 << 20, **where))
    torch.cuda.synchronize()
    with torch.cuda.stream(other):
        torch.cuda._sleep(1_000_000_000)
    alone.allreduce(arrays.ones(1 << 20, **where), out=out, stream=other.cuda_stream)
    reused = arrays.zeros(1 << 20, **where)
    torch.cuda.synchronize()
    assert (out == 1).all() and (reused == 0).all()


def leave_out_the_second_sum(comm):
    data = torch.ones(8, device="cuda")
    comm.allreduce(data, out=data)
    comm.sync()
    with comm.split(0) as other:
        other.allreduce(data, out=data)
        other.sync()
        other.allreduce(data[: 8 * comm.rank])
        try:
            if comm.rank == 1:
                other.close()
            while comm.rank == 0:
                other.poll()
        except tutti.MismatchError as error:
            return str(error)


def test_closing_raises_an_error_that_nobody_has_seen():
    for message in tutti.spawn(leave_out_the_second_sum, 2):
        assert "rank 0 called allreduce(" in message
