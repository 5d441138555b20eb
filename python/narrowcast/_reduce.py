"""Exact sums, means and dot products, and the largest magnitude."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import _inputs, _native, _numbers
from ._native import Options, make_options
from ._quantize import Quantized, read_parts
from ._types import Array, Format

Axis: TypeAlias = int | Iterable[int] | None


def sum(
    x: Array,
    axis: Axis = None,
    dtype: Format = None,
    keepdims: bool = False,
    *,
    rounding: str = "nearest-even",
    overflow: str = "standard",
    out: Array = None,
    threads: int | None = None,
    seed: int | None = None,
    offset: int = 0,
) -> Array:
    """The exact sum, rounded once. It does not depend on the order of the elements.

    Args:
        x: An array of any format, or Python numbers, which keep their values.
        axis: The axis or axes to add along. None means all.
        dtype: The type of the result: by default i64 for integers, u64 for u64, f64 for f64 and
            Python's floats, and f32 for the other floats.
        keepdims: Whether each of those axes stays, with the length 1.
        overflow: "standard" or "saturate".

    `cast` describes the other arguments. Stochastic rounding goes by the index of each result.

    Raises:
        TypeError: `x` is not an array or a list of numbers, or an axis is not an integer.
        ValueError: An axis does not exist or is named twice, `out` has the wrong shape, `overflow`
            is "wrap", or `cast` would refuse an option.

    Example:
        >>> float(nc.sum([1e30, 1.0, -1e30]))
        1.0
        >>> nc.sum(np.array([[200, 100], [1, 2]], np.uint8), axis=1).tolist()
        [300, 3]
    """
    options = make_options(threads, rounding, overflow, seed, offset, None, (x, out))
    return _reduce("sum", (x,), read_axes(axis), keepdims, dtype, out, options)


def mean(
    x: Array,
    axis: Axis = None,
    dtype: Format = None,
    keepdims: bool = False,
    *,
    rounding: str = "nearest-even",
    overflow: str = "standard",
    out: Array = None,
    threads: int | None = None,
    seed: int | None = None,
    offset: int = 0,
) -> Array:
    """The exact mean, rounded once. `sum` describes the arguments.

    The default type is f32 if that holds the type of `x`, and otherwise f64.

    It raises what `sum` does. The mean of no elements is NaN.

    Example:
        >>> nc.mean(np.array([[200, 100], [1, 2]], np.uint8), axis=0).tolist()
        [100.5, 51.0]
    """
    options = make_options(threads, rounding, overflow, seed, offset, None, (x, out))
    return _reduce("mean", (x,), read_axes(axis), keepdims, dtype, out, options)


def vecdot(
    a: Array,
    b: Array,
    axis: int = -1,
    dtype: Format = None,
    *,
    rounding: str = "nearest-even",
    overflow: str = "standard",
    out: Array = None,
    threads: int | None = None,
    seed: int | None = None,
    offset: int = 0,
) -> Array:
    """The exact dot products along `axis` of each operand, rounded once.

    The other axes broadcast, so a matrix and a vector give one result for each row. `a` may be a
    `Quantized`, which is not decoded first. `sum` describes the other arguments.

    Raises:
        TypeError: As in `sum`, or `b` is a `Quantized`.
        ValueError: As in `sum`, or the operands differ in length along `axis`, or their other axes
            do not broadcast. For a `Quantized`, `axis` must be the last.

    Example:
        >>> rows = nc.quantize([[1.0, 0.5], [-4.0, 6.0]], "mxfp4")
        >>> nc.vecdot(rows, [2.0, 1.0]).tolist()
        [2.5, -2.0]
    """
    operands = (a.codes if isinstance(a, Quantized) else a, b, out)
    options = make_options(threads, rounding, overflow, seed, offset, None, operands)
    if isinstance(a, Quantized):
        return _vecdot_quantized(a, b, _index(axis), dtype, out, options)
    return _reduce("vecdot", (a, b), [_index(axis)], False, dtype, out, options)


def amax(
    x: Array,
    axis: Axis = None,
    keepdims: bool = False,
    *,
    out: Array = None,
    threads: int | None = None,
) -> Array:
    """The largest finite magnitude of floats, or 0 if there is none.

    The result is f32, or f64 for f64 and for Python's numbers.

    Raises:
        TypeError: `x` is not of a float format, or an axis is not an integer.
        ValueError: An axis does not exist or is named twice, or `out` has the wrong shape.

    Example:
        >>> nc.amax([[1.0, -3.0], [2.0, np.inf]], axis=1).tolist()
        [3.0, 2.0]
    """
    if (numbers := _inputs.untyped(x)) is not None:
        x = _native.cast(numbers, "f64")
    return _reduce("amax", (x,), read_axes(axis), keepdims, None, out, make_options(threads))


def _index(axis: Any) -> int:
    _native.refuse_shrunk(axis)
    try:
        index = operator.index(axis)
    except TypeError:
        raise TypeError(f"an axis is an integer, not {axis!r}") from None
    if abs(index) > _inputs.MAX_RANK:
        raise ValueError(f"no array has the axis {index}")
    return index


def read_axes(axis: Axis) -> list[int] | None:
    if axis is None:
        return None
    return [_index(one) for one in (axis if isinstance(axis, tuple | list | range) else [axis])]


def _read(x: Array, is_lazy: bool) -> Array:
    return _inputs.for_graph(x) if is_lazy else _inputs.as_numpy(x)


def _refuse_quantized(*operands: Array) -> None:
    if any(isinstance(x, Quantized) for x in operands):
        raise TypeError("only the first operand of vecdot can be a Quantized; use nc.dequantize")


def _reduce(
    name: str,
    operands: tuple[Array, ...],
    axes: list[int] | None,
    keepdims: bool,
    dtype: Format,
    out: Array,
    options: Options,
) -> Array:
    if out is None and type(operands[0]) is type(operands[-1]) is np.ndarray:
        # Plain arrays need no adapting, which would take most of a small call.
        return _native.reduce(name, operands, axes, bool(keepdims), dtype, None, options)[()]
    _refuse_quantized(*operands)
    is_lazy = any(map(_inputs.is_dask, operands))

    def compute(typed: Sequence[Array], dtype: Format) -> Array:
        arrays = [_read(x, is_lazy) for x in typed]
        if is_lazy:
            from . import _dask_reduce

            return _dask_reduce.reduce(name, arrays, axes, keepdims, dtype, out, options)
        target = None if out is None else _inputs.as_output(out)
        result = _native.reduce(name, arrays, axes, bool(keepdims), dtype, target, options)
        return _like(result, operands) if out is None else out

    return _numbers.call(compute, name, operands, dtype, out)


def _vecdot_quantized(
    q: Quantized, b: Array, axis: int, dtype: Format, out: Array, options: Options
) -> Array:
    _refuse_quantized(b)
    if (numbers := _inputs.untyped(b)) is not None:
        b = _numbers.narrowed(numbers)
    is_lazy = any(map(_inputs.is_dask, (q.codes, q.scales, q.global_scale, b)))
    q_read, array = read_parts(q, is_lazy), _read(b, is_lazy)
    if is_lazy:
        from . import _dask_reduce

        return _dask_reduce.vecdot_quantized(q_read, array, axis, dtype, out, options)
    target = None if out is None else _inputs.as_output(out)
    operands = (q_read.codes, q_read.scales, array)
    facts = (q_read.scheme, q_read.shape, q_read.global_scale)
    result = _native.vecdot_codes(operands, facts, axis, False, dtype, target, options)
    return _like(result, (q.codes, b)) if out is None else out


def _like(result: Array, operands: tuple[Array, ...]) -> Array:
    """As in NumPy, a result without axes is a scalar."""
    return _inputs.like(result, operands) if any(map(_inputs.is_tensor, operands)) else result[()]
