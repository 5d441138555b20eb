"""One adapter for each array library. It unwraps arrays, allocates them and wraps results.

An adapter is a module that uses only `_native`. Each has `unwrap`. Those of the libraries with CUDA
arrays also have `cuda_number`, `stream`, `borrow` and `allocate`.
"""

import sys
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from .._types import Array, NumpyArray
from . import dlpack, numpy, python, torch

#: What is surely neither on a GPU nor lazy.
PLAIN_TYPES = frozenset([np.ndarray, int, float, list, type(None)])


def of(x: object) -> ModuleType:
    if isinstance(x, np.ndarray):
        return numpy
    if torch.owns(x):
        return torch
    if isinstance(x, python.DATA):
        return python
    return dlpack if hasattr(x, "__dlpack__") else numpy


def is_dask(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("dask.array"), "Array", ()))


def cuda_number(x: Array) -> int | None:
    """The CUDA device that holds `x`, if any does."""
    return torch.cuda_number(x) if torch.owns(x) else dlpack.cuda_number(x)


def unwrap(x: Array) -> NumpyArray:
    """`x` as a plain array, which shares its memory if it has any.

    A tensor's storage may be resized after the current call, so the array must not outlive that.
    """
    array: NumpyArray = x if type(x) is np.ndarray else of(x).unwrap(x)
    return array


def unwrap_out(out: Array) -> Array:
    """The memory of `out`, which is about to be written, or None for None."""
    if out is None:
        return None
    return torch.unwrap_out(out) if torch.owns(out) else numpy.unwrap_out(out)


def for_graph(x: Array) -> Array:
    """`x` as a Dask array, or as a plain array that a graph can keep until it runs."""
    if is_dask(x):
        return x
    return unwrap(x).copy() if torch.owns(x) else unwrap(x)


def wrap(result: NumpyArray, inputs: Sequence[Array]) -> Array:
    """A new array as a tensor if any input is one, and as a scalar if they all are."""
    if type(inputs[0]) is np.ndarray and len(inputs) == 1:
        return result
    if any(map(torch.owns, inputs)):
        return torch.wrap(result)
    if all(isinstance(x, int | float | np.generic) for x in inputs):
        return result[()]
    return result
