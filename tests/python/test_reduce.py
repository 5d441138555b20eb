"""Sums, means, dot products and maxima on each kind of operand, against exact fractions."""

from fractions import Fraction

import dask
import dask.array as da
import gmpy2
import numpy as np
import pytest
import torch
from arrays import BF16, MODES, SCHEMES, STOCHASTIC, assert_same_bits, normal, seeded

import narrowcast as nc


def exact(x):
    return np.vectorize(Fraction, [object])(x.astype(np.float64))


def to_f32(fractions):
    with gmpy2.ieee(32):
        nearest = np.vectorize(lambda x: float(gmpy2.mpfr(gmpy2.mpq(x))), [np.float32])
        return nearest(fractions)


def wide(*shape, seed=0):
    """bf16 values of very different sizes, whose sums in f64 would round."""
    exponents = np.random.default_rng(seed).integers(-50, 50, shape)
    return np.ldexp(normal(*shape, seed=seed), exponents).astype(BF16)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
@pytest.mark.parametrize("keepdims", [False, True])
def test_axes_follow_numpy(axis, keepdims):
    x = wide(5, 9, 40)
    sums = exact(x).sum(axis, keepdims=keepdims)
    count = x.size // np.size(sums)
    assert_same_bits(np.asarray(nc.sum(x, axis, keepdims=keepdims)), to_f32(sums))
    assert_same_bits(np.asarray(nc.mean(x, axis, keepdims=keepdims)), to_f32(sums / count))
    largest = np.abs(x.astype(np.float32)).max(axis, keepdims=keepdims)
    assert_same_bits(np.asarray(nc.amax(x, axis, keepdims)), np.asarray(largest))


@pytest.mark.parametrize(
    ("a", "b", "axis"),
    [((7, 33), (33,), -1), ((4, 1, 9), (5, 9), -1), ((9, 20), (9,), 0), ((3, 9, 2), (1, 9), 1)],
)
def test_vecdot_broadcasts_as_numpy_does(a, b, axis):
    a, b = wide(*a), normal(*b, seed=1)
    products = np.moveaxis(exact(a), axis, -1) * np.moveaxis(exact(b), axis, -1)
    assert products.shape[:-1] == np.vecdot(a.astype(np.float32), b, axis=axis).shape
    assert_same_bits(nc.vecdot(a, b, axis), to_f32(products.sum(-1)))


def test_types_and_kinds_of_results():
    pixels = np.full(70_000, 255, np.uint8)
    assert repr(nc.sum(pixels)) == repr(np.int64(255 * 70_000))
    assert repr(nc.vecdot(pixels, pixels)) == repr(np.int64(255**2 * 70_000))
    assert (
        repr(nc.mean(pixels)) == repr(nc.amax(np.float16([-255, np.inf]))) == repr(np.float32(255))
    )
    assert nc.sum(pixels, dtype="e4m3", overflow="saturate") == 448
    assert nc.sum(np.ones(10_000, BF16), dtype="bf16", rounding="up") == 10_048
    total = nc.sum(torch.ones(3, 4, dtype=torch.bfloat16))
    assert (total.shape, total.dtype, total.item()) == ((), torch.float32, 12)


def test_empty_axes_and_special_values():
    empty = np.empty((0, 3), BF16)
    assert_same_bits(nc.sum(empty, 0), np.zeros(3, np.float32))
    assert np.isnan(nc.mean(empty, 0)).all()
    assert nc.sum(empty, 1).shape == (0,)
    assert np.isnan(nc.sum([np.inf, -np.inf]))
    assert nc.sum(np.float32([3e38, 3e38, -3e38])) == np.float32(3e38)
    assert np.signbit([nc.sum([-0.0, -0.0]), nc.sum([1.0, -1.0], rounding="down")]).all()


def test_out_may_overlap_the_input():
    x = normal(20, 20)
    expected = nc.sum(x, 0)
    assert nc.sum(x, 0, out=x[0]).base is x
    assert_same_bits(x[0], expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, out: nc.sum(x, 2, out=out), ValueError, "no axis 2"),
        (lambda x, out: nc.sum(x, 10**30, out=out), ValueError, "no array has the axis"),
        (lambda x, out: nc.sum(x, 1.0, out=out), TypeError, "an axis is an integer"),
        (lambda x, out: nc.mean(x, (1, -1), out=out), ValueError, "named twice"),
        (lambda x, out: nc.sum(x, 0, out=out), ValueError, "pass an out of that shape"),
        (lambda x, out: nc.sum(x, 1, "f16", out=out), TypeError, "pass an out of that type"),
        (lambda x, out: nc.sum(x, 1, overflow="wrap", out=out), ValueError, "does not wrap"),
        (lambda x, out: nc.sum(np.ma.array(x), 1, out=out), TypeError, "filled"),
        (lambda x, out: nc.amax(x.astype("u1"), 1, out=out), TypeError, "float type"),
        (lambda x, out: nc.vecdot(x, x[0, :1], out=out), ValueError, "have 4 and 1"),
        (lambda x, out: nc.vecdot(x, nc.quantize(x, "mxfp8"), out=out), TypeError, "first operand"),
        (lambda x, out: nc.vecdot(nc.quantize(x.T, "mxfp8"), x[0], 0, out=out), ValueError, "last"),
        (lambda x, out: nc.sum(da.from_array(x), 1, out=out), TypeError, "lazy"),
        (lambda x, out: nc.vecdot(da.from_array(x), x[0, :1]), ValueError, "have 4 and 1"),
    ],
)
def test_a_refusal_leaves_the_output(call, error, message):
    out = np.full(3, 7, np.float32)
    with pytest.raises(error, match=message):
        call(normal(3, 4), out)
    assert (out == 7).all()


@pytest.mark.parametrize("chunks", [(5, 7, 11), (12, 1, 30), ((0, 12), (3, 0, 17), (29, 1)), -1])
@pytest.mark.parametrize("axis", [None, 1, (0, -1)])
def test_dask_gives_the_bits_of_the_whole(chunks, axis):
    x = wide(12, 20, 30)
    x[:, 10:] = -x[:, :10]
    x[::2, 3, ::3] = 1
    lazy = da.from_array(x, chunks)

    def results(x):
        for mode in ("nearest-even", "down", "stochastic"):
            yield nc.sum(x, axis, "bf16", **seeded(mode), offset=5 * (mode == "stochastic"))
        yield nc.mean(x, axis, "f64", keepdims=True)
        yield nc.amax(x, axis)
        yield nc.vecdot(x, normal(1, 20, 1), 1, **STOCHASTIC)
        yield nc.vecdot(nc.cast(x[0, 0], "e2m1-packed"), x, dtype="e2m1-packed")

    computed = dask.compute(*results(lazy), scheduler="sync")
    for got, expected in zip(computed, results(x), strict=True):
        assert_same_bits(np.asarray(got), np.asarray(expected))


def test_dask_on_empty_axes_and_in_processes_of_its_own():
    empty = da.empty((0, 4), dtype=BF16, chunks=2)
    assert_same_bits(nc.sum(empty, 0).compute(), np.zeros(4, np.float32))
    assert np.isnan(nc.mean(empty).compute())
    x = wide(40, 6)
    total = nc.sum(da.from_array(x, 10), 0).compute(scheduler="processes", num_workers=1)
    assert_same_bits(total, nc.sum(x, 0))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_vecdot_of_a_quantized(scheme):
    x, queries = normal(140, 70), normal(2, 1, 70, seed=1).astype(BF16)
    q = nc.quantize(x, scheme)
    # Without the global scale, f64 holds every decoded value.
    undivided = nc.Quantized(scheme, q.shape, q.codes, q.scales, q.global_scale and 1.0)
    values = exact(nc.dequantize(undivided, "f64")[:8]) / Fraction(q.global_scale or 1)
    scores = nc.vecdot(q, queries)
    assert_same_bits(scores[:, :8], to_f32((values * exact(queries)).sum(-1)))

    of_tensor = nc.vecdot(nc.quantize(torch.from_numpy(x), scheme), queries)
    assert_same_bits(of_tensor.numpy(), scores)
    lazy = nc.quantize(da.from_array(x, (50, 32)), scheme)
    expected = nc.vecdot(q, queries, dtype="bf16", **STOCHASTIC)
    for a, b in [(lazy, queries), (q, da.from_array(queries, (1, 1, 9)))]:
        assert_same_bits(nc.vecdot(a, b, dtype="bf16", **STOCHASTIC).compute(), expected)


@pytest.mark.parametrize("mode", MODES)
def test_the_order_of_the_terms_changes_no_bit(mode):
    x = wide(3000)
    shuffled = np.random.default_rng(1).permutation(x)
    assert nc.sum(x, **seeded(mode)) == nc.sum(shuffled, **seeded(mode))
