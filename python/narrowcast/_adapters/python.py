"""Python's numbers, and lists of them."""

import sys
from typing import Any

import numpy as np

from .. import _native
from .._types import Array, Format, NumpyArray
from . import torch

MAX_RANK = 64
DATA = (int, float, list, tuple, range)
DEFAULTS = _native.make_options(None)
_DTYPES = frozenset(map(np.dtype, (bool, np.int64, np.uint64, np.float64)))
# True with NumPy 1 on Windows.
_INT_IS_NARROW = np.asarray(0).dtype == np.int32


def unwrap(x: Any) -> NumpyArray:
    """An array of exactly these numbers. NumPy would round large integers among floats."""
    if "torch" in sys.modules:
        x = _without_tensors(x)
    array = np.asarray(x)
    if _INT_IS_NARROW and array.dtype == np.int32 and _has_python_int(x):
        return array.astype(np.int64)
    if array.dtype == object or (array.dtype == np.float64 and _has_large(x, array)):
        items = np.asarray(x, dtype=object).ravel().tolist()
        for item in items:
            if isinstance(item, int | np.integer) and not _is_float64(int(item)):
                raise ValueError(
                    "an integer here would be rounded twice, as it is not a float64 and does not "
                    "share a 64-bit integer type with the rest; use float() on it to accept that"
                )
        if all(isinstance(item, int | float) for item in items):
            return array.astype(np.float64)
    return array


def _without_tensors(x: Any, depth: int = 0) -> Any:
    """Nested lists with arrays in place of tensors, which NumPy would read unchecked."""
    if torch.owns(x):
        return torch.unwrap(x)
    if isinstance(x, list | tuple) and depth < MAX_RANK and set(map(type, x)) - {int, float}:
        return [_without_tensors(item, depth + 1) for item in x]
    return x


def _has_python_int(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(_has_python_int, x))
    return isinstance(x, int | range)


def _has_large(x: Any, array: NumpyArray) -> bool:
    return not isinstance(x, float) and bool((np.abs(array) >= 2**53).any())


def _is_float64(integer: int) -> bool:
    return abs(integer) <= sys.float_info.max and float(integer) == integer


def untyped(x: Array) -> NumpyArray | None:
    """Python numbers, or lists of them, with their values. None for whatever has its own type."""
    if not isinstance(x, DATA):
        return None
    array = unwrap(x)
    return array if array.dtype in _DTYPES else None


def typed(x: Array) -> Array:
    """`x`, with Python numbers read as f32, which is the widest type that can be quantized."""
    array = untyped(x)
    if array is None:
        return x
    if _native.measure(array, "f32", DEFAULTS).overflowed:
        raise ValueError("a number here is too large for f32, so it cannot be quantized")
    return cast(array, "f32")


def cast(numbers: NumpyArray, dtype: Format) -> NumpyArray:
    result: NumpyArray = _native.apply("cast", (numbers,), 1.0, dtype, None, DEFAULTS)
    return result
