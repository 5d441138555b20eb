"""Exact sums, means and dot products, the largest magnitude, and the best rows."""

from . import _dispatch
from ._dispatch import Axis, reduce
from ._types import Array, Format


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
        x: An array of any format, or Python numbers, which keep their values.
        axis: The axis or axes to add along. None means all.
        dtype: The type of the result: by default i64 for integers, u64 for u64, f64 for f64 and
            Python's floats, and f32 for the other floats.
        keepdims: Whether each of those axes stays, with the length 1.
        overflow: "standard" or "saturate".

    `cast` describes the other arguments. Stochastic rounding goes by the index of each result.

    Raises:
        TypeError: `x` is not an array or a list of numbers, or an axis is not an integer.
        ValueError: An axis does not exist or is named twice, `out` has the wrong shape, `overflow`
            is "wrap", or `cast` would refuse an option.

    Example:
        >>> float(nc.sum([1e30, 1.0, -1e30]))
        1.0
        >>> nc.sum(np.array([[200, 100], [1, 2]], np.uint8), axis=1).tolist()
        [300, 3]
    """
    return reduce(
        "sum", (x,), axis, keepdims, dtype, out, threads, rounding, overflow, seed, offset
    )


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
    """The exact mean, rounded once. `sum` describes the arguments.

    The default type is f32 if that holds the type of `x`, and otherwise f64.

    It raises what `sum` does. The mean of no elements is NaN.

    Example:
        >>> nc.mean(np.array([[200, 100], [1, 2]], np.uint8), axis=0).tolist()
        [100.5, 51.0]
    """
    return reduce(
        "mean", (x,), axis, keepdims, dtype, out, threads, rounding, overflow, seed, offset
    )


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
    return reduce(
        "vecdot", (a, b), axis, False, dtype, out, threads, rounding, overflow, seed, offset
    )


def search(
    rows: Array, queries: Array, k: int, *, threads: int | None = None
) -> tuple[Array, Array]:
    """The scores and the indices of the `k` rows with the largest dot products, best first.

    The scores are exactly those of `vecdot`. Of equal scores the lower index comes first, and NaN
    comes last. If there are fewer than `k` rows, the results have them all.

    Args:
        rows: A `Quantized` matrix, or a matrix of a format that f32 holds.
        queries: A vector, or a matrix with a query in each row. The results then have such rows.
        k: How many rows to find for each query.
        threads: The most threads to use.

    Raises:
        TypeError: `rows` has a wider format, `queries` is a `Quantized`, or `k` is no integer.
        ValueError: `rows` is not a matrix, `queries` has another width, or `k` is negative.

    Example:
        >>> rows = nc.quantize([[1.0, 0.0], [0.0, 6.0], [2.0, 2.0]], "mxfp4")
        >>> scores, indices = nc.search(rows, [1.0, 0.25], 2)
        >>> scores.tolist(), indices.tolist()
        ([2.5, 1.5], [2, 1])
    """
    return _dispatch.search(rows, queries, k, threads)


def amax(
    x: Array,
    axis: Axis = None,
    keepdims: bool = False,
    *,
    out: Array = None,
    threads: int | None = None,
) -> Array:
    """The largest finite magnitude of floats, or 0 if there is none.

    The result is f32, or f64 for f64 and for Python's numbers.

    Raises:
        TypeError: `x` is not of a float format, or an axis is not an integer.
        ValueError: An axis does not exist or is named twice, or `out` has the wrong shape.

    Example:
        >>> nc.amax([[1.0, -3.0], [2.0, np.inf]], axis=1).tolist()
        [3.0, 2.0]
    """
    return reduce(
        "amax", (x,), axis, keepdims, None, out, threads, "nearest-even", "standard", None, 0
    )
