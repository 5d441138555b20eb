"""`cast` and `loss` on NumPy arrays and Python data."""

import array
import copy
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from arrays import BF16, NARROW, STOCHASTIC, assert_same_bits, normal

import narrowcast as nc


def unaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def in_records(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


def big_endian(x):
    return x.view(f"u{x.itemsize}").byteswap().view(x.dtype.newbyteorder(">"))


WRITABLE_LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "stepped": lambda x: x[1::2, ::3],
    "unaligned": unaligned,
    "in records": in_records,
    "empty": lambda x: x[:, :0],
    "0-d": lambda x: x[2, 3, ...],
    "rank 32": lambda x: x.reshape((1,) * 30 + x.shape),
}
LAYOUTS = WRITABLE_LAYOUTS | {
    "broadcast": lambda x: np.broadcast_to(x[:, :1], (3, *x.shape)),
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x[0], 5),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_input_layout(layout):
    x = LAYOUTS[layout](normal(37, 70))
    result = nc.cast(x, "bf16")
    assert type(result) is np.ndarray
    assert result.flags.c_contiguous
    assert_same_bits(result, x.astype(BF16))
    assert_same_bits(nc.cast(x, "e4m3", **STOCHASTIC), nc.cast(x.copy(), "e4m3", **STOCHASTIC))


@pytest.mark.parametrize("layout", WRITABLE_LAYOUTS)
def test_any_output_layout(layout):
    out = WRITABLE_LAYOUTS[layout](np.zeros((37, 70), np.float16))
    x = normal(*out.shape)
    assert nc.cast(x, "f16", out=out) is out
    assert_same_bits(out, x.astype(np.float16))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, BF16, np.int32])
def test_big_endian(dtype):
    x = (normal(100) * 100).astype(dtype)
    assert_same_bits(nc.cast(big_endian(x), "f64"), x.astype(np.float64))
    out = big_endian(np.zeros_like(x))
    assert nc.cast(x, out=out).tobytes() == big_endian(x).tobytes()


@pytest.mark.parametrize("prepare", [np.transpose, np.flip, unaligned, big_endian])
def test_inputs_are_not_copied(prepare):
    x, out = prepare(normal(512, 512)), np.empty((512, 512), BF16)
    tracemalloc.start()
    nc.cast(x, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes // 16


@pytest.mark.parametrize(
    "pick",
    [
        lambda x: (x, x),
        lambda x: (x, x.view(np.float16)),
        lambda x: (x[1:], x.view(np.float16)[:-1]),
        lambda x: (x[:-1], x.view(np.float16)[1:]),
        lambda x: (x[::-1], x.view(np.float16)),
        lambda x: (x.reshape(300, 300).T, x.view(np.float16).reshape(300, 300)),
        lambda x: (x[:45000], x.view(np.float32)),
        lambda x: (x, x.view(ml_dtypes.float8_e4m3fn)[90000:]),
        lambda x: (np.broadcast_to(x[5], x.shape), x.view(np.float16)),
        lambda x: (np.broadcast_to(x[:1], x.shape), x.view(np.float16)),
    ],
)
def test_out_may_overlap_the_input(pick):
    x, out = pick(normal(90000).astype(BF16))
    expected = x.astype(np.float32).astype(out.dtype)
    assert_same_bits(nc.cast(x, out=out), expected)


def test_memory_maps_and_other_subclasses_give_plain_arrays(tmp_path):
    x = normal(4, 5)
    np.save(tmp_path / "x.npy", x)
    for subclass in (np.load(tmp_path / "x.npy", mmap_mode="r"), x.view(np.matrix)):
        result = nc.cast(subclass, "bf16")
        assert type(result) is np.ndarray
        assert_same_bits(result, x.astype(BF16))
    out = np.memmap(tmp_path / "out", np.float16, "w+", shape=x.shape)
    assert nc.cast(x, "f16", out=out) is out
    out.flush()
    assert (tmp_path / "out").read_bytes() == x.astype(np.float16).tobytes()


def test_masks_are_kept():
    x = np.ma.masked_greater(normal(3, 4), 0.5)
    result = nc.cast(x, "bf16")
    assert_same_bits(result.filled(), x.filled(0).astype(BF16))
    assert not np.shares_memory(result.mask, x.mask)
    row = np.ma.array(normal(4), mask=[1, 0, 0, 0])
    np.testing.assert_array_equal(nc.add(x, row).mask, (x + row).mask)
    np.testing.assert_array_equal(nc.multiply(2, x).filled(), 2 * x.filled(0))


def test_python_numbers_round_once():
    result = nc.cast(1 + 2**-8 + 2**-40, "bf16")  # Through f32 this would be a tie, and give 1.
    assert isinstance(result, ml_dtypes.bfloat16)
    assert float(result) == 1 + 2**-7
    tie = 2**62 + 2**54
    assert float(nc.cast(tie + 1, "bf16")) == 2**62 + 2**55
    assert float(nc.cast([2 * tie + 1], "bf16")[0]) == 2**63 + 2**56
    assert float(nc.cast(2**100, "bf16")) == 2**100
    assert nc.cast([2**63, -1, 0.5], "f32").tolist() == [2**63, -1, 0.5]
    assert nc.cast(2**63 - 1, "i64") == 2**63 - 1


@pytest.mark.parametrize("x", [2**64 + 1, 10**400, [2**53 + 1, 0.5], [[2**63 + 1], [-1]]])
def test_integers_that_would_round_twice_are_refused(x):
    with pytest.raises(ValueError, match=r"rounded twice.*float\(\)"):
        nc.cast(x, "bf16")


@pytest.mark.parametrize(
    "x",
    [
        [0, 1],
        (0.0, 1.0),
        range(2),
        [False, True],
        np.arange(2, dtype=np.longlong),
        array.array("f", [0, 1]),
        memoryview(bytes([0, 1])),
        np.array([(0,), (0x3F80,)], [("bf16", "<u2")]),
        np.array([(0,), (0x3F80,)], [("bf16", ">u2")]),
    ],
)
def test_other_containers(x):
    assert_same_bits(nc.cast(x, "f16"), np.array([0, 1], np.float16))


def test_numpy_scalars_give_scalars():
    assert type(nc.cast(ml_dtypes.bfloat16(3), "f16")) is np.float16


@pytest.mark.parametrize("name", NARROW)
def test_formats_by_name_and_dtype(name):
    dtype = NARROW[name]
    for format in (name, name.upper(), dtype.name, dtype, dtype.type):
        result = nc.cast([1.0], format)
        assert_same_bits(pickle.loads(pickle.dumps(result)), np.ones(1, dtype))


def test_rounding_and_overflow_reach_the_library():
    x = [2049.0, -2049.0, 2051.0]
    expected = {
        "nearest-even": [2048, -2048, 2052],
        "nearest-away": [2050, -2050, 2052],
        "toward-zero": [2048, -2048, 2050],
        "up": [2050, -2048, 2052],
        "down": [2048, -2050, 2050],
        "odd": [2050, -2050, 2050],
    }
    assert {mode: nc.cast(x, "f16", mode).tolist() for mode in expected} == expected
    assert nc.cast(1e6, "f16") == np.inf
    assert nc.cast(1e6, "f16", overflow="saturate") == 65504
    assert nc.cast(300, "u8", overflow="wrap") == 44


def test_packed_fp4():
    x = normal(5, 12) * 3
    codes = x.astype(NARROW["e2m1"]).view(np.uint8)
    packed = nc.cast(x, "e2m1-packed")
    assert_same_bits(packed.view(np.uint8), codes[:, 0::2] | codes[:, 1::2] << 4)
    assert_same_bits(nc.cast(packed[::-1, 1:4], "e2m1").view(np.uint8), codes[::-1, 2:8])
    assert_same_bits(nc.cast(x, out=np.zeros_like(packed)), packed)


def test_stochastic_pieces_give_the_bits_of_the_whole():
    x = normal(20, 33)
    whole = nc.cast(x, "bf16", **STOCHASTIC)
    assert_same_bits(nc.cast(x[7:], "bf16", **STOCHASTIC, offset=7 * 33), whole[7:])
    tile = ((3, 5), x.shape)
    assert_same_bits(nc.cast(x[3:9, 5:30], "bf16", **STOCHASTIC, tile=tile), whole[3:9, 5:30])


def test_stochastic_seeds():
    x = np.full(100_000, 1 + 2**-9, np.float32)
    seeds = [None, None, 0, 2**64 - 1]
    results = [nc.cast(x, "bf16", "stochastic", seed=seed) for seed in seeds]
    assert len({result.tobytes() for result in results}) == len(seeds)
    assert np.mean(results[2].astype(np.float32) > 1) == pytest.approx(0.25, abs=0.01)


def test_loss():
    x = np.array([1e5, -7e4, 1e-9, np.nan, np.inf, 2049, 3, 0])
    report = nc.loss(x, "f16")
    counts = report.count, report.overflowed, report.underflowed, report.nan, report.infinite
    assert counts == (8, 2, 1, 1, 1)
    assert (report.max_abs_error, report.sqnr_db) == (np.inf, -np.inf)
    assert nc.loss(x[2:], "f16").max_abs_error == 1
    assert nc.loss(x[2:], "f16").sqnr_db == pytest.approx(10 * np.log10(2049**2 + 9))
    assert repr(report).startswith("Loss(count=8, overflowed=2, ")
    assert nc.loss(x[:4], "f16", overflow="saturate").max_abs_error == 1e5 - 65504
    assert nc.loss(x[:4], "f16").merge(nc.loss(x[4:], "f16")) == report != nc.Loss()
    assert pickle.loads(pickle.dumps(report)) == copy.copy(report) == report
