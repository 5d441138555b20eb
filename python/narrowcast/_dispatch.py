"""Adapts the operands that `_native` does not read: lists, scalars, Dask, masks and CUDA."""

import functools
from collections.abc import Sequence

import numpy as np

from . import _cuda, _inputs, _numbers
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
    """Apply the operation called `name`. Only `_native` calls this."""
    given = operands
    if name == "cast" and _inputs.is_tracked(operands[0]):
        from ._autograd import straight_through

        return straight_through(
            operands[0], out, lambda x: run(name, (x,), scale, dtype, None, options)
        )
    if _cuda.has_any(*operands, out):
        return _cuda.elementwise(name, operands, scale, dtype, out, options)

    def compute(operands: Sequence[Array], dtype: Format) -> Array:
        if any(map(_inputs.is_dask, operands)):
            from . import _dask

            return _dask.elementwise(name, operands, scale, dtype, out, options)
        if out is None and any(map(_inputs.is_masked, operands)):
            return _run_masked(name, operands, scale, dtype, options)
        arrays = tuple(map(_inputs.as_numpy, operands))
        target = None if out is None else _inputs.as_output(out)
        result = apply(name, arrays, scale, dtype, target, options)
        return _inputs.like(result, given) if out is None else out

    if len(operands) == 1:
        return compute(operands, dtype)
    return _numbers.call(compute, name, operands, dtype, out, scale)


def _run_masked(
    name: str, operands: Sequence[Array], scale: float, dtype: Format, options: Options
) -> Array:
    """As in `numpy.ma`, a result is masked where any operand is."""
    data = tuple(_inputs.as_numpy(x.data if _inputs.is_masked(x) else x) for x in operands)
    result = apply(name, data, scale, dtype, None, options)
    masks = [np.ma.getmaskarray(x) for x in operands if _inputs.is_masked(x)]
    if result.dtype.names or any(mask.dtype.names for mask in masks):
        raise TypeError("packed or named elements cannot be masked; pass x.filled(0)")
    mask = functools.reduce(np.logical_or, masks, np.zeros(result.shape, bool))
    # NumPy's default fill value is text for most of ml_dtypes' types.
    return np.ma.MaskedArray(result, mask, fill_value=0)
