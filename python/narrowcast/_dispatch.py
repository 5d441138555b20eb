"""The way from an element-wise function to Rust, for each kind of operand."""

import functools

import numpy as np

from . import _inputs, _native
from ._native import Options, apply
from ._types import Array, Format


def run(
    name: str,
    operands: tuple[Array, ...],
    scale: float,
    dtype: Format,
    out: Array,
    options: Options,
) -> Array:
    """Apply the operation called `name`. Plain NumPy arrays go straight in."""
    result = apply(name, operands, scale, dtype, out, options)
    if result is not None:
        return result

    given = operands
    if len(operands) == 2:
        operands, dtype = _read_numbers(operands, dtype, out)
    if any(map(_inputs.is_dask, operands)):
        from . import _dask

        return _dask.elementwise(name, operands, scale, dtype, out, options)
    if out is None and any(map(_inputs.is_masked, operands)):
        return _run_masked(name, operands, scale, dtype, options)

    arrays = tuple(map(_inputs.as_numpy, operands))
    target = None if out is None else _inputs.as_output(out)
    result = apply(name, arrays, scale, dtype, target, options)
    assert result is not None
    return _inputs.like(result, given) if out is None else out


def _read_numbers(
    operands: tuple[Array, ...], dtype: Format, out: Array
) -> tuple[tuple[Array, ...], Format]:
    """In arithmetic a Python number is an f32, and leaves the result's type to the array."""
    numbers = [_inputs.untyped_as_f32(x) for x in operands]
    arrays = [x for x, number in zip(operands, numbers, strict=True) if number is None]
    if dtype is None and out is None and len(arrays) == 1:
        (array,) = arrays
        if not (_inputs.is_dask(array) or isinstance(array, np.ndarray)):
            array = _inputs.as_numpy(array)
        dtype = _native.format_of(array.dtype)
    return tuple(x if n is None else n for x, n in zip(operands, numbers, strict=True)), dtype


def _run_masked(
    name: str, operands: tuple[Array, ...], scale: float, dtype: Format, options: Options
) -> Array:
    """As in `numpy.ma`, a result is masked where any operand is."""
    data = tuple(_inputs.as_numpy(x.data if _inputs.is_masked(x) else x) for x in operands)
    result = run(name, data, scale, dtype, None, options)
    masks = [np.ma.getmaskarray(x) for x in operands if _inputs.is_masked(x)]
    if result.dtype.names or any(mask.dtype.names for mask in masks):
        raise TypeError("packed or named elements cannot be masked; pass x.filled(0)")
    mask = functools.reduce(np.logical_or, masks, np.zeros(result.shape, bool))
    # NumPy's default fill value is text for most of ml_dtypes' types.
    return np.ma.MaskedArray(result, mask, fill_value=0)
