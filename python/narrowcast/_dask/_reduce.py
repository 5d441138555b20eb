"""Reductions of Dask arrays. Each chunk gives its exact sums, so the chunking changes no bit."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from .. import _native
from .._adapters import for_graph, is_dask, unwrap
from .._native import Options
from .._quantized import Quantized, read_parts
from .._types import Array, Format, NumpyArray
from . import _chunks, _quantize
from ._chunks import Chunks, Tiling
from ._elementwise import cast


def reduce(
    name: str,
    operands: Sequence[Array],
    axes: list[int] | None,
    keepdims: bool,
    dtype: Format,
    out: Array,
    options: Options,
) -> Array:
    """A lazy array with the bits that the reduction gives on the whole operands."""
    _chunks.refuse_out(out)
    operands = [_read(x) for x in operands]
    _native.reduced_shape([_chunks.shape_of(_chunks.in_elements(x, 1)) for x in operands], axes)
    # A run on no elements finds the result's type, and raises now what would fail later.
    empty = [np.empty((0, 0), x.dtype) for x in operands]
    dtype = _native.reduce(name, empty, [-1], False, dtype, None, options).dtype
    if name == "vecdot" and axes:
        operands, axes = [_with_last(x, axes[0]) for x in operands], [-1]
    chunks, aligned = _chunks.aligned(operands, [1] * len(operands), 1)
    axes = list(range(len(chunks))) if axes is None else [axis % len(chunks) for axis in axes]
    kept = tuple((1,) if axis in axes else own for axis, own in enumerate(chunks))
    from_end = [axis - len(chunks) for axis in axes]

    if name == "amax":
        result = _quantize.maxima(aligned[0], axes, options)
    elif all(len(chunks[axis]) == 1 for axis in axes):
        result = _each_block(partial(_reduce_block, name, from_end), aligned, kept, dtype, options)
    else:
        meta = _chunks.meta(len(chunks), object)
        each = partial(_parts_of_block, from_end, options.for_chunk(None))
        parts = da.map_blocks(each, *aligned, chunks=(1,) * len(chunks), meta=meta)
        merge = partial(_merge, options.for_chunk(None))
        merged = da.reduction(parts, _unchanged, merge, tuple(axes), True, object, meta=meta)
        terms = math.prod(sum(chunks[axis]) for axis in axes)
        finish = partial(_round_block, terms, name == "mean")
        result = _each_block(finish, [merged], kept, dtype, options)
    return _pack(result if keepdims else result.squeeze(tuple(axes)), dtype)


def vecdot_quantized(
    q: Quantized, b: Array, axis: int, dtype: Format, out: Array, options: Options
) -> Array:
    """The lazy dot products, from chunks of whole rows."""
    _chunks.refuse_out(out)
    q, b = read_parts(q, is_lazy=True), _read(b)
    _native.reduced_shape([q.shape, _chunks.shape_of(_chunks.in_elements(b, 1))], [axis])
    if axis % len(q.shape) != len(q.shape) - 1:
        raise ValueError("vecdot runs along the last axis of a Quantized; dequantize it first")
    few, dtype = q._one_group(), _native.numpy_dtype("f32" if dtype is None else dtype)
    facts, few_b = (q.scheme, few.shape, few.global_scale), np.zeros(few.shape[-1], b.dtype)
    _native.vecdot_codes(
        (few.codes, few.scales, few_b), facts, -1, False, _unpacked(dtype), None, options
    )
    own, parts = _quantize.aligned_parts(q, whole_rows=True)
    b = _with_last(b, axis)
    # Only `q` may cut the axes that it has, since its scales fix the borders.
    b_chunks = tuple(
        mine if place < b.ndim - len(own) else (sum(mine),)
        for place, mine in enumerate(_chunks.in_elements(b, 1))
    )
    chunks = _chunks.common([own, b_chunks], 1)
    operands = [*parts, _chunks.chunked(b, _chunks.restrict(chunks, b_chunks))]
    each = partial(_vecdot_codes_block, q.scheme, q.shape[-1])
    return _pack(
        _each_block(each, operands, (*chunks[:-1], (1,)), dtype, options).squeeze(-1), dtype
    )


def _read(x: Array) -> Array:
    """What a graph can keep, with an element in each item."""
    x = for_graph(x)
    return cast(x, "e2m1") if _chunks.per_item(x.dtype) > 1 else x


def _with_last(x: Array, axis: int) -> Array:
    return (da if is_dask(x) else np).moveaxis(x, axis, -1)


def _unpacked(dtype: Format) -> Format:
    return "e2m1" if _native.numpy_dtype(dtype).names else dtype


def _pack(result: Array, dtype: np.dtype[Any]) -> Array:
    """Chunks hold FP4 one to a byte, since their lengths may be odd."""
    return result if result.dtype == dtype else cast(result, dtype)


def _each_block(
    compute: Callable[..., None],
    operands: Sequence[Array],
    kept: Chunks,
    dtype: np.dtype[Any],
    options: Options,
) -> Array:
    """The results in the chunks `kept`, from `compute(out, options, *blocks)`."""
    unpacked = _native.numpy_dtype(_unpacked(dtype))
    each = partial(_in_tile, compute, _native.format_of(unpacked), kept, Tiling(kept, options))
    return da.map_blocks(each, *operands, chunks=kept, meta=_chunks.meta(len(kept), unpacked))


def _in_tile(
    compute: Callable[..., None],
    dtype: str,
    kept: Chunks,
    tiling: Tiling,
    *blocks: Array,
    block_id: Sequence[int] = (),
) -> NumpyArray:
    shape = [lengths[block] for lengths, block in zip(kept, block_id, strict=True)]
    out: NumpyArray = _chunks.sendable(np.empty(shape, _native.numpy_dtype(dtype)))
    compute(out, tiling.options(block_id), *blocks)
    return out


def _reduce_block(
    name: str, axes: list[int], out: NumpyArray, options: Options, *blocks: Array
) -> None:
    _native.reduce(name, list(map(unwrap, blocks)), axes, True, None, out, options)


def _vecdot_codes_block(
    scheme: str,
    columns: int,
    out: NumpyArray,
    options: Options,
    codes: Array,
    scales: Array,
    global_scale: Array,
    b: Array,
) -> None:
    operands = (unwrap(codes), np.atleast_1d(scales), unwrap(b))
    facts = (scheme, (*codes.shape[:-1], columns), _quantize.number(global_scale))
    _native.vecdot_codes(operands, facts, -1, True, None, out, options)


def _parts_of_block(axes: list[int], options: Options, *blocks: Array) -> NumpyArray:
    a, b = unwrap(blocks[0]), unwrap(blocks[1]) if blocks[1:] else None
    return _chunks.boxed(_native.sum_parts(a, b, axes, options), max(x.ndim for x in blocks))


def _unchanged(box: NumpyArray, axis: object, keepdims: bool) -> NumpyArray:
    return box


def _merge(options: Options, boxes: NumpyArray, axis: object, keepdims: bool) -> NumpyArray:
    return _chunks.boxed(
        _native.merge_parts(np.concatenate(list(boxes.flat), -1), options), boxes.ndim
    )


def _round_block(
    terms: int, is_mean: bool, out: NumpyArray, options: Options, box: NumpyArray
) -> None:
    parts = box.item()
    _native.round_parts(parts.reshape(*out.shape, parts.shape[-1]), terms, is_mean, out, options)
