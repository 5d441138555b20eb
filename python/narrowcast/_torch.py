"""PyTorch tensors as NumPy arrays and back, sharing their memory."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._types import NumpyArray

if TYPE_CHECKING:
    import torch


def from_torch(tensor: "torch.Tensor") -> NumpyArray:
    """View a CPU tensor as a NumPy array without a copy. bf16 and FP8 get ml_dtypes' types."""
    import torch

    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"from_torch takes a tensor, not {type(tensor).__name__}")
    if not tensor.is_cpu:
        raise ValueError(f"this tensor is on {tensor.device}, not the CPU; pass tensor.cpu()")
    if tensor.requires_grad:
        raise ValueError(
            "this tensor requires gradients, which narrowcast does not track; pass tensor.detach()"
        )
    if tensor.is_nested:
        raise TypeError("this tensor is nested; pass the parts of tensor.unbind() one at a time")
    if tensor.layout != torch.strided:
        raise TypeError(f"this tensor has the layout {tensor.layout}; pass tensor.to_dense()")
    if tensor.is_quantized:
        raise TypeError("this tensor is quantized by PyTorch; pass tensor.dequantize()")
    if tensor.is_complex():
        raise TypeError("this tensor is complex; pass its .real and .imag parts one at a time")
    if tensor.is_neg():
        # DLPack would drop the sign without a word.
        raise ValueError("this tensor's memory holds its negation; pass tensor.resolve_neg()")
    try:
        return _native.from_dlpack(tensor)
    except (BufferError, RuntimeError) as error:
        raise TypeError(
            f"this {type(tensor).__name__} of {tensor.dtype} cannot share its memory; "
            "pass a plain tensor of a float or integer type"
        ) from error


def to_torch(array: NumpyArray) -> "torch.Tensor":
    """View a NumPy array as a tensor without a copy, ml_dtypes' bf16 and FP8 included.

    PyTorch has no read-only tensors, and warns if `array` is read-only.
    """
    import torch

    if not isinstance(array, np.ndarray) or hasattr(array, "mask"):
        raise TypeError(f"to_torch takes a plain NumPy array, not {type(array).__name__}")
    if not array.dtype.isnative:
        raise ValueError("a tensor has native byte order; pass nc.cast(array, format) instead")
    dtype, carrier = _torch_dtype(array.dtype)
    if not array.flags.aligned or any(step < 0 or step % array.itemsize for step in array.strides):
        raise ValueError("a tensor cannot be reversed or unaligned; pass array.copy()")
    return torch.from_numpy(array.view(carrier)).view(dtype)


@functools.cache
def _torch_dtype(dtype: np.dtype[Any]) -> "tuple[torch.dtype, np.dtype[Any]]":
    """PyTorch's name for `dtype`, and an integer type as wide that both libraries have."""
    import torch

    if dtype != np.bool_:
        dtype = _native.numpy_dtype(dtype)
    found = getattr(torch, "float4_e2m1fn_x2" if dtype.names else dtype.name, None)
    if not isinstance(found, torch.dtype):
        packed = '"e2m1-packed", or ' if dtype.name == "float4_e2m1fn" else ""
        raise TypeError(
            f"PyTorch has no type for {dtype}; use {packed}a NumPy array from nc.from_torch"
        )
    return found, np.dtype(f"i{dtype.itemsize}")


def for_writing(tensor: "torch.Tensor") -> NumpyArray:
    """`from_torch`, and tell autograd, so that a graph that saved the old values fails loudly."""
    import torch

    array = from_torch(tensor)
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)
    return array
