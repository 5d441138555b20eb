"""Python's numbers and lists of them, which keep their values but have no format of their own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _adapters, _native
from ._adapters import numpy, python
from ._types import Array, Format, NumpyArray

_LIMITS = np.array([-(2**63), 2**63 - 1])


def call(
    compute: Callable[[Sequence[Array], Format], Array],
    name: str,
    operands: Sequence[Array],
    dtype: Format,
    out: Array,
    scale: float = 1.0,
) -> Array:
    """`compute(operands, dtype)` for the function `name`, with arrays in place of such numbers."""
    numbers = [python.untyped(x) for x in operands]
    if all(array is None for array in numbers):
        return compute(operands, dtype)
    pairs = list(zip(operands, numbers, strict=True))
    kinds = [_dtype_of(x) if array is None else _class_of(array) for x, array in pairs]
    formats = [_native.format_of(kind) for kind in kinds if isinstance(kind, np.dtype)]
    is_free = dtype is None and out is None
    if is_free:
        dtype = _native.result_format(name, kinds) if formats or scale == 1 else "f64"
    if formats:
        formats.append(
            _native.format_of(_adapters.unwrap_out(out).dtype) if dtype is None else dtype
        )
    arrays = [x if array is None else _read(x, array, formats) for x, array in pairs]
    result = compute(arrays, dtype)
    if is_free and not formats and dtype == "i64" and np.isin(result, _LIMITS).any():
        # Python's integers have no limit to saturate at.
        result = compute(arrays, "f64")
    are_scalars = all(isinstance(x, int | float | np.generic) for x in operands)
    return result[()] if are_scalars and out is None else result


def narrowed(array: NumpyArray) -> NumpyArray:
    """The same values as f32, which the fast kernels take, if that holds them all."""
    singles = python.cast(array, "f32")
    is_exact = _native.compare(array, singles, python.DEFAULTS).sqnr_db == np.inf
    return singles if is_exact else array


def _read(x: Array, array: NumpyArray, formats: list[Format]) -> Array:
    single = _native.as_f32(x, formats) if formats else None
    return narrowed(array) if single is None else python.cast(np.asarray(single), "f32")


def _class_of(array: NumpyArray) -> type:
    return float if array.dtype.kind == "f" else int


def _dtype_of(x: Array) -> np.dtype[Any]:
    return (x if _adapters.is_dask(x) or numpy.is_masked(x) else _adapters.unwrap(x)).dtype
