"""Casts, arithmetic and math functions: one result for each element of the broadcast operands."""

from ._dispatch import elementwise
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
        x: A NumPy array, tensor, CUDA array or Dask array with any strides, or a number or list.
        dtype: A name such as "bf16", "f16", "e4m3", "e2m1" or "u8", or a NumPy or PyTorch dtype. It
            may be omitted if `out` is given.
        rounding: "nearest-even", "nearest-away", "toward-zero", "up", "down", "odd" or
            "stochastic".
        overflow: "standard" (infinity, or NaN in a format without it; integers saturate),
            "saturate", or for integers "wrap".
        seed: With an element's row-major index, this alone decides stochastic rounding. None draws
            a fresh seed, for a tensor from PyTorch's generator.
        offset: The index of the first element, if `x` is a run of a larger array.
        out: The array or tensor to write to and return. It may overlap `x`.
        threads: The most threads to use. None means NARROWCAST_THREADS, OMP_NUM_THREADS or all
            cores, but one for each chunk of a Dask array.
        tile: `(origin, whole_shape)`, if `x` is an N-dimensional piece of a larger array.

    Returns:
        `out`, or a new row-major array of the same kind as `x`.

    A tensor's gradient passes straight through, but in the result's type: a cast to FP8 rounds it
    to FP8 too. `fake_quantize` keeps its precision.

    Raises:
        TypeError: `x` or `out` is not an array of a type that narrowcast has, or neither `dtype`
            nor `out` is given.
        ValueError: A format or an option is unknown, "wrap" is asked of a float format, or `out`
            has another shape or is read-only. `seed`, `offset` and `tile` need stochastic rounding.

    Example:
        >>> nc.cast([0.1, 1e5], "f16").tolist()
        [0.0999755859375, inf]
        >>> nc.cast([0.1, 1e5], "f16", rounding="up", overflow="saturate").tolist()
        [0.10003662109375, 65504.0]
    """
    return elementwise(
        "cast", (x,), 1.0, dtype, out, threads, rounding, overflow, seed, offset, tile
    )


def multiply(
    a: Array,
    b: Array,
    scale: float = 1.0,
    dtype: Format = None,
    rounding: str = "nearest-even",
    overflow: str = "standard",
    out: Array = None,
    threads: int | None = None,
    *,
    seed: int | None = None,
    offset: int = 0,
    tile: Tile | None = None,
) -> Array:
    """Compute `a * b * scale`, broadcasting as NumPy does.

    The operands may have any formats, in any mix. The exact result is rounded once. Where f32 holds
    the type of every array and of the result, two things are as in PyTorch: `scale` and a Python
    float are read as f32 if they lie in its normal range, and with a float operand and a scale
    other than 1, `(a * b) * scale` is computed in f32 first.

    The result has the type `dtype`, or the type of `out`. Without either, two arrays of one type
    give that type, two integers give an integer that holds both, a float and an integer give the
    float, and two different floats give f32, or f64 if one is that. A Python number leaves the type
    to the array, except that a float beside integers gives f32.

    `cast` describes the other arguments.

    Raises:
        TypeError: An operand is not an array or a number, or no integer holds both operands.
        ValueError: The shapes do not broadcast, `scale` is not finite, or `cast` would refuse an
            option.

    Example:
        >>> image, mask = np.array([200, 100], np.uint8), np.array([255, 51], np.uint8)
        >>> nc.multiply(image, mask, scale=1 / 255).tolist()
        [200, 20]
    """
    return elementwise(
        "multiply", (a, b), scale, dtype, out, threads, rounding, overflow, seed, offset, tile
    )


def add(
    a: Array,
    b: Array,
    dtype: Format = None,
    rounding: str = "nearest-even",
    overflow: str = "standard",
    out: Array = None,
    threads: int | None = None,
    *,
    seed: int | None = None,
    offset: int = 0,
    tile: Tile | None = None,
) -> Array:
    """Compute `a + b`, rounded once. `multiply` describes the operands and the result's type.

    It raises what `multiply` does.

    Example:
        >>> nc.add(np.array([1, 250], np.uint8), 10).tolist()
        [11, 255]
    """
    return elementwise(
        "add", (a, b), 1.0, dtype, out, threads, rounding, overflow, seed, offset, tile
    )


def subtract(
    a: Array,
    b: Array,
    dtype: Format = None,
    rounding: str = "nearest-even",
    overflow: str = "standard",
    out: Array = None,
    threads: int | None = None,
    *,
    seed: int | None = None,
    offset: int = 0,
    tile: Tile | None = None,
) -> Array:
    """Compute `a - b`, rounded once. `multiply` describes the operands and the result's type.

    It raises what `multiply` does.

    Example:
        >>> nc.subtract(np.array([1, 250], np.uint8), 10, dtype="i16").tolist()
        [-9, 240]
    """
    return elementwise(
        "subtract", (a, b), 1.0, dtype, out, threads, rounding, overflow, seed, offset, tile
    )


def divide(
    a: Array,
    b: Array,
    dtype: Format = None,
    rounding: str = "nearest-even",
    overflow: str = "standard",
    out: Array = None,
    threads: int | None = None,
    *,
    seed: int | None = None,
    offset: int = 0,
    tile: Tile | None = None,
) -> Array:
    """Compute `a / b`, rounded once. `multiply` describes the operands and the result's type.

    Integer arrays give f32. Division by zero gives infinity or NaN, which is then converted like
    any other value.

    It raises what `multiply` does.

    Example:
        >>> nc.divide(np.array([0, 255], np.uint8), 255).tolist()
        [0.0, 1.0]
    """
    return elementwise(
        "divide", (a, b), 1.0, dtype, out, threads, rounding, overflow, seed, offset, tile
    )


def fma(
    a: Array,
    b: Array,
    c: Array,
    dtype: Format = None,
    rounding: str = "nearest-even",
    overflow: str = "standard",
    out: Array = None,
    threads: int | None = None,
    *,
    seed: int | None = None,
    offset: int = 0,
    tile: Tile | None = None,
) -> Array:
    """Compute `a * b + c`, rounded once. `multiply` describes the operands and the result's type.

    It raises what `multiply` does.

    Example:
        >>> nc.fma(np.array([0, 192], np.uint8), 1 / 128, -1.0, dtype="bf16").tolist()
        [-1.0, 0.5]
    """
    return elementwise(
        "fma", (a, b, c), 1.0, dtype, out, threads, rounding, overflow, seed, offset, tile
    )


def sqrt(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """The square root of each bf16 or f16 element, correctly rounded.

    Raises:
        TypeError: `x` is not bf16 or f16, or `out` has the wrong type.
        ValueError: `out` has another shape or is read-only.

    Example:
        >>> nc.sqrt(nc.cast([4, 2], "bf16")).tolist()
        [2.0, 1.4140625]
    """
    return elementwise(
        "sqrt", (x,), 1.0, None, out, threads, "nearest-even", "standard", None, 0, None
    )


def exp(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """e to the power of each bf16 or f16 element, correctly rounded.

    Raises:
        TypeError: `x` is not bf16 or f16, or `out` has the wrong type.
        ValueError: `out` has another shape or is read-only.

    Example:
        >>> nc.exp(nc.cast([0, 1], "bf16")).tolist()
        [1.0, 2.71875]
    """
    return elementwise(
        "exp", (x,), 1.0, None, out, threads, "nearest-even", "standard", None, 0, None
    )


def exp2(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """2 to the power of each bf16 or f16 element, correctly rounded.

    Raises:
        TypeError: `x` is not bf16 or f16, or `out` has the wrong type.
        ValueError: `out` has another shape or is read-only.

    Example:
        >>> nc.exp2(nc.cast([3, -1], "bf16")).tolist()
        [8.0, 0.5]
    """
    return elementwise(
        "exp2", (x,), 1.0, None, out, threads, "nearest-even", "standard", None, 0, None
    )


def log(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """The natural logarithm of each bf16 or f16 element, correctly rounded.

    Raises:
        TypeError: `x` is not bf16 or f16, or `out` has the wrong type.
        ValueError: `out` has another shape or is read-only.

    Example:
        >>> nc.log(nc.cast([1, 0], "bf16")).tolist()
        [0.0, -inf]
    """
    return elementwise(
        "log", (x,), 1.0, None, out, threads, "nearest-even", "standard", None, 0, None
    )


def log2(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """The base-2 logarithm of each bf16 or f16 element, correctly rounded.

    Raises:
        TypeError: `x` is not bf16 or f16, or `out` has the wrong type.
        ValueError: `out` has another shape or is read-only.

    Example:
        >>> nc.log2(nc.cast([8, 0.5], "bf16")).tolist()
        [3.0, -1.0]
    """
    return elementwise(
        "log2", (x,), 1.0, None, out, threads, "nearest-even", "standard", None, 0, None
    )


def tanh(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """The hyperbolic tangent of each bf16 or f16 element, correctly rounded.

    Raises:
        TypeError: `x` is not bf16 or f16, or `out` has the wrong type.
        ValueError: `out` has another shape or is read-only.

    Example:
        >>> nc.tanh(nc.cast([0, 10], "bf16")).tolist()
        [0.0, 1.0]
    """
    return elementwise(
        "tanh", (x,), 1.0, None, out, threads, "nearest-even", "standard", None, 0, None
    )


def abs(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """The magnitude of each element, in any float format.

    Raises:
        TypeError: `x` is not of a float format, or `out` has the wrong type.
        ValueError: `out` has another shape or is read-only.

    Example:
        >>> nc.abs(nc.cast([-1.5, 2], "e4m3")).tolist()
        [1.5, 2.0]
    """
    return elementwise(
        "abs", (x,), 1.0, None, out, threads, "nearest-even", "standard", None, 0, None
    )


def isnan(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """Whether each element of any float format is NaN, as booleans.

    Raises:
        TypeError: `x` is not of a float format, or `out` has the wrong type.
        ValueError: `out` has another shape or is read-only.

    Example:
        >>> nc.isnan(nc.cast([1, np.nan], "e4m3")).tolist()
        [False, True]
    """
    return elementwise(
        "isnan", (x,), 1.0, None, out, threads, "nearest-even", "standard", None, 0, None
    )
