"""Searching a Dask array: each chunk of rows where it lies, and then the best of their results."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import dask.array as da
import numpy as np

from .. import _native
from .._adapters import for_graph, unwrap
from .._native import Options
from .._quantized import Quantized, read_parts
from .._types import Array, Format, NumpyArray
from . import _chunks, _quantize


def search(
    rows: Array, queries: Array, k: int, dtype: Format, options: Options
) -> tuple[Array, Array]:
    """The lazy results. Computing both in one call searches only once."""
    queries = for_graph(queries)
    queries_shape = _chunks.shape_of(_chunks.in_elements(queries, 1))
    rows = read_parts(rows, is_lazy=True) if isinstance(rows, Quantized) else for_graph(rows)
    if len(rows.shape) != 2:
        raise ValueError(
            f"search needs a matrix of rows, not the shape {list(rows.shape)}; reshape it"
        )
    # A search of no rows finds the scores' type, and raises now what would fail later.
    if isinstance(rows, Quantized):
        scheme, few = rows.scheme, rows._one_group()
        _, parts = _quantize.aligned_parts(rows, whole_rows=True)
        shapes = _native.Scheme(scheme).shapes((0, rows.shape[1]))
        codes, scales = np.empty(shapes[0], few.codes.dtype), np.zeros(shapes[1], few.scales.dtype)
        scaling = (scales, scheme, few.global_scale)
    else:
        scheme, scaling = None, None
        parts = [_chunks.chunked(rows, (_chunks.in_elements(rows, 1)[0], rows.shape[1:]))]
        codes = np.empty((0, rows.shape[1]), rows.dtype)
    blank = np.broadcast_to(np.zeros((), queries.dtype), queries_shape)
    scores, _ = _native.search(codes, scaling, blank, k, dtype, options)

    queries = _chunks.chunked(queries, tuple((length,) for length in queries_shape))
    lengths, meta = parts[0].chunks[0], _chunks.meta(2, object)
    starts = list(accumulate(lengths, initial=0))
    each = partial(_search_block, scheme, starts, k, dtype, options.for_chunk(None))
    found = da.map_blocks(each, queries, *parts, chunks=((1,) * len(lengths), (1,)), meta=meta)
    merge = partial(_merge, k)
    best = da.reduction(found, merge, merge, (0, 1), True, object, meta=meta).to_delayed()[0, 0]
    shape = (*queries_shape[:-1], min(k, sum(lengths)))
    return (
        da.from_delayed(best[0, 0][0], shape, scores.dtype),
        da.from_delayed(best[0, 0][1], shape, np.int64),
    )


def _search_block(
    scheme: str | None,
    starts: list[int],
    k: int,
    dtype: Format,
    options: Options,
    queries: Array,
    rows: Array,
    scales: Array = None,
    global_scale: Array = None,
    block_id: Sequence[int] = (),
) -> NumpyArray:
    number = _quantize.number(global_scale)
    scaling = None if scheme is None else (np.atleast_1d(scales), scheme, number)
    scores, indices = _native.search(unwrap(rows), scaling, unwrap(queries), k, dtype, options)
    return _chunks.boxed((scores, indices + starts[block_id[0]]), 2)


def _merge(k: int, boxes: NumpyArray, axis: object, keepdims: bool) -> NumpyArray:
    scores, indices = (np.concatenate(parts, -1) for parts in zip(*boxes.flat, strict=True))
    # NumPy sorts NaN last. The least integer has no negative.
    order = np.lexsort((indices, ~scores if scores.dtype.kind == "i" else -scores))[..., :k]
    return _chunks.boxed(tuple(np.take_along_axis(x, order, -1) for x in (scores, indices)), 2)
