"""Arithmetic and the math functions."""

import numpy as np
import pytest
from arrays import FUNCTIONS, NARROW, STOCHASTIC, assert_same_bits, every_code, normal

import narrowcast as nc

OPERATIONS = ["add", "subtract", "multiply", "divide"]


@pytest.mark.parametrize("name", OPERATIONS)
def test_broadcasting_matches_numpy(name):
    a, b = normal(4, 1, 70).astype(np.float16), normal(70, 3, seed=1).astype(np.float16).T
    with np.errstate(over="ignore"):
        expected = getattr(np, name)(a, b, dtype=np.float64).astype(np.float16)
    assert_same_bits(getattr(nc, name)(a, b), expected)
    out = np.empty((2, *expected.shape), np.float16)
    assert_same_bits(getattr(nc, name)(a, b, out=out), np.stack([expected, expected]))


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("bf16", "bf16", "bfloat16"),
        ("u8", "i16", "int16"),
        ("u8", "i8", "int16"),
        ("e4m3", "u8", "float8_e4m3fn"),
        ("bf16", "f16", "float32"),
        ("bf16", "f64", "float64"),
        ("u16", "i16", "int32"),
        ("i64", "u8", "int64"),
        ("i32", "f16", "float16"),
    ],
)
def test_result_type(a, b, result):
    a, b = nc.cast([2], a), nc.cast([3], b)
    assert_same_bits(nc.multiply(a, b), np.array([6], result))
    assert_same_bits(nc.add(a, b, dtype="f16"), np.array([5], np.float16))
    assert_same_bits(nc.add(a, b, out=np.empty(1, np.uint8)), np.array([5], np.uint8))


def test_scale_rounding_and_overflow():
    a, b = np.array([128, 7, 255], np.uint8), np.array([1, 255, 255], np.uint8)
    assert nc.multiply(a, b, 1 / 255).tolist() == [1, 7, 255]
    assert nc.multiply(a, b, 1 / 255, rounding="up").tolist() == [1, 8, 255]
    assert nc.multiply(a, b, dtype="i16", overflow="wrap").tolist() == [128, 1785, -511]
    assert nc.multiply(a, a > 100).tolist() == [128, 0, 255]


@pytest.mark.parametrize("name", OPERATIONS)
def test_stochastic_pieces(name):
    operation, a, b = getattr(nc, name), normal(9, 31), normal(31, seed=1)
    whole = operation(a, b, dtype="bf16", **STOCHASTIC)
    assert whole.tobytes() != operation(a, b, dtype="bf16").tobytes()
    assert_same_bits(operation(a[2:], b, dtype="bf16", offset=62, **STOCHASTIC), whole[2:])
    piece = operation(a[:, 4:], b[4:], dtype="bf16", tile=((0, 4), a.shape), **STOCHASTIC)
    assert_same_bits(piece, whole[:, 4:])


@pytest.mark.parametrize(
    "pick",
    [
        lambda x: (x, x, x),
        lambda x: (x, x.T, x),
        lambda x: (x[0], x, x),
        lambda x: (x[:, :1], x[::-1], x),
        lambda x: (x[:-2], x[2:], x[1:-1]),
    ],
)
def test_out_may_overlap_the_operands(pick):
    a, b, out = pick(normal(300, 300))
    expected = a - b
    assert_same_bits(nc.subtract(a, b, out=out), expected)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_math_functions(name):
    function, x = getattr(nc, name), normal(40, 50).astype(np.float16).T
    x[0, 0] = np.nan
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.float64))
    expected = expected if name == "isnan" else expected.astype(np.float16)
    np.testing.assert_array_equal(function(x), expected, strict=True)
    out = np.empty_like(expected) if name == "isnan" else x
    assert function(x, out=out) is out
    np.testing.assert_array_equal(out, expected)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", NARROW)
def test_abs_and_isnan_take_every_float(name):
    x = every_code(name)
    wide = x.astype(np.float32)
    np.testing.assert_array_equal(nc.isnan(x), np.isnan(wide), strict=True)
    np.testing.assert_array_equal(nc.abs(x).astype(np.float32), np.abs(wide))
