"""Element-wise operations and loss reports over Dask arrays."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import dask.array as da
import numpy as np

from .. import _host, _native
from .._adapters import for_graph, is_dask, numpy, python, unwrap
from .._native import Loss, Options
from .._types import Array, Format, NumpyArray
from . import _chunks
from ._chunks import Tiling


def elementwise(
    name: str,
    operands: Sequence[Array],
    scale: float,
    dtype: Format,
    out: Array,
    options: Options,
) -> Array:
    """A lazy array with the bits that the operation gives on the whole operands."""
    _chunks.refuse_out(out)
    operands = [x if numpy.is_masked(x) else for_graph(x) for x in operands]
    # A run on no elements finds the result's type, and raises now what would fail later.
    empty = tuple(np.empty(0, x.dtype) for x in operands)
    result_dtype = _native.apply(name, empty, scale, dtype, None, options.for_chunk(None)).dtype
    dtype = None if dtype is None else _native.format_of(result_dtype)
    meta = np.empty((0,) * max(x.ndim for x in operands), result_dtype)

    packing = [_chunks.per_item(x.dtype) for x in operands]
    result_packing = _chunks.per_item(result_dtype)
    unit = max(result_packing, *packing)
    if sum(x.ndim > 0 for x in operands) == 1 and unit == 1 and not options.is_stochastic:
        # Positions do not matter here, so the chunks' sizes need not even be known.
        apply = partial(_apply_anywhere, name, scale, dtype, options.for_chunk(None))
        return da.map_blocks(apply, *map(da.asanyarray, operands), meta=meta)

    chunks, aligned = _chunks.aligned(operands, packing, unit)
    if result_packing > 1 and (not chunks or sum(chunks[-1]) % 2):
        raise ValueError('packed FP4 needs a last axis of even length; pad it, or use "e2m1"')
    apply = partial(_apply_in_tile, name, scale, dtype, Tiling(chunks, options))
    return da.map_blocks(
        apply, *aligned, chunks=_chunks.in_items(chunks, result_packing), meta=meta
    )


def _apply_anywhere(
    name: str, scale: float, dtype: Format, options: Options, *blocks: Array
) -> Array:
    arrays = [np.asanyarray(block) for block in blocks]
    return _chunks.sendable(_host.elementwise(name, arrays, scale, dtype, None, options))


def _apply_in_tile(
    name: str,
    scale: float,
    dtype: Format,
    tiling: Tiling,
    *blocks: Array,
    block_id: Sequence[int] = (),
) -> Array:
    return _apply_anywhere(name, scale, dtype, tiling.options(block_id), *blocks)


def round_trip(x: Array, narrow: str, dtype: Format, out: Array, options: Options) -> Array:
    _chunks.refuse_out(out)
    empty = np.empty(0, x.dtype)
    dtype = _native.round_trip(empty, narrow, dtype, None, options.for_chunk(None)).dtype
    return cast(cast(x, narrow, options), dtype, options.for_widening())


def cast(x: Array, dtype: Format, options: Options = python.DEFAULTS) -> Array:
    return (elementwise if is_dask(x) else _host.elementwise)(
        "cast", [x], 1.0, dtype, None, options
    )


def cast_loss(x: Array, dtype: Format, options: Options) -> Loss:
    """Compute a report for each chunk, and merge them in row-major order."""
    _native.measure(np.empty(0, x.dtype), dtype, options.for_chunk(None))
    dtype = _native.format_of(_native.numpy_dtype(dtype))
    # Packing changes no value, and would need chunks of even length.
    dtype = "e2m1" if dtype == "e2m1-packed" else dtype
    where: Options | Tiling = options.for_chunk(None)
    if options.is_stochastic:
        where = Tiling(_chunks.in_elements(x, _chunks.per_item(x.dtype)), options)
    return merged_loss(partial(_measure, dtype, where), x)


def merged_loss(measure: Callable[..., NumpyArray], x: Array, *others: Array) -> Loss:
    """`measure` gives the report of a chunk as an array of one object."""
    meta = _chunks.meta(x.ndim, object)
    reports = da.map_blocks(measure, x, *others, chunks=(1,) * x.ndim, meta=meta)
    computed: list[Loss] = np.ravel(reports.compute()).tolist()
    return reduce(Loss.merge, computed)


def _measure(
    dtype: str, where: Options | Tiling, block: Array, block_id: Sequence[int] = ()
) -> NumpyArray:
    options = where.options(block_id) if isinstance(where, Tiling) else where
    array = unwrap(block)
    return np.full((1,) * array.ndim, _native.measure(array, dtype, options), object)
