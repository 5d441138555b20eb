"""Where the chunks of a Dask array lie, counted in elements."""

import math
import sys
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import dask.array as da
import ml_dtypes
import numpy as np

from .. import _native
from .._adapters import is_dask
from .._native import Options
from .._types import Array, NumpyArray, Shape

#: For each axis, the lengths of the chunks along it.
Chunks: TypeAlias = tuple[tuple[int, ...], ...]


def per_item(dtype: np.dtype[Any]) -> int:
    """How many elements one item of a NumPy array holds."""
    return 2 if _native.format_of(dtype) == "e2m1-packed" else 1


def are_known(x: Array) -> bool:
    return not any(map(math.isnan, x.shape))


def in_elements(x: Array, per_item: int) -> Chunks:
    """The chunks of `x`, which is one chunk unless it is a Dask array."""
    if not are_known(x):
        raise ValueError("this array's chunk sizes are unknown; call x.compute_chunk_sizes() first")
    chunks: Chunks = x.chunks if is_dask(x) else tuple((length,) for length in x.shape)
    return (*chunks[:-1], *(tuple(n * per_item for n in axis) for axis in chunks[-1:]))


def in_items(chunks: Chunks, per_item: int) -> Chunks:
    return (*chunks[:-1], *(tuple(n // per_item for n in axis) for axis in chunks[-1:]))


def shape_of(chunks: Chunks) -> Shape:
    return tuple(map(sum, chunks))


def split(length: int, chunkings: Iterable[Sequence[int]], unit: int = 1) -> tuple[int, ...]:
    """Chunks of an axis that end wherever one of `chunkings` does, or at the next whole unit."""
    ends = (end for chunking in chunkings for end in accumulate(chunking))
    cuts = sorted({0, length, *(min(length, end + -end % unit) for end in ends)})
    return tuple(stop - start for start, stop in pairwise(cuts)) or (0,)


def chunked(x: Array, chunks: Chunks) -> Array:
    """A Dask or NumPy array as a Dask array with these chunks."""
    if x.size == 0:  # `rechunk` leaves such an array as it is.
        return da.empty(x.shape, dtype=x.dtype, chunks=chunks)
    return x.rechunk(chunks) if is_dask(x) else da.from_array(x, chunks=chunks)


def common(operands: Sequence[Chunks], last_unit: int) -> Chunks:
    """Chunks of the broadcast result that cross no operand's borders."""
    shape = np.broadcast_shapes(*map(shape_of, operands))
    chunks = []
    for axis, length in enumerate(shape, start=-len(shape)):
        along = [x[axis] for x in operands if len(x) >= -axis and sum(x[axis]) == length]
        chunks.append(split(length, along, last_unit if axis == -1 else 1))
    return tuple(chunks)


def restrict(whole: Chunks, operand: Chunks) -> Chunks:
    """The result's chunks on the axes that an operand has. An axis that it repeats stays whole."""
    trailing = whole[len(whole) - len(operand) :]
    return tuple(
        (1,) if sum(mine) == 1 else axis for axis, mine in zip(trailing, operand, strict=True)
    )


def aligned(
    operands: Sequence[Array], packing: Sequence[int], last_unit: int
) -> tuple[Chunks, list[Array]]:
    """The chunks of the broadcast result, and the operands in those chunks."""
    own = [in_elements(x, n) for x, n in zip(operands, packing, strict=True)]
    chunks = common(own, last_unit)
    return chunks, [
        chunked(x, in_items(restrict(chunks, mine), n))
        for x, mine, n in zip(operands, own, packing, strict=True)
    ]


def meta(ndim: int, dtype: Any) -> NumpyArray:
    return np.empty((0,) * ndim, dtype)


def boxed(result: object, ndim: int) -> NumpyArray:
    """A chunk of one object, for results whose size differs between chunks."""
    box = np.empty((1,) * ndim, object)
    box[(0,) * ndim] = result
    return box


def sendable(chunk: Array) -> Array:
    """Lets a cluster's worker send a chunk that it has made. Only e5m2 needs that."""
    if chunk.dtype.type is ml_dtypes.float8_e5m2 and "distributed" in sys.modules:
        from . import _serializer  # noqa: F401
    return chunk


def refuse_out(out: Array) -> None:
    if out is not None:
        raise TypeError("a Dask result is lazy, so out= cannot take it; use result.store(out)")


class Tiling:
    """Gives each chunk the options under which it rounds as that part of the whole array does."""

    def __init__(self, chunks: Chunks, options: Options) -> None:
        shape = shape_of(chunks)
        origin, self._whole = options.tile or ([0] * len(shape), shape)
        axes = zip(origin, shape, self._whole, strict=True)
        if not len(origin) == len(shape) == len(self._whole) or any(
            start + length > whole for start, length, whole in axes
        ):
            raise ValueError(
                f"a tile of shape {shape} at {origin} does not lie within the shape {self._whole}"
            )
        self._starts = [
            list(accumulate(axis, initial=start))
            for axis, start in zip(chunks, origin, strict=True)
        ]
        self._options = options

    def options(self, block_id: Sequence[int]) -> Options:
        origin = [starts[block] for starts, block in zip(self._starts, block_id, strict=True)]
        return self._options.for_chunk((origin, self._whole))

    def columns(self, block_id: Sequence[int]) -> slice:
        """Where a chunk lies along the array's last axis."""
        starts, block = self._starts[-1], block_id[-1]
        return slice(starts[block] - starts[0], starts[block + 1] - starts[0])
