"""`fma` on each kind of operand. The Rust suite checks its arithmetic in every mode."""

import dask.array as da
import numpy as np
import pytest
import torch
from arrays import BF16, STOCHASTIC, assert_same_bits, normal

import narrowcast as nc


def test_an_image_is_normalised_to_planes():
    image = np.random.default_rng(0).integers(0, 256, (50, 60, 3), np.uint8)
    factors, offsets = normal(2, 3, 1, 1)
    planes = nc.fma(image.transpose(2, 0, 1), factors, offsets, "f16")
    exact = image.transpose(2, 0, 1) * factors.astype(np.float64) + offsets
    assert_same_bits(planes, exact.astype(np.float16))


def test_the_product_is_not_rounded():
    x = np.array([1 + 2**-7], BF16)
    assert nc.fma(x, x, -(1 + 2**-6)) == 2**-14


@pytest.mark.parametrize(
    ("operands", "expected"),
    [
        ((np.ones(2, BF16), 2.0, 1), BF16),
        ((2, [3, 1], np.ones(2, np.uint8)), np.uint8),
        ((2, [3.0, 1.0], np.ones(2, np.uint8)), np.float32),
        ((np.ones(2, np.uint16), np.ones(2, np.int8), np.ones(2, np.float16)), np.float16),
        ((np.ones(2, BF16), 2.0, np.ones(2, np.float16)), np.float32),
        ((1.0, 2.0, 3.0), np.float64),
    ],
)
def test_the_type_of_the_result(operands, expected):
    assert nc.fma(*operands).dtype == expected


def test_tensors_chunks_and_updates_in_place_agree():
    gradient, weights = normal(40, 30), normal(40, 30, seed=1).astype(BF16)
    whole = nc.fma(gradient, -0.01, weights, "bf16", **STOCHASTIC)
    lazy = nc.fma(da.from_array(gradient, (7, 11)), -0.01, weights, "bf16", **STOCHASTIC)
    assert_same_bits(lazy.compute(), whole)
    tensor = nc.to_torch(weights)
    assert nc.fma(-0.01, torch.from_numpy(gradient), tensor, out=tensor, **STOCHASTIC) is tensor
    assert_same_bits(weights, whole)


def test_a_refusal_leaves_the_output():
    out = np.full(3, 7, BF16)
    with pytest.raises(ValueError, match="does not broadcast"):
        nc.fma(out, 2.0, np.ones(4, BF16), out=out)
    with pytest.raises(TypeError, match="complex"):
        nc.fma(out, 2.0, np.ones(3, complex), out=out)
    assert (out == 7).all()
