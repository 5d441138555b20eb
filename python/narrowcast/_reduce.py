"""Exact sums, means and dot products, and the largest magnitude."""

import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

from . import _inputs, _native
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
        x: Floats of at most 32 bits, or 8- or 16-bit integers. Python numbers are read as f32.
        axis: The axis or axes to add along. None means all.
        dtype: The type of the result: by default f32 for floats, and i64 for integers.
        keepdims: Whether each of those axes stays, with the length 1.
        overflow: "standard" or "saturate".

    `cast` describes the other arguments. Stochastic rounding goes by the index of each result.

    Raises:
        TypeError: `x` has another type, such as f64, or an axis is not an integer.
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
    """The exact mean, rounded once, to f32 by default. `sum` describes the arguments.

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
    """The largest finite magnitude of f32, bf16 or f16 values, as f32. It is 0 if there is none.

    Raises:
        TypeError: `x` is not f32, bf16 or f16, or an axis is not an integer.
        ValueError: An axis does not exist or is named twice, or `out` has the wrong shape.

    Example:
        >>> nc.amax([[1.0, -3.0], [2.0, np.inf]], axis=1).tolist()
        [3.0, 2.0]
    """
    return _reduce("amax", (x,), read_axes(axis), keepdims, "f32", out, make_options(threads))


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
    if isinstance(x, Quantized):
        raise TypeError("only the first operand of vecdot can be a Quantized; use nc.dequantize")
    return _inputs.for_graph(_inputs.typed(x)) if is_lazy else _inputs.as_numpy(_inputs.typed(x))


def _reduce(
    name: str,
    operands: tuple[Array, ...],
    axes: list[int] | None,
    keepdims: bool,
    dtype: Format,
    out: Array,
    options: Options,
) -> Array:
    is_lazy = any(map(_inputs.is_dask, operands))
    arrays = [_read(x, is_lazy) for x in operands]
    if is_lazy:
        from . import _dask_reduce

        return _dask_reduce.reduce(name, arrays, axes, keepdims, dtype, out, options)
    target = None if out is None else _inputs.as_output(out)
    result = _native.reduce(name, arrays, axes, bool(keepdims), dtype, target, options)
    return _like(result, operands) if out is None else out


def _vecdot_quantized(
    q: Quantized, b: Array, axis: int, dtype: Format, out: Array, options: Options
) -> Array:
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
