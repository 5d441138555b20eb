"""The functions on CUDA arrays, which run on their library's device and current stream."""

import functools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from . import _adapters, _numbers
from ._adapters import torch
from ._native import CudaArray, CudaQueue, Options
from ._quantized import Quantized, scheme_called
from ._types import Array, Format, Method

#: The null handle. DLPack and `__cuda_array_interface__` call that stream 1.
_DEFAULT_STREAM = 0
#: The seed that a compiled graph has drawn on the GPU for the running call. It stays there.
graph_seed: ContextVar[Array] = ContextVar("graph_seed", default=None)


class _Call:
    """Where one call runs. Its results are tensors if any of its arrays is one."""

    def __init__(self, arrays: Sequence[Array], options: Options | None = None) -> None:
        numbers = [_adapters.cuda_number(x) for x in arrays]
        if numbers[0] is None or len(set(numbers)) > 1:
            pairs = zip(arrays, numbers, strict=True)
            places = " and ".join(f"{type(x).__name__} on {_place(x, n)}" for x, n in pairs)
            raise ValueError(
                f"the operands are on different devices ({places}); move them to one, or pass a "
                "single number as a Python float"
            )
        self._number = numbers[0]
        self._like = next(filter(torch.owns, arrays), arrays[0])
        stream = self._stream_of(self._like)
        others = (x for x in arrays if type(x) is not type(self._like))
        # A library that works on another stream would use or free its memory too early.
        self._waits = stream is None or any(self._stream_of(x) != stream for x in others)
        self._stream = stream or _DEFAULT_STREAM
        # Kept until the call has finished.
        self._loans: list[CudaArray] = []
        lends = torch.owns(self._like)
        scratch = functools.partial(_scratch, self._like, self._number) if lends else None
        self.queue = CudaQueue(self._number, self._stream, scratch, None)
        if options and options.is_stochastic and (seed := self._device_seed(options)) is not None:
            self.queue = CudaQueue(self._number, self._stream, scratch, self.read(seed))

    def _stream_of(self, x: Array) -> int | None:
        stream: int | None = _adapters.of(x).stream(x, self._number)
        return _DEFAULT_STREAM if stream == 1 else stream

    def _device_seed(self, options: Options) -> Array:
        """The seed on the GPU, if the call needs one. Each replay of a graph draws it afresh."""
        if options.has_given_seed or not self.queue.is_capturing():
            return graph_seed.get()
        if not torch.owns(self._like):
            raise ValueError(
                "each replay of this CUDA graph would round with the same random bits; pass "
                "PyTorch's tensors, round outside the graph, or pass seed= to repeat the bits"
            )
        return torch.allocate(self._like, self._number, np.dtype(np.int64), []).random_()

    def read(self, x: Array, is_written: bool = False) -> CudaArray:
        self._loans.append(_adapters.of(x).borrow(x, self._stream, is_written))
        return self._loans[-1]

    def write(self, out: Array) -> CudaArray | None:
        return None if out is None else self.read(out, is_written=True)

    def empty(self, dtype: np.dtype[Any], shape: list[int]) -> CudaArray:
        return self.read(_adapters.of(self._like).allocate(self._like, self._number, dtype, shape))

    def finish(self, *results: CudaArray) -> list[Array]:
        """The user's objects for these results."""
        if self._waits:
            self.queue.wait()
        return [result.owner for result in results]


def _scratch(like: Array, number: int, length: int) -> CudaArray:
    """Bytes from PyTorch's allocator, which may hold all the free memory that the GPU has."""
    return torch.borrow(torch.allocate(like, number, np.dtype(np.uint8), [length]), _DEFAULT_STREAM)


def _place(x: Array, number: int | None) -> str:
    if number is not None:
        return f"cuda:{number}"
    return str(x.device) if torch.owns(x) else "cpu"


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


def quantize(x: Array, method: Method, amax: float | None, options: Options) -> Quantized:
    call = _Call([x], options)
    parts = call.queue.quantize(call.empty, call.read(x), method, amax, options)
    return Quantized(method[0], tuple(x.shape), *call.finish(*parts))


def fake_quantize(
    x: Array, method: Method, amax: float | None, dtype: Format, out: Array, options: Options
) -> Array:
    call = _Call(_given(x, out), options)
    source, target = call.read(x), call.write(out)
    result = call.queue.fake_quantize(call.empty, source, method, amax, dtype, target, options)
    return call.finish(result)[0]


def round_trip(x: Array, narrow: str, dtype: Format, out: Array, options: Options) -> Array:
    call = _Call(_given(x, out), options)
    source, target = call.read(x), call.write(out)
    return call.finish(call.queue.round_trip(call.empty, source, narrow, dtype, target, options))[0]


def dequantize(q: Quantized, dtype: Format, out: Array, options: Options) -> Array:
    scheme, shape, (codes, scales, global_scale) = q.scheme, tuple(q.shape), q._parts
    shapes = (tuple(getattr(x, "shape", ())) for x in (codes, scales))
    scheme_called(scheme).check_shapes(shape, *shapes)
    number = _as_number(global_scale)
    call = _Call([codes, scales, *_given(global_scale if number is None else None, out)])
    is_array = global_scale is not None and number is None
    stored = (call.read(codes), call.read(scales), call.read(global_scale) if is_array else number)
    result = call.queue.dequantize(call.empty, stored, scheme, shape, dtype, call.write(out))
    return call.finish(result)[0]
