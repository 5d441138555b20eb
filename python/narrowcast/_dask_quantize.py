"""Quantization of Dask arrays, in chunks that hold whole groups."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from . import _chunks, _inputs, _native
from ._chunks import Chunks, Tiling
from ._native import Options, Scheme
from ._types import Array, Format, NumpyArray, Shape


def quantize(
    x: Array, name: str, scale_rule: str | None, amax: float | None, options: Options
) -> tuple[Array, Array, Array]:
    """The lazy codes, scales and global scale."""
    scheme = Scheme(name)
    chunks, code_chunks, scale_chunks = _plan(scheme, _chunks.in_elements(x, 1))
    # What belongs to the whole array follows from its largest magnitude alone.
    sample = partial(_sample, name, scale_rule, x.dtype, options.for_chunk(None))
    codes, scales, global_scale = sample(amax)
    largest = amax if amax is not None or not scheme.needs_amax else _amax(x, options)

    each = partial(_quantize_block, name, scale_rule, Tiling(chunks, options))
    parts = da.map_blocks(each, _chunks.chunked(x, chunks), largest, meta=_meta(x.ndim, object))
    lazy_codes = _part(parts, 0, code_chunks, codes.dtype)
    if not scheme.needs_amax:
        return lazy_codes, _part(parts, 1, scale_chunks, scales.dtype), None

    whole = da.asarray(largest)[None].map_blocks(sample, meta=_meta(1, object))
    if global_scale is None:
        return lazy_codes, _part(whole, 1, ((1,),), scales.dtype), None
    lazy_global = whole.map_blocks(_global_scale, meta=_meta(1, np.float32))[0]
    return lazy_codes, _part(parts, 1, scale_chunks, scales.dtype), lazy_global


def dequantize(
    parts: tuple[Array, Array, Array],
    name: str,
    shape: Shape,
    dtype: Format,
    out: Array,
    options: Options,
) -> Array:
    """The lazy values, in about the chunks of the codes."""
    _chunks.refuse_out(out)
    scheme = Scheme(name)
    codes, scales, global_scale = parts
    per_code = 1 if codes.shape == shape else 2
    chunks, code_chunks, scale_chunks = _plan(scheme, _chunks.in_elements(codes, per_code))
    dtype = _native.numpy_dtype("f32" if dtype is None else dtype)
    each = partial(_dequantize_block, name, per_code, dtype, options.for_chunk(None))
    # A run on one group raises now what would fail later.
    few_codes, few_scales = scheme.shapes((1, 2))
    few = np.zeros(few_codes, codes.dtype), np.zeros(few_scales, scales.dtype)
    number = None if global_scale is None else 1.0
    _native.dequantize(few, number, name, (1, 2), dtype, None, options)
    return da.map_blocks(
        each,
        _chunks.chunked(codes, code_chunks),
        _chunks.chunked(scales, scale_chunks) if scale_chunks else da.asarray(scales)[0],
        None if global_scale is None else da.asarray(global_scale).reshape(()),
        chunks=chunks,
        meta=_meta(len(shape), dtype),
    )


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


def _meta(ndim: int, dtype: Any) -> NumpyArray:
    return np.empty((0,) * ndim, dtype)


def _part(parts: Array, index: int, chunks: Chunks, dtype: np.dtype[Any]) -> Array:
    return parts.map_blocks(operator.getitem, index, chunks=chunks, meta=_meta(parts.ndim, dtype))


def _number(x: Array) -> float | None:
    return None if x is None else float(np.asarray(x).item())


def _amax(x: Array, options: Options) -> Array:
    each = partial(_amax_block, options.for_chunk(None))
    return x.map_blocks(each, chunks=(1,) * x.ndim, meta=_meta(x.ndim, np.float32)).max()


def _amax_block(options: Options, block: Array) -> NumpyArray:
    array = _inputs.as_numpy(block)
    return np.full((1,) * array.ndim, _native.amax(array, options), np.float32)


def _sample(
    name: str, scale_rule: str | None, dtype: np.dtype[Any], options: Options, amax: Array
) -> tuple[NumpyArray, NumpyArray, float | None]:
    return _native.quantize(np.zeros((1, 2), dtype), name, scale_rule, _number(amax), options)


def _global_scale(parts: tuple[NumpyArray, NumpyArray, float]) -> NumpyArray:
    return np.array([parts[2]], np.float32)


def _quantize_block(
    name: str,
    scale_rule: str | None,
    tiling: Tiling,
    block: Array,
    amax: Array,
    block_id: Sequence[int] = (),
) -> tuple[NumpyArray, NumpyArray, float | None]:
    array = _inputs.as_numpy(block)
    return _native.quantize(array, name, scale_rule, _number(amax), tiling.options(block_id))


def _dequantize_block(
    name: str,
    per_code: int,
    dtype: np.dtype[Any],
    options: Options,
    codes: Array,
    scales: Array,
    global_scale: Array,
) -> NumpyArray:
    stored = _inputs.as_numpy(codes), np.atleast_1d(scales)
    shape = _chunks.shape_of(_chunks.in_elements(stored[0], per_code))
    return _native.dequantize(stored, _number(global_scale), name, shape, dtype, None, options)
