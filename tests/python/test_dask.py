"""Dask arrays give the bits of the whole array under any chunking."""

import os

import dask
import dask.array as da
import numpy as np
import pytest
from arrays import BF16, NARROW, SCHEMES, STOCHASTIC, assert_same_bits, normal

import narrowcast as nc


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def scattered(x, seed):
    """`x` in chunks of random sizes, some of them empty."""
    rng = np.random.default_rng(seed)
    cuts = (np.sort(rng.integers(0, n + 1, rng.integers(4))) for n in x.shape)
    chunks = [np.diff([0, *at, n]).tolist() for at, n in zip(cuts, x.shape, strict=True)]
    return da.from_array(x, chunks=tuple(map(tuple, chunks)))


def assert_lazy(lazy, expected, **compute):
    assert isinstance(lazy, da.Array)
    assert (lazy.dtype, lazy.shape) == (expected.dtype, expected.shape)
    assert_same_bits(lazy.compute(**compute), expected)


def assert_same_report(got, expected):
    for name in ("count", "overflowed", "underflowed", "nan", "max_abs_error"):
        assert getattr(got, name) == getattr(expected, name)
    assert got.sqnr_db == pytest.approx(expected.sqnr_db, rel=1e-12)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", [(), (0, 4), (102,), (7, 9, 22)])
def test_cast_and_loss(shape, seed):
    x = normal(*shape)
    lazy = scattered(x, seed)
    for options in ({}, STOCHASTIC, STOCHASTIC | {"offset": 2**33 - 5}):
        assert_lazy(nc.cast(lazy, "bf16", **options), nc.cast(x, "bf16", **options))
        if x.size:
            assert_same_report(nc.loss(lazy, "e2m1", **options), nc.loss(x, "e2m1", **options))
    if shape:
        packed = nc.cast(x, "e2m1-packed", **STOCHASTIC)
        assert_lazy(nc.cast(lazy, "e2m1-packed", **STOCHASTIC), packed)
        assert_lazy(nc.cast(scattered(packed, seed), "f16"), nc.cast(packed, "f16"))


def test_a_dask_array_may_itself_be_a_tile():
    x = normal(12, 14)
    lazy = nc.cast(scattered(x[2:, 3:], 1), "bf16", **STOCHASTIC, tile=((2, 3), x.shape))
    assert_lazy(lazy, nc.cast(x, "bf16", **STOCHASTIC)[2:, 3:])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "shapes", [((8, 9), (8, 9)), ((5, 1, 9), (8, 1)), ((9,), (8, 9)), ((), (6,)), ((1, 1), (0,))]
)
def test_arithmetic_broadcasts(shapes, seed):
    a, b = normal(*shapes[0]).astype(BF16), normal(*shapes[1], seed=1).astype(BF16)
    lazy_a, lazy_b = scattered(a, seed), scattered(b, seed + 10)
    for options in ({}, STOCHASTIC):
        assert_lazy(nc.multiply(lazy_a, lazy_b, 0.3, **options), nc.multiply(a, b, 0.3, **options))
        assert_lazy(nc.subtract(a, lazy_b, **options), nc.subtract(a, b, **options))
        assert_lazy(nc.divide(lazy_a, b, "f16", **options), nc.divide(a, b, "f16", **options))
        assert_lazy(nc.add(0.1, lazy_b, **options), nc.add(0.1, b, **options))


def test_math():
    x = normal(9, 9).astype(BF16)
    assert_lazy(nc.isnan(nc.log(scattered(x, 0))), nc.isnan(nc.log(x)))


def test_masked_chunks():
    x = np.ma.masked_less(normal(9), 0)
    result = nc.cast(da.from_array(x, chunks=4, asarray=False), "f16").compute()
    np.testing.assert_array_equal(result.mask, x.mask)


def test_nothing_is_computed_early():
    def fail(block):
        raise AssertionError("computed")

    x = da.ones((4, 64), dtype="f4", chunks=3).map_blocks(fail, meta=np.empty((0, 0), "f4"))
    lazy = nc.exp(nc.add(nc.cast(x, "bf16", "stochastic"), 1))
    for scheme in SCHEMES:
        lazy = nc.dequantize(nc.quantize(lazy, scheme))
    with pytest.raises(AssertionError, match="computed"):
        lazy.compute()


def test_a_graph_has_one_fresh_seed():
    x = da.from_array(normal(1000), chunks=300)
    first, second = (nc.cast(x, "bf16", "stochastic") for _ in range(2))
    a, b = dask.compute(first, second)
    assert a.tobytes() != b.tobytes()
    assert_lazy(first, a)
    assert nc.cast(x, "bf16", **STOCHASTIC).name == nc.cast(x, "bf16", **STOCHASTIC).name


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("scheme", SCHEMES)
def test_quantize(scheme, seed):
    shape = (300, 270) if seed or scheme == "fp8-block" else (3, 5, 70)
    x = normal(*shape).astype(BF16)
    expected = nc.quantize(x, scheme, **STOCHASTIC)
    q = nc.quantize(scattered(x, seed), scheme, **STOCHASTIC)
    assert_lazy(q.codes, expected.codes)
    assert_lazy(q.scales, expected.scales)
    assert dask.compute(q)[0].global_scale == expected.global_scale
    values = nc.dequantize(expected, "bf16")
    assert_lazy(nc.dequantize(q, "bf16"), values)
    stored = scattered(expected.codes, 3), scattered(expected.scales, 4), expected.global_scale
    assert_lazy(nc.dequantize(nc.Quantized(scheme, shape, *stored), "bf16"), values)


@pytest.mark.parametrize("scheme", ["fp8-tensor", "nvfp4"])
def test_quantize_with_a_given_amax(scheme):
    x = normal(6, 64)
    lazy = nc.dequantize(nc.quantize(scattered(x, 0), scheme, amax=11.1))
    assert_lazy(lazy, nc.dequantize(nc.quantize(x, scheme, amax=11.1)))


def test_unknown_chunk_sizes():
    x = normal(50)
    lazy = da.from_array(x, chunks=20)
    positive = lazy[lazy > 0]
    assert_same_bits(nc.cast(positive, "bf16").compute(), x[x > 0].astype(BF16))
    assert nc.loss(positive, "bf16").count == (x > 0).sum()
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        nc.cast(positive, "bf16", "stochastic")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nc.cast(x, "fp8"), ValueError, "e4m3"),
        (lambda x: nc.cast(x, "e2m1-packed"), ValueError, "even"),
        (lambda x: nc.cast(x, out=np.empty((4, 5), "f4")), TypeError, "store"),
        (lambda x: nc.cast(np.ones((4, 5)), out=x), TypeError, "NumPy array"),
        (lambda x: nc.cast(x, "bf16", **STOCHASTIC, tile=((1, 1), (4, 5))), ValueError, "tile"),
        (lambda x: nc.add(x, x.T), ValueError, "broadcast"),
        (lambda x: nc.exp(x), TypeError, "bf16"),
        (lambda x: nc.loss(x, "bf17"), ValueError, "bf16"),
        (lambda x: nc.quantize(x, "mxfp4"), ValueError, "odd length"),
        (lambda x: nc.quantize(x, "fp8-tensor", "best"), ValueError, "amax"),
        (lambda x: nc.dequantize(nc.Quantized("mxfp8", (4, 5), x, x)), ValueError, "shape"),
    ],
)
def test_errors_come_before_the_graph_runs(call, error, message):
    with pytest.raises(error, match=message):
        call(da.ones((4, 5), dtype="f4", chunks=2))


def test_on_a_cluster(cluster):
    assert len(set(cluster.run(os.getpid).values()) - {os.getpid()}) == 2
    x = normal(200, 330) * 100
    lazy = da.from_array(x, chunks=(70, 100))

    def pipeline(x):
        halves = nc.cast(x, "bf16", **STOCHASTIC)
        product = nc.multiply(halves, halves[::-1][:1], 2**-8, "e5m2", **STOCHASTIC)
        q = nc.quantize(halves, "nvfp4", "best")
        packed = nc.cast(x, "e2m1-packed")
        return halves, product, packed, q.scales, nc.dequantize(q, "f16")

    for got, expected in zip(pipeline(lazy), pipeline(x), strict=True):
        assert_lazy(got, expected, scheduler=cluster)
    with dask.config.set(scheduler=cluster):
        report = nc.loss(lazy * 2, "e4m3", **STOCHASTIC)
    assert report.overflowed > 0
    assert_same_report(report, nc.loss(x * 2, "e4m3", **STOCHASTIC))


@pytest.mark.parametrize("name", NARROW)
def test_every_format_travels_between_workers(cluster, name):
    x = normal(4, 6)
    first, second = cluster.nthreads()
    lazy = nc.cast(da.from_array(x, chunks=3), name)
    made = cluster.persist(lazy, workers=[first])
    passed_on = cluster.compute(made.T, workers=[second])
    assert_same_bits(passed_on.result(timeout=60), nc.cast(x, name).T)
