"""NumPy's arrays, their subclasses, and whatever else `numpy.asarray` reads."""

import functools
import sys
from collections.abc import Sequence

import numpy as np

from .._types import Array, NumpyArray


def is_masked(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ()))


def unwrap(x: Array) -> NumpyArray:
    if is_masked(x):
        raise TypeError("a masked array cannot be used here; pass x.filled(0) or x.compressed()")
    return np.asarray(x)


def unwrap_out(out: Array) -> NumpyArray:
    if is_masked(out):
        raise TypeError("out cannot be a masked array; pass out.data, or omit out=")
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array or a CPU tensor, not {type(out).__name__}")
    return np.asarray(out)


def wrap_masked(result: NumpyArray, operands: Sequence[Array]) -> Array:
    """As in `numpy.ma`, a result is masked where any operand is."""
    masks = [np.ma.getmaskarray(x) for x in operands if is_masked(x)]
    if result.dtype.names or any(mask.dtype.names for mask in masks):
        raise TypeError("packed or named elements cannot be masked; pass x.filled(0)")
    mask = functools.reduce(np.logical_or, masks, np.zeros(result.shape, bool))
    # NumPy's default fill value is text for most of ml_dtypes' types.
    return np.ma.MaskedArray(result, mask, fill_value=0)
