"""Quantization of Dask arrays, in chunks that hold whole groups."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from .. import _native
from .._adapters import unwrap
from .._native import Loss, Options, Scheme
from .._quantized import Quantized, read_parts, values_shape
from .._types import Array, Format, Method, NumpyArray
from . import _chunks, _elementwise
from ._chunks import Chunks, Tiling, meta


def quantize(x: Array, method: Method, amax: float | None, options: Options) -> Quantized:
    return Quantized(method[0], x.shape, *_lazy_parts(x, method, amax, options))


def _lazy_parts(
    x: Array, method: Method, amax: float | None, options: Options
) -> tuple[Array, Array, Array]:
    """The lazy codes, scales and global scale."""
    scheme = Scheme(method[0])
    _, code_chunks, scale_chunks = _plan(scheme, _chunks.in_elements(x, 1))
    # What belongs to the whole array follows from its largest magnitude alone.
    sample = partial(_sample, method, _few(x, method), options.for_chunk(None))
    codes, scales, global_scale = sample(amax)
    tiling, (grouped, largest) = _in_groups(x, method, amax, options)

    each = partial(_quantize_block, method, tiling)
    parts = da.map_blocks(each, grouped, largest, meta=meta(x.ndim, object))
    lazy_codes = _part(parts, 0, code_chunks, codes.dtype)
    if not scheme.needs_amax:
        return lazy_codes, _part(parts, 1, scale_chunks, scales.dtype), None

    whole = da.asarray(largest)[None].map_blocks(sample, meta=meta(1, object))
    if global_scale is None:
        return lazy_codes, _part(whole, 1, ((1,),), scales.dtype), None
    lazy_global = whole.map_blocks(_global_scale, meta=meta(1, np.float32))[0]
    return lazy_codes, _part(parts, 1, scale_chunks, scales.dtype), lazy_global


def fake_quantize(
    x: Array, method: Method, amax: float | None, dtype: Format, out: Array, options: Options
) -> Array:
    """The lazy values, in chunks of whole groups."""
    _chunks.refuse_out(out)
    few = _few(x, method)
    dtype = _native.fake_quantize(few, method, amax, dtype, None, options.for_chunk(None)).dtype
    tiling, operands = _in_groups(x, method, amax, options)
    each = partial(_fake_block, method, _native.format_of(dtype), tiling)
    return da.map_blocks(each, *operands, meta=meta(x.ndim, dtype))


def scheme_loss(x: Array, method: Method, amax: float | None, options: Options) -> Loss:
    _sample(method, _few(x, method), options.for_chunk(None), amax)
    tiling, operands = _in_groups(x, method, amax, options)
    return _elementwise.merged_loss(partial(_measure_block, method, tiling), *operands)


def dequantize(q: Quantized, dtype: Format, out: Array, options: Options) -> Array:
    """The lazy values, in about the chunks of the codes."""
    q = read_parts(q, is_lazy=True)
    _chunks.refuse_out(out)
    dtype = _native.numpy_dtype("f32" if dtype is None else dtype)
    # A run on one group raises now what would fail later.
    few = q._one_group()
    _native.dequantize(
        (few.codes, few.scales), few.global_scale, q.scheme, few.shape, dtype, None, options
    )
    chunks, parts = aligned_parts(q, whole_rows=False)
    each = partial(_dequantize_block, q.scheme, dtype, options.for_chunk(None))
    return da.map_blocks(each, *parts, chunks=chunks, meta=meta(len(q.shape), dtype))


def aligned_parts(q: Quantized, whole_rows: bool) -> tuple[Chunks, list[Array]]:
    """Chunks of the values, and the codes, the scales and the global scale for each."""
    wanted = _chunks.in_elements(q.codes, 1)
    if wanted:
        whole_codes = _chunks.split(q.codes.shape[-1], wanted[-1:], Scheme(q.scheme).packing[1])
        columns = tuple(values_shape(q.scheme, [items])[0] for items in whole_codes)
        wanted = (*wanted[:-1], q.shape[-1:] if whole_rows else columns)
    chunks, code_chunks, scale_chunks = _plan(Scheme(q.scheme), wanted)
    return chunks, [
        _chunks.chunked(q.codes, code_chunks),
        _chunks.chunked(q.scales, scale_chunks) if scale_chunks else da.asarray(q.scales)[0],
        None if q.global_scale is None else da.asarray(q.global_scale).reshape(()),
    ]


def _few(x: Array, method: Method) -> NumpyArray:
    """A few zeros, on which a call raises the same errors as on `x`."""
    columns = Scheme(method[0]).least_columns
    return np.zeros((1, columns) if method[3] is None else (1, *x.shape[-1:]), x.dtype)


def _for_block(method: Method, tiling: Tiling, block_id: Sequence[int]) -> Method:
    """The same with the importance of a chunk's own columns."""
    importance = method[3]
    return method if importance is None else (*method[:3], importance[tiling.columns(block_id)])


def _in_groups(
    x: Array, method: Method, amax: float | None, options: Options
) -> tuple[Tiling, tuple[Array, Array]]:
    """`x` in chunks of whole groups, and the largest magnitude if the scheme needs it."""
    scheme = Scheme(method[0])
    chunks, _, _ = _plan(scheme, _chunks.in_elements(x, 1))
    if amax is None and scheme.needs_amax:
        amax = maxima(x, list(range(x.ndim)), options).reshape(())
    return Tiling(chunks, options), (_chunks.chunked(x, chunks), amax)


def _plan(scheme: Scheme, wanted: Chunks) -> tuple[Chunks, Chunks, Chunks]:
    """The chunks of the values, the codes and the scales; none for one scale over everything."""
    shape = _chunks.shape_of(wanted)
    scheme.shapes(shape)
    extent = scheme.extent(shape)
    units = extent or [1] * len(shape)
    chunks = tuple(
        _chunks.split(length, [axis], max(unit, 1))
        for length, axis, unit in zip(shape, wanted, units, strict=True)
    )

    def stored(part: int) -> Chunks:
        return tuple(
            tuple(scheme.shapes((*shape[:i], n, *shape[i + 1 :]))[part][i] for n in axis)
            for i, axis in enumerate(chunks)
        )

    return chunks, stored(0), stored(1) if extent else ()


def _part(parts: Array, index: int, chunks: Chunks, dtype: np.dtype[Any]) -> Array:
    return parts.map_blocks(operator.getitem, index, chunks=chunks, meta=meta(parts.ndim, dtype))


def number(x: Array) -> float | None:
    return None if x is None else float(np.asarray(x).item())


def maxima(x: Array, axes: list[int], options: Options) -> Array:
    """The largest finite magnitudes along `axes`, which stay with the length 1."""
    chunks = tuple((1,) * len(own) if axis in axes else own for axis, own in enumerate(x.chunks))
    each = partial(_amax_block, axes, options.for_chunk(None))
    found = meta(x.ndim, _native.numpy_dtype(_native.result_format("amax", [x.dtype])))
    # Dask's own `max` fails on an array without elements.
    largest = partial(np.max, initial=0)
    maxima = x.map_blocks(each, chunks=chunks, meta=found)
    return da.reduction(maxima, largest, largest, tuple(axes), True, found.dtype, meta=found)


def _amax_block(axes: list[int], options: Options, block: Array) -> NumpyArray:
    return _native.reduce("amax", [unwrap(block)], axes, True, None, None, options)


def _sample(
    method: Method, few: NumpyArray, options: Options, amax: Array
) -> tuple[NumpyArray, NumpyArray, float | None]:
    return _native.quantize(few, method, number(amax), options)


def _fake_block(
    method: Method,
    dtype: str,
    tiling: Tiling,
    block: Array,
    amax: Array,
    block_id: Sequence[int] = (),
) -> NumpyArray:
    array, options = unwrap(block), tiling.options(block_id)
    method = _for_block(method, tiling, block_id)
    return _native.fake_quantize(array, method, number(amax), dtype, None, options)


def _measure_block(
    method: Method, tiling: Tiling, block: Array, amax: Array, block_id: Sequence[int] = ()
) -> NumpyArray:
    array, options = unwrap(block), tiling.options(block_id)
    method = _for_block(method, tiling, block_id)
    return np.full(
        (1,) * array.ndim, _native.measure_scheme(array, method, number(amax), options), object
    )


def _global_scale(parts: tuple[NumpyArray, NumpyArray, float]) -> NumpyArray:
    return np.array([parts[2]], np.float32)


def _quantize_block(
    method: Method,
    tiling: Tiling,
    block: Array,
    amax: Array,
    block_id: Sequence[int] = (),
) -> tuple[NumpyArray, NumpyArray, float | None]:
    array, method = unwrap(block), _for_block(method, tiling, block_id)
    return _native.quantize(array, method, number(amax), tiling.options(block_id))


def _dequantize_block(
    name: str,
    dtype: np.dtype[Any],
    options: Options,
    codes: Array,
    scales: Array,
    global_scale: Array,
) -> NumpyArray:
    stored = unwrap(codes), np.atleast_1d(scales)
    shape = values_shape(name, stored[0].shape)
    return _native.dequantize(stored, number(global_scale), name, shape, dtype, None, options)
