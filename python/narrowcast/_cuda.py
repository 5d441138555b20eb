"""CUDA arrays: their device, their library's current stream, and new arrays from that library."""

import functools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from . import _inputs, _native, _numbers, _torch
from ._native import CudaArray, CudaQueue, Options
from ._types import Array, Format, Method, Shape

#: DLPack's numbers for CUDA's own and managed memory.
_DEVICE_TYPES = (2, 13)
#: The null handle. DLPack and `__cuda_array_interface__` call that stream 1.
_DEFAULT_STREAM = 0
_PLAIN_TYPES = frozenset([np.ndarray, int, float, list, type(None)])
#: The seed that a compiled graph has drawn on the GPU for the running call. It stays there.
graph_seed: ContextVar[Array] = ContextVar("graph_seed", default=None)


def has_any(*arguments: object) -> bool:
    """Whether one of these is a CUDA array. Small CPU calls pass here, so it is quick."""
    for x in arguments:
        may_be = type(x) not in _PLAIN_TYPES and getattr(x, "is_cuda", True)
        if may_be and _device_number(x) is not None:
            return True
    return False


def _device_number(x: Any) -> int | None:
    if _inputs.is_tensor(x):
        return x.device.index if x.is_cuda else None
    if not hasattr(type(x), "__dlpack_device__"):
        return None
    kind, number = x.__dlpack_device__()
    return int(number) if kind in _DEVICE_TYPES else None


def _current_stream(x: Array, number: int) -> int | None:
    """The stream on which the library of `x` works, if it says."""
    if _inputs.is_tensor(x):
        import torch

        if torch.version.hip:
            raise ValueError("this tensor is on an AMD GPU, which has no CUDA; pass tensor.cpu()")
        stream: int | None = torch.cuda.current_stream(number).cuda_stream
    elif (stream := _native.exchange_stream(x, number)) is None:
        try:
            stream = x.__cuda_array_interface__.get("stream")
        except Exception:  # Each library has its own exception for a type that this cannot name.
            return None
    return _DEFAULT_STREAM if stream == 1 else stream


class _Call:
    """Where one call runs. Its results are tensors if any of its arrays is one."""

    def __init__(self, arrays: Sequence[Array], options: Options | None = None) -> None:
        numbers = [_device_number(x) for x in arrays]
        if numbers[0] is None or len(set(numbers)) > 1:
            pairs = zip(arrays, numbers, strict=True)
            places = " and ".join(f"{type(x).__name__} on {_place(x, n)}" for x, n in pairs)
            raise ValueError(
                f"the operands are on different devices ({places}); move them to one, or pass a "
                "single number as a Python float"
            )
        self._number = numbers[0]
        self._like = next(filter(_inputs.is_tensor, arrays), arrays[0])
        stream = _current_stream(self._like, self._number)
        others = (x for x in arrays if type(x) is not type(self._like))
        # A library that works on another stream would use or free its memory too early.
        self._waits = stream is None or any(
            _current_stream(x, self._number) != stream for x in others
        )
        self._stream = stream or _DEFAULT_STREAM
        # Kept until the call has finished.
        self._loans: list[CudaArray] = []
        is_tensor = _inputs.is_tensor(self._like)
        scratch = functools.partial(_scratch, self._like) if is_tensor else None
        self.queue = CudaQueue(self._number, self._stream, scratch, None)
        if options and options.is_stochastic and (seed := self._device_seed(options)) is not None:
            self._loans.append(_read_tensor(seed))
            self.queue = CudaQueue(self._number, self._stream, scratch, self._loans[-1])

    def _device_seed(self, options: Options) -> Array:
        """The seed on the GPU, if the call needs one. Each replay of a graph draws it afresh."""
        if options.has_given_seed or not self.queue.is_capturing():
            return graph_seed.get()
        if not _inputs.is_tensor(self._like):
            raise ValueError(
                "each replay of this CUDA graph would round with the same random bits; pass "
                "PyTorch's tensors, round outside the graph, or pass seed= to repeat the bits"
            )
        return self._like.new_empty([], dtype=_torch.torch_dtype(np.dtype(np.int64))[0]).random_()

    def read(self, x: Array) -> CudaArray:
        if _inputs.is_tensor(x):
            return _read_tensor(x)
        self._loans.append(CudaArray.from_dlpack(x, self._stream))
        return self._loans[-1]

    def write(self, out: Array) -> CudaArray | None:
        if out is None:
            return None
        array = self.read(out)
        if _inputs.is_tensor(out) and not out.is_inference():
            import torch

            torch.autograd.graph.increment_version(out)
        return array

    def empty(self, dtype: np.dtype[Any], shape: list[int]) -> CudaArray:
        like = self._like
        if _inputs.is_tensor(like):
            return _read_tensor(like.new_empty(shape, dtype=_torch.torch_dtype(dtype)[0]))
        array = _native.exchange_empty(like, self._number, dtype, shape)
        if array is not None:
            return self.read(array)
        if hasattr(like, "__array_function__"):
            return self.read(np.empty_like(like, dtype, order="C", shape=tuple(shape)))
        if hasattr(like, "__array_namespace__"):
            namespace = like.__array_namespace__()
            own = getattr(namespace, dtype.name, dtype)
            return self.read(namespace.empty(tuple(shape), dtype=own, device=like.device))
        raise TypeError(f"{type(like).__name__} offers no way to make a new array; pass out=")

    def finish(self, *results: CudaArray) -> list[Array]:
        """The user's objects for these results."""
        if self._waits:
            self.queue.wait()
        return [result.owner for result in results]


def _scratch(like: Array, length: int) -> CudaArray:
    """Bytes from PyTorch's allocator, which may hold all the free memory that the GPU has."""
    import torch

    return _read_tensor(like.new_empty([length], dtype=torch.uint8))


def _place(x: Array, number: int | None) -> str:
    if number is not None:
        return f"cuda:{number}"
    return str(x.device) if _inputs.is_tensor(x) else "cpu"


def _read_tensor(x: Array) -> CudaArray:
    _torch.refuse_recorded(x)
    if (refusal := _torch.refusal_of_kind(x)) is not None:
        raise refusal
    if _inputs.is_tracked(x):
        raise ValueError(_native.UNTRACKED)
    if x.is_neg():
        raise ValueError("this tensor's memory holds its negation; pass tensor.resolve_neg()")
    try:
        storage = x.untyped_storage()
        first, memory = x.data_ptr(), (storage.data_ptr(), storage.nbytes())
    except RuntimeError:  # A wrapper has no memory of its own.
        first, memory = 0, (0, 0)
    return CudaArray(x, _numpy_dtype(x.dtype), first, x.shape, x.stride(), memory)


@functools.cache
def _numpy_dtype(dtype: Format) -> np.dtype[Any]:
    return np.dtype(bool) if str(dtype) == "torch.bool" else _native.numpy_dtype(dtype)


def _as_number(x: Array) -> float | None:
    """A Python number as a plain `int` or `float`."""
    if isinstance(x, int):
        return int(x)
    return float(x) if isinstance(x, float) else None


def _given(*arrays: Array) -> list[Array]:
    return [x for x in arrays if x is not None]


def elementwise(
    name: str, operands: Sequence[Array], scale: float, dtype: Format, out: Array, options: Options
) -> Array:
    numbers = [_as_number(x) if len(operands) > 1 else None for x in operands]
    if any(
        isinstance(x, np.float64) and _numbers.narrowed(np.asarray(x)).itemsize > 4
        for x in operands
    ):
        raise TypeError("a GPU has no f64 arithmetic; pass float(x), which is read as f32")
    pairs = list(zip(operands, numbers, strict=True))
    call = _Call([*(x for x, number in pairs if number is None), *_given(out)], options)
    inputs = [call.read(x) if number is None else number for x, number in pairs]
    result = call.queue.apply(call.empty, name, inputs, scale, dtype, call.write(out), options)
    return call.finish(result)[0]


def quantize(x: Array, method: Method, amax: float | None, options: Options) -> list[Array]:
    """The codes, the scales, and the global scale if there is one."""
    call = _Call([x], options)
    return call.finish(*call.queue.quantize(call.empty, call.read(x), method, amax, options))


def fake_quantize(
    x: Array, method: Method, amax: float | None, dtype: Format, out: Array, options: Options
) -> Array:
    call = _Call(_given(x, out), options)
    source, target = call.read(x), call.write(out)
    result = call.queue.fake_quantize(call.empty, source, method, amax, dtype, target, options)
    return call.finish(result)[0]


def dequantize(
    parts: tuple[Array, Array, Array], scheme: str, shape: Shape, dtype: Format, out: Array
) -> Array:
    codes, scales, global_scale = parts
    number = _as_number(global_scale)
    call = _Call([codes, scales, *_given(global_scale if number is None else None, out)])
    is_array = global_scale is not None and number is None
    stored = (call.read(codes), call.read(scales), call.read(global_scale) if is_array else number)
    result = call.queue.dequantize(call.empty, stored, scheme, shape, dtype, call.write(out))
    return call.finish(result)[0]
