"""Checks a call's options, and hands it to the host, to CUDA or to Dask.

Those three have the same functions, except that CUDA has no reductions and no loss reports. The
`try_` functions of `_native` spare a small call on plain arrays or tensors the way through them.
"""

import functools
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from . import _adapters, _cuda, _host, _native, _numbers
from ._adapters import PLAIN_TYPES, python, torch
from ._native import Loss, Options, make_options, try_apply
from ._quantized import Quantized, scheme_called
from ._types import Array, Format, Method, Tile

Axis: TypeAlias = int | Iterable[int] | None


def _backend(arrays: Sequence[Array], out: Array = None, may_be_cuda: bool = True) -> ModuleType:
    found: ModuleType = _host
    for x in arrays:
        if type(x) in PLAIN_TYPES:
            continue
        if may_be_cuda and _adapters.cuda_number(x) is not None:
            return _cuda
        if _adapters.is_dask(x):
            from . import _dask

            found = _dask
    if may_be_cuda and type(out) not in PLAIN_TYPES and _adapters.cuda_number(out) is not None:
        return _cuda
    return found


def _passing_gradient(x: Array, out: Array, compute: Callable[[Array], Array]) -> Array:
    if out is not None or type(x) in PLAIN_TYPES or not torch.is_tracked(x):
        return compute(x)
    from ._autograd import straight_through

    return straight_through(x, compute)


def elementwise(
    name: str,
    operands: tuple[Array, ...],
    scale: float,
    dtype: Format,
    out: Array,
    threads: int | None,
    rounding: str,
    overflow: str,
    seed: int | None,
    offset: int,
    tile: Tile | None,
) -> Array:
    result = try_apply(
        name, operands, scale, dtype, out, threads, rounding, overflow, seed, offset, tile
    )
    if type(result) is not Options:
        return result
    return _adapted(name, operands, float(scale), dtype, out, result)


def _adapted(
    name: str, operands: Sequence[Array], scale: float, dtype: Format, out: Array, options: Options
) -> Array:
    backend = _backend(operands, out)

    def compute(operands: Sequence[Array], dtype: Format) -> Array:
        return backend.elementwise(name, operands, scale, dtype, out, options)

    if name == "cast":
        return _passing_gradient(operands[0], out, lambda x: compute((x,), dtype))
    if len(operands) == 1 or backend is _cuda:
        return compute(operands, dtype)
    return _numbers.call(compute, name, operands, dtype, out, scale)


def reduce(
    name: str,
    operands: tuple[Array, ...],
    axis: Axis,
    keepdims: bool,
    dtype: Format,
    out: Array,
    threads: int | None,
    rounding: str,
    overflow: str,
    seed: int | None,
    offset: int,
) -> Array:
    first, last = operands[0], operands[-1]
    arrays = (*first._parts, last) if isinstance(first, Quantized) else operands
    options = make_options(threads, rounding, overflow, seed, offset, None, (*arrays, out))
    axes = [_index(axis)] if name == "vecdot" else read_axes(axis)
    if out is None and type(first) is type(last) is np.ndarray:
        # Plain arrays need no adapting, which would take most of a small call.
        return _native.reduce(name, operands, axes, bool(keepdims), dtype, None, options)[()]
    if isinstance(last, Quantized):
        raise TypeError("only the first operand of vecdot can be a Quantized; use nc.dequantize")
    backend = _backend(arrays, may_be_cuda=False)
    if isinstance(first, Quantized):
        b = _beside_quantized(last)
        return backend.vecdot_quantized(first, b, _index(axis), dtype, out, options)
    if name == "amax" and (numbers := python.untyped(first)) is not None:
        operands = (python.cast(numbers, "f64"),)

    def compute(operands: Sequence[Array], dtype: Format) -> Array:
        return backend.reduce(name, operands, axes, bool(keepdims), dtype, out, options)

    return _numbers.call(compute, name, operands, dtype, out)


def search(rows: Array, queries: Array, k: int, threads: int | None) -> tuple[Array, Array]:
    _native.refuse_shrunk(k)
    try:
        k = min(operator.index(k), sys.maxsize)
    except TypeError:
        raise TypeError(f"k is a whole number of rows, not {k!r}") from None
    if k < 0:
        raise ValueError(f"k is a number of rows, so it cannot be {k}")
    if isinstance(queries, Quantized):
        raise TypeError("only the rows of a search can be a Quantized; use nc.dequantize")
    arrays = (*rows._parts, queries) if isinstance(rows, Quantized) else (rows, queries)
    backend, options = _backend(arrays, may_be_cuda=False), make_options(threads)

    def compute(operands: Sequence[Array], dtype: Format) -> Array:
        return backend.search(*operands, k, dtype, options)

    found: tuple[Array, Array] = (
        compute((rows, _beside_quantized(queries)), None)
        if isinstance(rows, Quantized)
        else _numbers.call(compute, "vecdot", (rows, queries), None, None)
    )
    return found


def _beside_quantized(x: Array) -> Array:
    return x if (numbers := python.untyped(x)) is None else _numbers.narrowed(numbers)


def _index(axis: Any) -> int:
    _native.refuse_shrunk(axis)
    try:
        index = operator.index(axis)
    except TypeError:
        raise TypeError(f"an axis is an integer, not {axis!r}") from None
    if abs(index) > python.MAX_RANK:
        raise ValueError(f"no array has the axis {index}")
    return index


def read_axes(axis: Axis) -> list[int] | None:
    if axis is None:
        return None
    return [_index(one) for one in (axis if isinstance(axis, tuple | list | range) else [axis])]


def quantize(
    x: Array,
    scheme: str,
    scale_rule: str | None,
    amax: float | None,
    scale_dtype: Format,
    importance: Array,
    threads: int | None,
    rounding: str,
    seed: int | None,
    offset: int,
    tile: Tile | None,
) -> Quantized:
    options = make_options(threads, rounding, "standard", seed, offset, tile, (x,))
    method = _read_method(scheme, scale_rule, amax, scale_dtype, importance)
    if (parts := _native.try_quantize(x, method, amax, options)) is not None:
        return Quantized(method[0], tuple(x.shape), *parts)
    q: Quantized = _backend((x,)).quantize(x, method, amax, options)
    return q


def dequantize(q: Quantized, dtype: Format, out: Array, threads: int | None) -> Array:
    if not isinstance(q, Quantized):
        raise TypeError(f"dequantize takes an nc.Quantized, not {type(q).__name__}")
    options = python.DEFAULTS if threads is None else make_options(threads)
    parts = (q.codes, q.scales, q.global_scale)
    if (
        result := _native.try_dequantize(q.scheme, q.shape, parts, dtype, out, options)
    ) is not None:
        return result
    return _backend(parts, out).dequantize(q, dtype, out, options)


def fake_quantize(
    x: Array,
    scheme: Format,
    scale_rule: str | None,
    amax: float | None,
    scale_dtype: Format,
    importance: Array,
    dtype: Format,
    out: Array,
    threads: int | None,
    rounding: str,
    seed: int | None,
    offset: int,
    tile: Tile | None,
) -> Array:
    backend, scale_options = _backend((x,), out), (scale_rule, amax, scale_dtype, importance)
    if is_scheme(scheme):
        options = make_options(threads, rounding, "standard", seed, offset, tile, (x,))
        method = _read_method(scheme, *scale_options)
        return _passing_gradient(
            x, out, lambda x: backend.fake_quantize(x, method, amax, dtype, out, options)
        )
    narrow = _float_format(scheme)
    _refuse_scale_options(narrow, scale_options)
    options = make_options(threads, rounding, "saturate", seed, offset, tile, (x,))
    return _passing_gradient(x, out, lambda x: backend.round_trip(x, narrow, dtype, out, options))


def loss(
    x: Array,
    dtype: Format,
    scale_options: tuple[str | None, float | None, Format, Array],
    overflow: str,
    options: Options,
) -> Loss:
    backend = _backend((x,), may_be_cuda=False)
    if not is_scheme(dtype):
        _refuse_scale_options(dtype, scale_options)
        report: Loss = backend.cast_loss(x, dtype, options)
    elif overflow.lower() != "standard":
        raise ValueError(f"{dtype} always saturates its elements; omit overflow")
    else:
        method, amax = _read_method(dtype, *scale_options), scale_options[1]
        report = backend.scheme_loss(x, method, amax, options)
    return report


def is_scheme(name: Format) -> bool:
    return isinstance(name, str) and _why_no_scheme(name) is None


@functools.lru_cache(256)
def _why_no_scheme(name: str) -> str | None:
    try:
        scheme_called(name)
    except ValueError as error:
        return str(error)
    return None


def _float_format(given: Format) -> str:
    """The name of `given`, unpacked. Packing changes no value, and needs rows of even length."""
    try:
        name = _native.format_of(_native.numpy_dtype(given)).removesuffix("-packed")
    except ValueError:
        name = None
    if name is None or name.startswith(("i", "u")):
        raise ValueError(f'{_why_no_scheme(str(given))}, or a float format such as "e4m3"')
    return name


def _refuse_scale_options(dtype: Format, scale_options: Iterable[object]) -> None:
    if any(option is not None for option in scale_options):
        raise ValueError(f"{dtype} is not a scheme, so it has no scales; omit their options")


def _read_method(
    scheme: str, rule: str | None, amax: float | None, scale_dtype: Format, importance: Array
) -> Method:
    if amax is not None:
        _native.refuse_shrunk(amax)
    if scale_dtype is not None:
        scale_dtype = _native.format_of(_native.numpy_dtype(scale_dtype))
    if importance is not None:
        weights = np.asarray(_adapted("cast", (importance,), 1.0, "f64", None, python.DEFAULTS))
        if weights.ndim != 1:
            raise ValueError(f"importance has one weight for each column, not {weights.shape}")
        importance = weights.tolist()
    return scheme_called(scheme).name, rule, scale_dtype, importance
