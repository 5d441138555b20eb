"""PyTorch's tensors. `_native` reads a plain CPU tensor, and this says why it refuses another."""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _native
from .._native import CudaArray
from .._types import Array, NumpyArray

if TYPE_CHECKING:
    import torch


def owns(x: object) -> bool:
    """`isinstance` without an import: nothing can be of a class that has not been loaded."""
    module = sys.modules.get("torch")
    return module is not None and isinstance(x, getattr(module, "Tensor", ()))


def is_tracked(x: Array) -> bool:
    """Whether autograd, in either mode, or `torch.func` follows what is computed from `x`."""
    if not owns(x):
        return False
    torch = sys.modules["torch"]
    if _is_wrapped(x):
        # `functionalize` has no rule for a custom gradient.
        return not torch._is_functional_tensor(x)
    return bool(x.requires_grad and torch.is_grad_enabled()) or _has_tangent(x)


def unwrap(
    tensor: "torch.Tensor", read: Callable[[object], NumpyArray] = _native.read_tensor
) -> NumpyArray:
    try:
        if _native.may_be_recording():
            _refuse_recorded(tensor)
        return read(tensor)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        # The cause is sought only after a failure, since each question to a tensor is slow.
        refusal = _explain(tensor, error)
    raise refusal


def unwrap_out(out: "torch.Tensor") -> NumpyArray:
    return unwrap(out, _native.write_tensor)


def wrap(result: NumpyArray) -> "torch.Tensor":
    tensor = _native.wrap_as_tensor(result)
    return to_torch(result) if tensor is None else tensor


def cuda_number(tensor: "torch.Tensor") -> int | None:
    return tensor.device.index if tensor.is_cuda else None


def stream(tensor: "torch.Tensor", number: int) -> int | None:
    import torch

    if torch.version.hip:
        raise ValueError("this tensor is on an AMD GPU, which has no CUDA; pass tensor.cpu()")
    current: int = torch.cuda.current_stream(number).cuda_stream
    return current


def borrow(tensor: "torch.Tensor", stream: int, is_written: bool = False) -> CudaArray:
    _refuse_recorded(tensor)
    if (refusal := _refusal_of_kind(tensor)) is not None:
        raise refusal
    if is_tracked(tensor):
        raise ValueError(_native.UNTRACKED)
    if tensor.is_neg():
        raise ValueError("this tensor's memory holds its negation; pass tensor.resolve_neg()")
    try:
        storage = tensor.untyped_storage()
        first, memory = tensor.data_ptr(), (storage.data_ptr(), storage.nbytes())
    except RuntimeError:  # A wrapper has no memory of its own.
        first, memory = 0, (0, 0)
    dtype = numpy_dtype(tensor.dtype)
    array = CudaArray(tensor, dtype, first, tensor.shape, tensor.stride(), memory)
    if is_written and not tensor.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(tensor)
    return array


def allocate(
    like: "torch.Tensor", number: int, dtype: np.dtype[Any], shape: list[int]
) -> "torch.Tensor":
    return like.new_empty(shape, dtype=torch_dtype(dtype)[0])


def from_torch(tensor: "torch.Tensor") -> NumpyArray:
    """View a CPU tensor as a NumPy array without a copy. bf16 and FP8 get ml_dtypes' types.

    As after `tensor.numpy()`, PyTorch then refuses to resize the tensor's storage.

    Raises:
        TypeError: `tensor` is not a dense tensor of a type that narrowcast has.
        ValueError: `tensor` is not on the CPU, or requires gradients.

    Example:
        >>> import torch
        >>> nc.from_torch(torch.ones(2, dtype=torch.bfloat16)).dtype.name
        'bfloat16'
    """
    import torch

    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"from_torch takes a tensor, not {type(tensor).__name__}")
    array = unwrap(tensor, _native.share_tensor)
    if array.size:
        # Only `numpy()` fixes a storage's size, and it takes neither bf16 nor every subclass.
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(array.base).numpy()
    return array


def _explain(tensor: "torch.Tensor", error: Exception) -> Exception:
    """The exception for a tensor that `_native` failed to read with `error`."""
    import torch

    if not tensor.is_cpu:
        return ValueError(f"this tensor is on {tensor.device}, not the CPU; pass tensor.cpu()")
    if tensor.requires_grad and torch.is_grad_enabled() and not _is_wrapped(tensor):
        return error
    if (refusal := _refusal_of_kind(tensor)) is not None:
        return refusal
    if not isinstance(error, BufferError | RuntimeError):
        return error
    refusal = TypeError(
        f"this {type(tensor).__name__} of {tensor.dtype} cannot share its memory; "
        "pass a plain tensor of a float or integer type"
    )
    refusal.__cause__ = error
    return refusal


def _refusal_of_kind(tensor: "torch.Tensor") -> TypeError | None:
    """The exception for a tensor that is no plain array of real numbers."""
    import torch

    if _is_wrapped(tensor):
        return TypeError(
            "of torch.func's transforms, only vmap, grad and jvp work, for cast and fake_quantize "
            "without out=; make this call outside the transform"
        )
    if tensor.is_nested:
        return TypeError("this tensor is nested; pass the parts of tensor.unbind() one at a time")
    if tensor.layout != torch.strided:
        return TypeError(f"this tensor has the layout {tensor.layout}; pass tensor.to_dense()")
    if tensor.is_quantized:
        return TypeError("this tensor is quantized by PyTorch; pass tensor.dequantize()")
    if tensor.is_complex():
        return TypeError("this tensor is complex; pass its .real and .imag parts one at a time")
    return None


def _is_wrapped(tensor: "torch.Tensor") -> bool:
    """Whether one of `torch.func`'s transforms stands between `tensor` and its memory."""
    return bool(sys.modules["torch"]._C._functorch.is_functorch_wrapped_tensor(tensor))


def _has_tangent(tensor: "torch.Tensor") -> bool:
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None


def _refuse_recorded(tensor: "torch.Tensor") -> None:
    """Raises where PyTorch records operations, and would miss one that goes straight to memory."""
    import torch

    proxies = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    if (
        proxies
        or torch.jit.is_tracing()
        or torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
    ):
        raise ValueError(
            "this tracer cannot record narrowcast's functions, and would keep their results as "
            "constants; use torch.compile, or torch.export.export with strict=True"
        )
    if not _is_wrapped(tensor) and _has_tangent(tensor):
        raise ValueError(
            "this tensor has a forward-mode tangent, which only cast and fake_quantize pass on, "
            "and only without out=; pass tensor.detach()"
        )


def to_torch(array: NumpyArray) -> "torch.Tensor":
    """View a NumPy array as a tensor without a copy, ml_dtypes' bf16 and FP8 included.

    PyTorch has no read-only tensors, and warns if `array` is read-only.

    Raises:
        TypeError: `array` is not a plain NumPy array, or PyTorch lacks its type.
        ValueError: `array` is reversed, unaligned or in the other byte order.

    Example:
        >>> nc.to_torch(nc.cast([1.0, 2.0], "bf16"))
        tensor([1., 2.], dtype=torch.bfloat16)
    """
    import torch

    if not isinstance(array, np.ndarray) or hasattr(array, "mask"):
        raise TypeError(f"to_torch takes a plain NumPy array, not {type(array).__name__}")
    if not array.dtype.isnative:
        raise ValueError("a tensor has native byte order; pass nc.cast(array, format) instead")
    dtype, carrier = torch_dtype(array.dtype)
    if not array.flags.aligned or any(step < 0 or step % array.itemsize for step in array.strides):
        raise ValueError("a tensor cannot be reversed or unaligned; pass array.copy()")
    return torch.from_numpy(array.view(carrier)).view(dtype)


@functools.cache
def torch_dtype(dtype: np.dtype[Any]) -> "tuple[torch.dtype, np.dtype[Any]]":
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


@functools.cache
def numpy_dtype(dtype: "torch.dtype") -> np.dtype[Any]:
    return np.dtype(bool) if str(dtype) == "torch.bool" else _native.numpy_dtype(dtype)
