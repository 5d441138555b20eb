"""Python's numbers, NumPy's scalars and the wide types keep their values."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
import torch
from arrays import BF16, NARROW, assert_same_bits, every_code, normal

import narrowcast as nc

PIXELS = np.uint8([0, 51, 200])


def compiled(call):
    torch.compiler.reset()
    return torch.compile(call, fullgraph=True, backend="eager")(torch.from_numpy(PIXELS))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "run",
    [
        lambda call: call(PIXELS),
        lambda call: call(torch.from_numpy(PIXELS)),
        lambda call: call(da.from_array(PIXELS, 2)),
        lambda call: call(np.ma.array(PIXELS)),
        compiled,
    ],
)
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x: nc.multiply(x, 1 / 255), PIXELS * np.float32(1 / 255)),
        (lambda x: nc.divide(x, 255), PIXELS / np.float32(255)),
        (lambda x: nc.divide(x, nc.add(x, 1)), PIXELS / np.float32([1, 52, 201])),
        (lambda x: nc.subtract(x, 127.5), np.float32([-127.5, -76.5, 72.5])),
        (lambda x: nc.fma(x, 2, 1.0), np.float32([1, 103, 401])),
        (lambda x: nc.add(x, 200), np.uint8([200, 251, 255])),
        (lambda x: nc.multiply(x, x, 1 / 255), np.uint8([0, 10, 157])),
        (lambda x: nc.multiply(x, 1 / 255, dtype="u8"), np.uint8([0, 0, 1])),
        (lambda x: nc.add(x, 2**53 + 1, "i64"), PIXELS + np.int64(2**53 + 1)),
        (lambda x: nc.multiply(x, 0.1, dtype="f64"), PIXELS * 0.1),
    ],
)
def test_integers_beside_a_float_give_f32(run, call, expected):
    assert_same_bits(np.asarray(run(call)), expected)


def test_a_number_leaves_the_type_to_the_array():
    assert_same_bits(nc.subtract(300, PIXELS), np.uint8([255, 249, 100]))
    assert_same_bits(nc.add(PIXELS, [-1, 1, 2]), np.uint8([0, 52, 202]))
    assert_same_bits(nc.add(PIXELS, [0.5]), np.float32([0.5, 51.5, 200.5]))
    assert_same_bits(nc.add(PIXELS, 0.5, out=np.empty(3, "f2")), np.float16([0.5, 51.5, 200.5]))
    assert_same_bits(nc.add(PIXELS.astype(">i2"), True), np.int16([1, 52, 201]))
    assert_same_bits(nc.add(PIXELS, np.int64(200)), np.int64([200, 251, 400]))
    assert_same_bits(nc.add(np.ones(1, BF16), np.float32(1)), np.float32([2]))


@pytest.mark.parametrize("kind", [np.asarray, da.from_array])
def test_only_an_ordinary_float_beside_narrow_types_is_read_as_f32(kind):
    def value(result):
        return float(np.asarray(result)[0])

    one, tie, above = kind(np.ones(1, BF16)), 2**-8, 1 + 2**-7
    assert value(nc.add(one, tie + 2**-20)) == above
    assert value(nc.add(one, tie + 2**-40)) == 1
    assert value(nc.add(one, [tie + 2**-40])) == above
    assert value(nc.add(one, np.float64(tie + 2**-40))) == above
    tiny, huge = kind(nc.cast([2.0**-100], "bf16")), kind(nc.cast([2.0**100], "bf16"))
    assert value(nc.multiply(tiny, 2.0**140)) == value(nc.multiply(tiny, 2**140)) == 2**40
    assert value(nc.multiply(huge, 2.0**-160)) == value(nc.multiply(huge, 1, 2.0**-160)) == 2**-60
    assert value(nc.subtract(kind(np.float32([2**24])), 2**24 + 1)) == -1
    assert value(nc.multiply(kind(np.ones(1)), 1, scale=0.1)) == 0.1


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: nc.sum([16777217, 0]), np.int64(16777217)),
        (lambda: nc.sum([0.1] * 10, dtype="f64"), np.float64(1)),
        (lambda: nc.sum([1e308, 1e308, -1e308]), np.float64(1e308)),
        (lambda: nc.sum([2**62] * 4), np.float64(2**64)),
        (lambda: nc.mean([2**53 + 1, -(2**53)]), np.float64(0.5)),
        (lambda: nc.vecdot([1e200, 1, -1e200], [1e200, 0.1, 1e200]), np.float64(0.1)),
        (lambda: nc.vecdot(np.float32([1, -1]), [1 + 2**-30, 1]), np.float32(2**-30)),
        (lambda: nc.vecdot(nc.quantize([1, -1], "mxfp4"), [1 + 2**-30, 1]), np.float32(2**-30)),
        (lambda: nc.amax([0.1, -1e300]), np.float64(1e300)),
        (lambda: nc.amax([1, -2]), np.float64(2)),
        (lambda: nc.add(16777217, 0), np.int64(16777217)),
        (lambda: nc.add(0.1, 0.2), np.float64(0.1 + 0.2)),
        (lambda: nc.divide(1, 3), np.float64(1 / 3)),
        (lambda: nc.multiply(3, 5, 0.5), np.float64(7.5)),
        (lambda: nc.multiply(2**40, 2**40), np.float64(2**80)),
        (lambda: nc.add(np.int32(2**30 + 1), np.int8(1)), np.int32(2**30 + 2)),
        (lambda: nc.sum(np.uint64([2**63, 1])), np.uint64(2**63 + 1)),
        (lambda: nc.mean(np.int32([2**30 + 1] * 3)), np.float64(2**30 + 1)),
    ],
)
def test_numbers_keep_their_values(call, expected):
    assert repr(call()) == repr(expected)


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy, lambda x: da.from_array(x, 7)])
def test_wide_arrays_are_rounded_once(kind):
    rng = np.random.default_rng(0)
    x = np.ldexp(rng.standard_normal((5, 20)), rng.integers(-500, 500, (5, 20)))
    n = rng.integers(-(2**63), 2**63, (5, 20))
    exact_x, exact_n = np.vectorize(Fraction, [object])(x), n.astype(object)
    for result, exact in [
        (nc.fma(kind(x), kind(n), kind(x)), exact_x * exact_n + exact_x),
        (nc.divide(kind(n), kind(x)), exact_n / exact_x),
        (nc.sum(kind(x), 1), exact_x.sum(1)),
        (nc.mean(kind(n), 0), exact_n.sum(0) / 5),
        (nc.vecdot(kind(x), kind(n)), (exact_x * exact_n).sum(1)),
    ]:
        assert_same_bits(np.asarray(result), exact.astype(np.float64))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("kind", [np.asarray, lambda x: da.from_array(x, 3)])
def test_amax_takes_every_float_format(kind):
    for x in [
        *(every_code(name)[:256].reshape(4, -1) for name in NARROW),
        normal(4, 9) * np.float64(1e200),
    ]:
        sizes = np.abs(x.astype(np.float64))
        expected = np.where(np.isfinite(sizes), sizes, 0).max(1)
        expected = expected if x.itemsize == 8 else expected.astype(np.float32)
        assert_same_bits(np.asarray(nc.amax(kind(x), 1)), expected)
    assert np.asarray(nc.amax(kind(nc.cast([1, -6], "e2m1-packed")))) == 6


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (0, 0)])
@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("function", [nc.amax, nc.sum, nc.mean])
def test_dask_reduces_an_array_without_elements(function, axis, shape):
    x = np.empty(shape, np.float32)
    for chunks in (2, -1):
        lazy = function(da.from_array(x, chunks), axis)
        assert_same_bits(np.asarray(lazy.compute(scheduler="sync")), np.asarray(function(x, axis)))


@pytest.mark.parametrize(
    ("x", "target", "options"),
    [
        (np.float32([1e6, 1]), "f16", {}),
        (np.float32([1e6, 1]), "e4m3", {}),
        (np.float32([-1, 1]), "e8m0", {}),
        (np.float32([np.inf, 1]), "f16", {"overflow": "saturate"}),
        (np.float32([np.inf, 1]), "e4m3", {}),
        (np.float32([np.nan, 1]), "u8", {}),
        (np.float32([np.inf, 1]), "mxfp4", {}),
        (da.from_array(np.float32([1e6, 1]), 1), "f16", {}),
    ],
)
def test_a_lost_value_is_an_infinite_error(x, target, options):
    report = nc.loss(x, target, **options)
    assert (report.max_abs_error, report.sqnr_db) == (np.inf, -np.inf)


def test_a_report_is_lossless_only_if_the_conversion_is():
    assert nc.loss([np.nan, -np.inf, 1], "f16").sqnr_db == np.inf
    assert round(nc.loss([1e-200], "f32").sqnr_db) == 0
    assert nc.loss([1 + 2**-30, 1], "mxfp4").max_abs_error == 2**-30
    with pytest.raises(ValueError, match="too large for f32"):
        nc.quantize([1e40, 1], "mxfp4")
