"""Every bf16 and f16 input of every function, against MPFR.

The bulk functions look results up in tables that the scalar methods fill, so this checks both.
"""

import gmpy2
import ml_dtypes
import numpy as np
import pytest

import narrowcast as nc

# The dtype, MPFR's precision and exponent range for it, and the canonical NaN.
FORMATS = {
    "bf16": (ml_dtypes.bfloat16, {"precision": 8, "emin": -132, "emax": 128}, 0x7FC0),
    "f16": (np.float16, {"precision": 11, "emin": -23, "emax": 16}, 0x7E00),
}


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("function", ["sqrt", "exp", "exp2", "log", "log2", "tanh"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_input_is_correctly_rounded(name, function):
    dtype, limits, nan = FORMATS[name]
    inputs = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    reference = getattr(gmpy2.context(subnormalize=True, **limits), function)
    rounded = np.array([float(reference(x)) for x in inputs.astype(np.float64).tolist()])
    assert np.array_equal(rounded.astype(dtype).astype(np.float64), rounded, equal_nan=True)
    expected = np.where(np.isnan(rounded), nan, rounded.astype(dtype).view(np.uint16))

    got = getattr(nc, function)(inputs).view(np.uint16)
    wrong = np.flatnonzero(got != expected)
    assert [f"{code:04x}: {got[code]:04x}, not {expected[code]:04x}" for code in wrong[:10]] == []
