"""Dtypes that can be sent, but not reduced."""

import array
import ctypes
import itertools

import ml_dtypes
import numpy as np
import pytest
from ranks import in_threads, on_ranks

import tutti

POINT = np.dtype([("x", "f4"), ("y", "i4")])
NESTED = np.dtype([("größe", "U2"), ("at", POINT, (2, 2)), ("when", "M8[ns]")])
OPAQUE = [
    *map(np.dtype, ["S1", "S5", "U3", "V7", "M8[s]", "m8[ms]", ">f4", ">i8", "g", "G"]),
    *map(np.dtype, [ml_dtypes.float8_e4m3fnuz, ml_dtypes.int4]),
    POINT,
    NESTED,
    np.dtype("u1,f8", align=True),
    np.dtype([]),
]


def rows_of(rank, dtype, rows=3):
    made = np.zeros((rows, 2), dtype)
    if made.nbytes:
        made.view(np.uint8).flat = list(np.random.default_rng(rank).bytes(made.nbytes))
    return made


def same(got, parts, shape):
    assert (got.dtype, got.shape) == (parts[0].dtype, shape)
    # A plain view keeps the bytes between a structure's fields too.
    raw = [part.view(f"V{got.itemsize}").tobytes() for part in (got, *parts)]
    assert raw[0] == b"".join(raw[1:])


@on_ranks
def test_every_call_that_only_moves_data(comm):
    rank = comm.rank
    for dtype in OPAQUE:
        parts = [rows_of(other, dtype) for other in range(3)]
        mine = parts[rank]
        same(comm.broadcast(mine, 1), [parts[1]], (3, 2))
        same(comm.allgather(mine), parts, (3, 3, 2))
        same(comm.scatter(mine, 2), [parts[2][rank]], (1, 2))
        same(comm.alltoall(mine), [part[rank] for part in parts], (3, 2))
        same(comm.allgatherv(mine[:rank]), [parts[1][:1], parts[2][:2]], (3, 2))
        same(comm.alltoallv(mine, [1, 1, 1]), [part[rank] for part in parts], (3, 2))
        same(comm.scatterv(mine, [0, 1, 2]), [parts[0][rank // 2 :][:rank]], (rank, 2))
        gathered, joined = comm.gather(mine), comm.gatherv(mine)
        if rank == 0:
            same(joined, parts, (9, 2))
            same(gathered, parts, (3, 3, 2))
        with tutti.group():
            comm.send(mine, (rank + 1) % 3)
            received = comm.recv(np.empty_like(mine), (rank - 1) % 3)
        same(received, [parts[rank - 1]], (3, 2))


@on_ranks
def test_other_forms_of_one_dtype(comm):
    points = np.array([(comm.rank, 1), (0, 2), (0, 3)], POINT)
    aligned = points.astype(np.dtype(POINT.descr, align=True))
    mine = [points.view(np.recarray), aligned, np.ma.array(points)][comm.rank]
    assert comm.broadcast(mine[::2], 2).tolist() == [(2, 1), (0, 3)]
    assert comm.allgather(np.str_("abc"[comm.rank])).tolist() == ["a", "b", "c"]
    as_bytes = comm.broadcast(points.view(np.uint8) if comm.rank else points)
    assert as_bytes.view(POINT)[0].tolist() == (0, 1)


def structure(*kinds, base=ctypes.Structure):
    fields = [(f"Oz{index}", kind) for index, kind in enumerate(kinds)]
    return type("Structure", (base,), {"_fields_": fields})


@on_ranks
def test_plain_buffers(comm):
    pair = structure(ctypes.c_int, ctypes.c_double)(comm.rank, 0.5)
    assert comm.broadcast(pair, 2, out=pair).Oz0 == 2
    numbers = memoryview(np.full(2, comm.rank * 1j, np.clongdouble))
    assert comm.broadcast(numbers, 1, out=numbers).obj.tolist() == [1j, 1j]


UNITS = ["M8[D]", "M8[s]", "M8[ms]", "M8[us]", "M8[ns]", "m8[s]", "m8[ms]", "m8[us]", "m8[ns]"]
# The ranks compare a digest of 12 bits, so these are the likely mix-ups that it must tell apart.
CONFUSED = [
    *itertools.combinations([*UNITS, "i8", "f8"], 2),
    *[(f"<{code}", f">{code}") for code in ("i2", "i4", "i8", "u2", "u4", "u8", "f4", "f8", "U1")],
    ("S4", "U1"),
    (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz),
    (ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz),
    (POINT, [("x", "i4"), ("y", "f4")]),
    (
        np.dtype("u1,f8", align=True),
        {"names": ["f0", "f1"], "formats": ["u1", "f8"], "itemsize": 16},
    ),
    (POINT, [("y", "f4"), ("x", "i4")]),
    (NESTED, [*NESTED.descr[:2], ("when", "M8[us]")]),
]


def test_ranks_compare_them():
    def run(comm):
        for dtypes in CONFUSED:
            with comm.split(0) as part, pytest.raises(tutti.MismatchError) as caught:
                part.allgather(np.zeros(2, dtypes[comm.rank]))
            if dtypes == ("M8[s]", "M8[ms]"):
                assert "datetime64[s]" in str(caught.value) and "[ms]" in str(caught.value)

    in_threads(run, 2)


def test_a_message_is_compared(pair):
    with pytest.raises(tutti.MismatchError, match=">f4"), tutti.group():
        pair[0].send(np.ones(2, ">f4"), 1)
        pair[1].recv(np.ones(2, "<f4"), 0)


def test_reductions_refuse_them(alone):
    for dtype in OPAQUE:
        data = np.zeros(2, dtype)
        for call, arguments in [
            (alone.allreduce, (data,)),
            (alone.allreduce, (data, tutti.PremulSum(np.uint8(2)))),
            (alone.scan, (data,)),
            (alone.exscan, (data,)),
            (alone.reduce, (data, "max")),
            (alone.reduce_scatter, (data, "bor")),
            (alone.reduce_scatterv, (data, [2])),
            (alone.allreduce_list, ([data],)),
        ]:
            with pytest.raises(tutti.ArgumentError, match="can be sent, but not reduced"):
                call(*arguments)


def test_pointers_are_refused(alone):
    dtypes = [object, np.dtypes.StringDType(), "i4,O", [("a", [("b", object, 2)])], "M8[s],O"]
    pointers = [ctypes.py_object, ctypes.c_char_p, ctypes.c_wchar_p, ctypes.c_void_p]
    pointers += [ctypes.POINTER(ctypes.c_int), ctypes.CFUNCTYPE(None)]
    for data in [
        *[np.zeros(2, dtype) for dtype in dtypes],
        np.zeros(2, "i4,O,i4")[["f0", "f2"]],
        memoryview(np.zeros(2, object)),
        *[structure(ctypes.c_int, kind)() for kind in pointers],
    ]:
        for call in (alone.broadcast, alone.send, alone.recv):
            with pytest.raises(tutti.ArgumentError, match=r"holds pointers.*broadcast_object"):
                call(data, 0)


def test_refused(alone):
    points = np.zeros(2, POINT)
    union = structure(ctypes.c_int, ctypes.c_void_p, base=ctypes.Union)()
    for message, data, out in [
        (r"out has dtype datetime64\[ms\], but", np.zeros(2, "M8[s]"), np.zeros(2, "M8[ms]")),
        ("out has dtype uint8", np.zeros(2, "S1"), array.array("B", [0, 0])),
        ("only some of an array's fields", points[["x"]].copy(), points[["x"]]),
        ("not contiguous", np.zeros(2, "M8[s]"), np.zeros(4, "M8[s]")[::2]),
        ("read-only", np.zeros(1, "M8[s]"), np.frombuffer(bytes(8), "M8[s]")),
        ("masked elements", np.ma.array(points, mask=[(0, 0), (0, 1)]), None),
        ("does not tell its fields", union, union),
    ]:
        with pytest.raises(tutti.ArgumentError, match=message):
            alone.broadcast(data, out=out)
