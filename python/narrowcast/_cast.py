"""Casts and what they lose."""

from . import _inputs, _native
from ._native import Loss, call, make_options
from ._types import Array, Format, Tile


def cast(
    x: Array,
    dtype: Format = None,
    rounding: str = "nearest-even",
    overflow: str = "standard",
    seed: int | None = None,
    offset: int = 0,
    out: Array = None,
    threads: int | None = None,
    *,
    tile: Tile | None = None,
) -> Array:
    """Convert `x` to the format `dtype`, rounding each exact value once.

    Args:
        x: A NumPy array, CPU tensor or Dask array with any strides, or a number or list.
        dtype: A name such as "bf16", "f16", "e4m3", "e2m1" or "u8", or a NumPy or PyTorch dtype.
            It may be omitted if `out` is given.
        rounding: "nearest-even", "nearest-away", "toward-zero", "up", "down", "odd" or
            "stochastic".
        overflow: "standard" (infinity, or NaN in a format without it; integers saturate),
            "saturate", or for integers "wrap".
        seed: With an element's row-major index, this alone decides stochastic rounding. None
            draws a fresh seed.
        offset: The index of the first element, if `x` is a run of a larger array.
        out: The array or tensor to write to and return. It may overlap `x`.
        threads: The most threads to use. None means all, or one for each chunk of a Dask array.
        tile: `(origin, whole_shape)`, if `x` is an N-dimensional piece of a larger array.

    Returns:
        `out`, or a new row-major array of the same kind as `x`.
    """
    return call("cast", (x,), 1.0, dtype, out, threads, rounding, overflow, seed, offset, tile)


def loss(
    x: Array,
    dtype: Format,
    rounding: str = "nearest-even",
    overflow: str = "standard",
    *,
    seed: int | None = None,
    offset: int = 0,
    threads: int | None = None,
    tile: Tile | None = None,
) -> Loss:
    """Report what `cast` with these arguments would lose, without storing its result.

    A Dask array is computed here, and the reports of its chunks are merged.
    """
    options = make_options(threads, rounding, overflow, seed, offset, tile)
    if _inputs.is_dask(x):
        from . import _dask

        return _dask.loss(x, dtype, options)
    return _native.measure(_inputs.as_numpy(x), dtype, options)
