"""Correctly rounded bf16, f16, FP8, FP6 and FP4 for NumPy, PyTorch and Dask.

>>> import narrowcast as nc
>>> nc.cast([0.1, 1000.0], "e4m3", overflow="saturate").tolist()
[0.1015625, 448.0]

A format is a name such as "bf16" or "e4m3", or a NumPy or PyTorch dtype. A NumPy array gives a
NumPy array, a tensor gives a tensor, and a Dask array gives a lazy Dask array. `help(nc.cast)`
describes the keyword arguments that the functions share. The functions' examples assume
`import narrowcast as nc` and `import numpy as np`.

Each function lists its own exceptions. Any function may also raise MemoryError, and on a GPU
RuntimeError if the driver fails.
"""

import typing as _typing

from . import _tracing as _tracing
from ._adapters.torch import from_torch, to_torch
from ._convert import convert
from ._elementwise import (
    abs,
    add,
    cast,
    divide,
    exp,
    exp2,
    fma,
    isnan,
    log,
    log2,
    multiply,
    sqrt,
    subtract,
    tanh,
)
from ._info import info
from ._loss import Loss, loss
from ._native import __version__ as __version__
from ._quantize import dequantize, fake_quantize, quantize
from ._quantized import Quantized
from ._reduce import amax, mean, search, sum, vecdot
from ._store import load, save

__all__ = [
    "Loss",
    "Quantized",
    "abs",
    "add",
    "amax",
    "cast",
    "convert",
    "dequantize",
    "divide",
    "exp",
    "exp2",
    "fake_quantize",
    "fma",
    "from_torch",
    "info",
    "isnan",
    "load",
    "log",
    "log2",
    "loss",
    "mean",
    "multiply",
    "quantize",
    "save",
    "search",
    "sqrt",
    "subtract",
    "sum",
    "tanh",
    "to_torch",
    "vecdot",
]

if _typing.TYPE_CHECKING:
    from . import optim as optim
else:

    def __getattr__(name: str) -> object:
        """`narrowcast.optim` needs PyTorch, so it is imported at its first use."""
        if name != "optim":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import importlib

        return importlib.import_module(".optim", __name__)
