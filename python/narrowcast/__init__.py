"""Correctly rounded bf16, f16, FP8, FP6 and FP4 for NumPy, PyTorch and Dask.

>>> import narrowcast as nc
>>> nc.cast([0.1, 1000.0], "e4m3", overflow="saturate")
array([0.101562, 448], dtype=float8_e4m3fn)

A format is a name such as "bf16" or "e4m3", or a NumPy or PyTorch dtype. A NumPy array gives a
NumPy array, a tensor gives a tensor, and a Dask array gives a lazy Dask array. `help(nc.cast)`
describes the keyword arguments that the functions share.
"""

from ._cast import cast, loss
from ._convert import convert
from ._math import (
    abs,
    add,
    divide,
    exp,
    exp2,
    isnan,
    log,
    log2,
    multiply,
    sqrt,
    subtract,
    tanh,
)
from ._native import Loss, info
from ._native import __version__ as __version__
from ._quantize import Quantized, dequantize, quantize
from ._torch import from_torch, to_torch

__all__ = [
    "Loss",
    "Quantized",
    "abs",
    "add",
    "cast",
    "convert",
    "dequantize",
    "divide",
    "exp",
    "exp2",
    "from_torch",
    "info",
    "isnan",
    "log",
    "log2",
    "loss",
    "multiply",
    "quantize",
    "sqrt",
    "subtract",
    "tanh",
    "to_torch",
]
