"""The arrays of any other library with DLPack, such as JAX and CuPy."""

import sys
from typing import Any

import numpy as np

from .. import _native
from .._native import CudaArray
from .._types import Array, NumpyArray

#: DLPack's numbers for CUDA's own and managed memory.
_CUDA_TYPES = (2, 13)


def _refuse_traced(x: Array) -> None:
    if isinstance(x, getattr(sys.modules.get("jax.core"), "Tracer", ())):
        raise TypeError(
            "a traced array has no values yet, so narrowcast cannot use it under jax.jit, grad or "
            "vmap; make this call outside the transform, or through jax.pure_callback"
        )


def unwrap(x: Array) -> NumpyArray:
    _refuse_traced(x)
    return _native.from_dlpack(x)


def cuda_number(x: Array) -> int | None:
    _refuse_traced(x)
    if not hasattr(type(x), "__dlpack_device__"):
        return None
    kind, number = x.__dlpack_device__()
    return int(number) if kind in _CUDA_TYPES else None


def stream(x: Array, number: int) -> int | None:
    """The stream on which the library of `x` works, if it says."""
    if (found := _native.exchange_stream(x, number)) is None:
        try:
            found = x.__cuda_array_interface__.get("stream")
        # Each library has its own exception for a type that the interface lacks, such as bf16.
        except (AttributeError, KeyError, RuntimeError, TypeError):
            return None
    return found


def borrow(x: Array, stream: int, is_written: bool = False) -> CudaArray:
    return CudaArray.from_dlpack(x, stream)


def allocate(like: Array, number: int, dtype: np.dtype[Any], shape: list[int]) -> Array:
    if (array := _native.exchange_empty(like, number, dtype, shape)) is not None:
        return array
    if hasattr(like, "__array_function__"):
        return np.empty_like(like, dtype, order="C", shape=tuple(shape))
    if hasattr(like, "__array_namespace__"):
        namespace = like.__array_namespace__()
        own = getattr(namespace, dtype.name, dtype)
        return namespace.empty(tuple(shape), dtype=own, device=like.device)
    raise TypeError(f"{type(like).__name__} offers no way to make a new array; pass out=")
