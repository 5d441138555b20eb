"""llama.cpp's types and the other integer schemes, and importance, on every kind of array."""

import dask.array as da
import numpy as np
import pytest
import torch
from arrays import BF16, INTEGER_SCHEMES, STOCHASTIC, assert_same_bits, normal

import narrowcast as nc

IMPORTANCE = np.exp(2 * normal(768, seed=1))


def options(scheme):
    return {} if scheme == "int8-channel" else {"importance": IMPORTANCE}


@pytest.mark.parametrize("scheme", [*INTEGER_SCHEMES, "int4-g256"])
def test_each_function_follows_the_codes(scheme):
    x, query = normal(6, 768).astype(BF16), normal(768, seed=2)
    q = nc.quantize(x, scheme.upper(), **options(scheme))
    values = nc.dequantize(q, "f64")
    assert q.scheme == scheme
    assert np.std(values - x.astype(np.float64)) < (0.6 if scheme == "q2_k" else 0.25)
    assert_same_bits(nc.fake_quantize(x, scheme, **options(scheme)), nc.dequantize(q, "bf16"))
    assert_same_bits(nc.dequantize(q[2:4], "f64"), values[2:4])
    errors = x.astype(np.float64) - nc.dequantize(q)
    assert nc.loss(x, scheme, **options(scheme)).max_abs_error == np.abs(errors).max()
    np.testing.assert_allclose(nc.vecdot(q, query, dtype="f64"), values @ query, rtol=1e-10)


@pytest.mark.parametrize("scheme", ["q5_1", "q3_k", "q4_k", "int8-channel", "int4", "nvfp4"])
def test_chunks_give_the_bits_of_the_whole(scheme):
    x, how = normal(6, 768), {**options(scheme), **STOCHASTIC}
    lazy, q = da.from_array(x, (4, 100)), nc.quantize(x, scheme, **how)
    values, chunked = nc.dequantize(q), nc.quantize(lazy, scheme, **how)
    assert_same_bits(chunked.codes.compute(), q.codes)
    assert_same_bits(chunked.scales.compute(), q.scales)
    assert_same_bits(nc.fake_quantize(lazy, scheme, **how).compute(), values)
    assert nc.loss(lazy, scheme, **how).max_abs_error == nc.loss(x, scheme, **how).max_abs_error
    parts = da.from_array(q.codes, (4, 71)), da.from_array(q.scales, (5, 7)), q.global_scale
    stored = nc.Quantized(scheme, x.shape, *parts)
    assert_same_bits(nc.dequantize(stored).compute(), values)
    assert_same_bits(nc.vecdot(stored, x[0]).compute(), nc.vecdot(q, x[0]))


@pytest.mark.parametrize("scheme", ["q3_k", "q4_1"])
def test_tensors_and_the_compiler(scheme):
    def run(x, importance):
        q = nc.quantize(x, scheme, importance=importance)
        fake = nc.fake_quantize(x, scheme, importance=importance)
        return q.codes, q.scales, nc.dequantize(q), nc.vecdot(q, x[0]), fake

    x = normal(3, 768)
    tensors = torch.from_numpy(x), torch.from_numpy(IMPORTANCE)
    compiled = torch.compile(run, fullgraph=True, backend="aot_eager")
    for results in (run(*tensors), compiled(*tensors)):
        for result, expected in zip(results, run(x, IMPORTANCE), strict=True):
            assert_same_bits(result.numpy(), expected)


def test_only_the_ratios_of_importance_count():
    x, importance = normal(4, 32), [1, 0, 64, 4] * 8
    expected = nc.fake_quantize(x, "q4_0", importance=importance)
    assert (expected != nc.fake_quantize(x, "q4_0")).any()
    for factor in (2.0**-300, 2.0**300):
        scaled = np.array(importance) * factor
        assert_same_bits(nc.fake_quantize(x, "q4_0", importance=scaled), expected)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("scheme", "importance"),
    [
        ("q4_0", [1.0] * 31),
        ("q4_0", [[1.0] * 32]),
        ("q4_0", [1.0] * 31 + [-1e-60]),
        ("q4_0", [1.0] * 31 + [np.nan]),
        ("fp8-channel", [1.0] * 32),
    ],
)
def test_wrong_importance_is_refused(scheme, importance, lazy):
    x = da.from_array(normal(4, 32), 2) if lazy else normal(4, 32)
    for function in (nc.quantize, nc.fake_quantize, nc.loss):
        with pytest.raises(ValueError, match="importance"):
            function(x, scheme, importance=importance)
