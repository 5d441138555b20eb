"""Arithmetic and math functions."""

from ._native import call
from ._types import Array, Format, Tile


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

    The operands are floats of at most 32 bits or 8- and 16-bit integers, in any mix. A Python
    number is read as f32, and so is `scale`. The exact result is rounded once, except that with a
    float operand and a scale other than 1, `(a * b) * scale` is computed in f32 first.

    The result has the type `dtype`, or that of `out`. Otherwise it is the operands' common type,
    the integer that holds both, the float beside an integer, f32 for two different floats, or the
    array's type beside a Python number. `cast` describes the other arguments.
    """
    return call(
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
    """Compute `a + b`, rounded once. `multiply` describes the operands and the result's type."""
    return call("add", (a, b), 1.0, dtype, out, threads, rounding, overflow, seed, offset, tile)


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
    """Compute `a - b`, rounded once. `multiply` describes the operands and the result's type."""
    return call(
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

    Division by zero gives infinity or NaN, which is then converted like any other value.
    """
    return call("divide", (a, b), 1.0, dtype, out, threads, rounding, overflow, seed, offset, tile)


def sqrt(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """The square root of each bf16 or f16 element, correctly rounded."""
    return call("sqrt", (x,), 1.0, None, out, threads)


def exp(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """e to the power of each bf16 or f16 element, correctly rounded."""
    return call("exp", (x,), 1.0, None, out, threads)


def exp2(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """2 to the power of each bf16 or f16 element, correctly rounded."""
    return call("exp2", (x,), 1.0, None, out, threads)


def log(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """The natural logarithm of each bf16 or f16 element, correctly rounded."""
    return call("log", (x,), 1.0, None, out, threads)


def log2(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """The base-2 logarithm of each bf16 or f16 element, correctly rounded."""
    return call("log2", (x,), 1.0, None, out, threads)


def tanh(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """The hyperbolic tangent of each bf16 or f16 element, correctly rounded."""
    return call("tanh", (x,), 1.0, None, out, threads)


def abs(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """The magnitude of each element, in any float format."""
    return call("abs", (x,), 1.0, None, out, threads)


def isnan(x: Array, out: Array = None, threads: int | None = None) -> Array:
    """Whether each element of any float format is NaN, as booleans."""
    return call("isnan", (x,), 1.0, None, out, threads)
