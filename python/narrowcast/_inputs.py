"""Whatever users pass, as plain NumPy arrays, and results in the kind that they passed."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _native, _torch
from ._types import Array, NumpyArray

MAX_RANK = 64
_PYTHON_DATA = (int, float, list, tuple, range)
_PYTHON_DTYPES = frozenset(map(np.dtype, (bool, np.int64, np.uint64, np.float64)))


def _is_instance(x: object, module: str, name: str) -> bool:
    """`isinstance` without an import: nothing can be of a class that has not been loaded."""
    return isinstance(x, getattr(sys.modules.get(module), name, ()))


def is_tensor(x: object) -> bool:
    return _is_instance(x, "torch", "Tensor")


def is_tracked(x: Array) -> bool:
    """Whether autograd, in either mode, or `torch.func` follows what is computed from `x`."""
    if not is_tensor(x):
        return False
    needs_gradient = x.requires_grad and sys.modules["torch"].is_grad_enabled()
    return needs_gradient or _torch.is_wrapped(x) or _torch.has_tangent(x)


def is_dask(x: object) -> bool:
    return _is_instance(x, "dask.array", "Array")


def is_masked(x: object) -> bool:
    return _is_instance(x, "numpy.ma", "MaskedArray")


def as_numpy(x: Array) -> NumpyArray:
    """`x` as a plain array, which shares its memory if it has any.

    A tensor's storage may be resized after the current call, so the array must not outlive that.
    """
    if isinstance(x, np.ndarray):
        if is_masked(x):
            raise TypeError(
                "a masked array cannot be used here; pass x.filled(0) or x.compressed()"
            )
        return np.asarray(x)
    if is_tensor(x):
        return _native.read_tensor(x)
    if isinstance(x, _PYTHON_DATA):
        return _from_python(x)
    if hasattr(x, "__dlpack__"):
        return _native.from_dlpack(x)
    return np.asarray(x)


def for_graph(x: Array) -> Array:
    """`x` as a Dask array, or as a plain array that a graph can keep until it runs."""
    if is_dask(x):
        return x
    return as_numpy(x).copy() if is_tensor(x) else as_numpy(x)


def _from_python(x: Any) -> NumpyArray:
    """An array of exactly these numbers. NumPy would round large integers among floats."""
    if "torch" in sys.modules:
        x = _without_tensors(x)
    array = np.asarray(x)
    if array.dtype == object or (array.dtype == np.float64 and _has_large(x, array)):
        items = np.asarray(x, dtype=object).ravel().tolist()
        for item in items:
            if isinstance(item, int | np.integer) and not _is_float64(int(item)):
                raise ValueError(
                    "an integer here would be rounded twice, as it is not a float64 and does not "
                    "share a 64-bit integer type with the rest; use float() on it to accept that"
                )
        if all(isinstance(item, int | float) for item in items):
            return array.astype(np.float64)
    return array


def _without_tensors(x: Any, depth: int = 0) -> Any:
    """Nested lists with arrays in place of tensors, which NumPy would read unchecked."""
    if is_tensor(x):
        return _native.read_tensor(x)
    if isinstance(x, list | tuple) and depth < MAX_RANK and set(map(type, x)) - {int, float}:
        return [_without_tensors(item, depth + 1) for item in x]
    return x


def _has_large(x: Any, array: NumpyArray) -> bool:
    return not isinstance(x, float) and bool((np.abs(array) >= 2**53).any())


def _is_float64(integer: int) -> bool:
    return abs(integer) <= sys.float_info.max and float(integer) == integer


def untyped(x: Array) -> NumpyArray | None:
    """Python numbers, or lists of them, with their values. None for whatever has its own type."""
    if not isinstance(x, _PYTHON_DATA):
        return None
    array = _from_python(x)
    return array if array.dtype in _PYTHON_DTYPES else None


def typed(x: Array) -> Array:
    """`x`, with Python numbers read as f32, which is the widest type that can be quantized."""
    array = untyped(x)
    if array is None:
        return x
    if _native.measure(array, "f32", _native.make_options(None)).overflowed:
        raise ValueError("a number here is too large for f32, so it cannot be quantized")
    return _native.cast(array, "f32")


def as_output(out: Array) -> Array:
    """`out` as a tensor or a plain array, which shares its memory."""
    if is_tensor(out):
        return out
    if is_masked(out):
        raise TypeError("out cannot be a masked array; pass out.data, or omit out=")
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array or a CPU tensor, not {type(out).__name__}")
    return np.asarray(out)


def like(result: NumpyArray, inputs: Sequence[Array]) -> Array:
    """`result` as a tensor if any input is one, and as a scalar if they all are."""
    if any(map(is_tensor, inputs)):
        return _torch.to_torch(result)
    if all(isinstance(x, int | float | np.generic) for x in inputs):
        return result[()]
    return result
