"""The functions on arrays in the host's memory: unwrap, compute, wrap."""

from collections.abc import Sequence

import numpy as np

from . import _native
from ._adapters import numpy, python, torch, unwrap, unwrap_out, wrap
from ._native import Loss, Options
from ._quantized import FP6_CODES, Quantized, read_parts
from ._types import Array, Format, Method


def elementwise(
    name: str, operands: Sequence[Array], scale: float, dtype: Format, out: Array, options: Options
) -> Array:
    is_masked = out is None and any(map(numpy.is_masked, operands))
    arrays = tuple(unwrap(x.data if is_masked and numpy.is_masked(x) else x) for x in operands)
    result = _native.apply(name, arrays, scale, dtype, unwrap_out(out), options)
    if out is not None:
        return out
    return numpy.wrap_masked(result, operands) if is_masked else wrap(result, operands)


def reduce(
    name: str,
    operands: Sequence[Array],
    axes: list[int] | None,
    keepdims: bool,
    dtype: Format,
    out: Array,
    options: Options,
) -> Array:
    arrays = [unwrap(x) for x in operands]
    result = _native.reduce(name, arrays, axes, keepdims, dtype, unwrap_out(out), options)
    return _wrap_reduced(result, operands) if out is None else out


def vecdot_quantized(
    q: Quantized, b: Array, axis: int, dtype: Format, out: Array, options: Options
) -> Array:
    read = read_parts(q)
    operands = (read.codes, read.scales, unwrap(b))
    facts = (read.scheme, read.shape, read.global_scale)
    result = _native.vecdot_codes(operands, facts, axis, False, dtype, unwrap_out(out), options)
    return _wrap_reduced(result, (q.codes, b)) if out is None else out


def search(
    rows: Array, queries: Array, k: int, dtype: Format, options: Options
) -> tuple[Array, Array]:
    if isinstance(rows, Quantized):
        read, rows = read_parts(rows), rows.codes
        codes, scaling = read.codes, (read.scales, read.scheme, read.global_scale)
    else:
        codes, scaling = unwrap(rows), None
    scores, indices = _native.search(codes, scaling, unwrap(queries), k, dtype, options)
    return wrap(scores, (rows, queries)), wrap(indices, (rows, queries))


def _wrap_reduced(result: Array, operands: Sequence[Array]) -> Array:
    """As in NumPy, a result without axes is a scalar."""
    return torch.wrap(result) if any(map(torch.owns, operands)) else result[()]


def quantize(x: Array, method: Method, amax: float | None, options: Options) -> Quantized:
    array = unwrap(python.typed(x))
    codes, scales, global_scale = _native.quantize(array, method, amax, options)
    if array is not x and torch.owns(x):
        codes = torch.wrap(codes.view(np.uint8) if method[0] in FP6_CODES else codes)
        scales = torch.wrap(scales)
    return Quantized(method[0], array.shape, codes, scales, global_scale)


def dequantize(q: Quantized, dtype: Format, out: Array, options: Options) -> Array:
    read = read_parts(q)
    stored, target = (read.codes, read.scales), unwrap_out(out)
    result = _native.dequantize(
        stored, read.global_scale, read.scheme, read.shape, dtype, target, options
    )
    return wrap(result, (q.codes,)) if out is None else out


def fake_quantize(
    x: Array, method: Method, amax: float | None, dtype: Format, out: Array, options: Options
) -> Array:
    array = unwrap(python.typed(x))
    result = _native.fake_quantize(array, method, amax, dtype, unwrap_out(out), options)
    return wrap(result, (x,)) if out is None else out


def round_trip(x: Array, narrow: str, dtype: Format, out: Array, options: Options) -> Array:
    if dtype is None and out is None and python.untyped(x) is not None:
        dtype = "f32"
    result = _native.round_trip(unwrap(x), narrow, dtype, unwrap_out(out), options)
    return wrap(result, (x,)) if out is None else out


def cast_loss(x: Array, dtype: Format, options: Options) -> Loss:
    return _native.measure(unwrap(x), dtype, options)


def scheme_loss(x: Array, method: Method, amax: float | None, options: Options) -> Loss:
    array, numbers = unwrap(python.typed(x)), python.untyped(x)
    if numbers is None:
        return _native.measure_scheme(array, method, amax, options)
    # Reading Python's numbers as f32 is a part of the loss.
    decoded = _native.fake_quantize(array, method, amax, None, None, options)
    return _native.compare(numbers, decoded, options)
