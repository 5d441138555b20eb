"""Data and comparisons that the tests of the Python package share."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np

BF16 = np.dtype(ml_dtypes.bfloat16)
NARROW = {
    "bf16": BF16,
    "f16": np.dtype(np.float16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "e4m3fnuz": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "e5m2fnuz": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "e2m3": np.dtype(ml_dtypes.float6_e2m3fn),
    "e3m2": np.dtype(ml_dtypes.float6_e3m2fn),
    "e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
    "e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
MODES = ["nearest-even", "nearest-away", "toward-zero", "up", "down", "odd", "stochastic"]
SCHEMES = [
    "fp8-tensor",
    "fp8-channel",
    "fp8-block",
    "mxfp8",
    "mxfp6-e2m3",
    "mxfp6-e3m2",
    "mxfp4",
    "nvfp4",
    "q8_0",
]
#: These run only on the CPU, and most need whole blocks of up to 256 columns.
INTEGER_SCHEMES = [
    *["q4_0", "q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"],
    *["int8-channel", "int4", "int4-g64", "int4-g32"],
]
FUNCTIONS = ["sqrt", "exp", "exp2", "log", "log2", "tanh", "abs", "isnan"]
STOCHASTIC = {"rounding": "stochastic", "seed": 7}


def seeded(mode):
    """The keywords of a rounding mode, with a seed if it takes one."""
    return STOCHASTIC if mode == "stochastic" else {"rounding": mode}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def every_code(name):
    dtype = NARROW[name]
    return np.arange(1 << ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)


def assert_same_bits(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    bits = f"u{got.dtype.itemsize}"
    np.testing.assert_array_equal(got.view(bits), expected.view(bits))


def assert_same_values(got, expected):
    """Equal in value and sign; any NaN matches any other."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    with np.errstate(invalid="ignore"):
        got, expected = got.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(got, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


def run_python(*args, cwd=None, **environment):
    return subprocess.run(
        [sys.executable, *map(str, args)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
