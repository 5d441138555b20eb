"""`quantize` and `dequantize`."""

import dataclasses
import pickle

import dask.array as da
import ml_dtypes
import numpy as np
import pytest
import torch
from arrays import BF16, NARROW, SCHEMES, STOCHASTIC, assert_same_bits, normal

import narrowcast as nc

E4M3 = NARROW["e4m3"]
LAYOUTS = {
    "fp8-tensor": (E4M3, (130, 200), np.float32, (1,)),
    "fp8-channel": (E4M3, (130, 200), np.float32, (130, 1)),
    "fp8-block": (E4M3, (130, 200), np.float32, (2, 2)),
    "mxfp8": (E4M3, (130, 200), np.uint8, (130, 7)),
    "mxfp6-e2m3": (NARROW["e2m3"], (130, 200), np.uint8, (130, 7)),
    "mxfp6-e3m2": (NARROW["e3m2"], (130, 200), np.uint8, (130, 7)),
    "mxfp4": (np.uint8, (130, 100), np.uint8, (130, 7)),
    "nvfp4": (np.uint8, (130, 100), E4M3, (130, 13)),
    "q8_0": (np.int8, (130, 200), np.float16, (130, 7)),
}


def decode(q):
    """The checkpoint layouts, read with NumPy alone."""
    codes, scales = q.codes, q.scales.astype(np.float64)
    if codes.dtype == np.uint8:
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(q.shape).view(NARROW["e2m1"])
    rows, columns = np.indices(q.shape)
    if q.scheme.startswith("mx"):
        scales = 2 ** (scales[rows, columns // 32] - 127)
    elif q.scheme == "nvfp4":
        return codes.astype(np.float64) * scales[rows, columns // 16] / q.global_scale
    elif q.scheme == "q8_0":
        scales = scales[rows, columns // 32]
    elif q.scheme == "fp8-block":
        scales = scales[rows // 128, columns // 128]
    return codes.astype(np.float64) * scales


@pytest.mark.parametrize("scheme", SCHEMES)
def test_layout_and_values(scheme):
    x = normal(200, 130).astype(BF16).T
    q = pickle.loads(pickle.dumps(nc.quantize(x, scheme.upper())))
    assert (q.scheme, q.shape) == (scheme, x.shape)
    assert (q.codes.dtype, q.codes.shape, q.scales.dtype, q.scales.shape) == LAYOUTS[scheme]
    assert isinstance(q.global_scale, float) == (scheme == "nvfp4")
    values = decode(q)
    assert np.std(values - x.astype(np.float64)) < (0.13 if "fp4" in scheme else 0.06)
    assert_same_bits(nc.dequantize(q), values.astype(np.float32))
    out = np.empty((200, 130), np.float16).T
    assert nc.dequantize(q, out=out) is out
    assert_same_bits(out, values.astype(np.float16))


def test_scale_rules():
    block = [957] + [0] * 31
    for rule, scale, code in [("floor", 0x80, 0x7E), ("rceil", 0x81, 0x77)]:
        q = nc.quantize(block, "mxfp8", rule)
        assert (q.scales[0], q.codes.view(np.uint8)[0]) == (scale, code)
    x = normal(64, 64)
    assert_same_bits(nc.quantize(x, "mxfp4").scales, nc.quantize(x, "mxfp4", "even").scales)


@pytest.mark.parametrize("scheme", ["fp8-tensor", "nvfp4"])
def test_pieces_share_an_amax(scheme):
    x = normal(8, 64)
    x[0, 0] = 9
    whole = nc.quantize(x, scheme, **STOCHASTIC)
    piece = nc.quantize(x[3:], scheme, **STOCHASTIC, offset=3 * 64, amax=9)
    assert_same_bits(nc.dequantize(piece), nc.dequantize(whole)[3:])
    assert whole.codes.tobytes() != nc.quantize(x, scheme).codes.tobytes()


def test_a_global_scale_may_be_the_checkpoints_tensor():
    q = nc.quantize(normal(4, 32), "nvfp4")
    loaded = dataclasses.replace(q, global_scale=np.array([q.global_scale], np.float32))
    assert_same_bits(nc.dequantize(loaded, "bf16"), nc.dequantize(q, "bf16"))


@pytest.mark.parametrize("shape", [(0, 32), (3, 0)])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_empty(scheme, shape):
    assert nc.dequantize(nc.quantize(np.zeros(shape, np.float32), scheme)).shape == shape


@pytest.mark.parametrize("name", sorted(NARROW.keys() - {"e8m0"}))
@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy, lambda x: da.from_array(x, 7)])
def test_fake_quantize_takes_a_plain_format(name, kind):
    x, largest = normal(9, 11) * 300, float(ml_dtypes.finfo(NARROW[name]).max)
    expected = x.clip(-largest, largest).astype(NARROW[name]).astype(np.float32)
    result = nc.fake_quantize(kind(x), name)
    assert type(result) is type(kind(x))
    assert_same_bits(np.asarray(result), expected)
    wide = nc.fake_quantize(kind(x), NARROW[name], dtype="f64", **STOCHASTIC)
    codes = nc.cast(x, name, overflow="saturate", **STOCHASTIC)
    assert_same_bits(np.asarray(wide), codes.astype(np.float64))


def test_a_plain_format_in_place_and_on_numbers():
    x = np.float16([0.3, -100, 65504])
    assert nc.fake_quantize(x, "bf16").tolist() == [0.30078125, -100, 65504]
    assert nc.fake_quantize(x, "e2m1-packed", out=x) is x
    assert x.tolist() == [0.5, -6, 6]
    assert repr(nc.fake_quantize(1.0625 + 2**-40, "e4m3")) == repr(np.float32(1.125))
