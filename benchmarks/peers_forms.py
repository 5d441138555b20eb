"""Each library's fastest ways to do the jobs of the peers benchmark.

A library may enter a job in several forms; its fastest one counts. Everything that a form can
prepare, such as outputs, temporaries and wrappers, is made before the timing starts.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cv2
import faiss
import ml_dtypes
import numkong
import numpy as np
import torch
from numpy.typing import NDArray

import narrowcast as nc

Array = NDArray[Any]
#: A library's name, and a call that does the job.
Form = tuple[str, Callable[[], Any]]

OURS, NUMPY, TORCH, NUMKONG, OPENCV = "narrowcast", "NumPy", "PyTorch", "NumKong", "OpenCV"
FAISS = "faiss"
PEERS = (NUMPY, TORCH, NUMKONG, OPENCV, FAISS)

# Each format in NumPy, NumKong and OpenCV.
FORMATS: dict[str, tuple[Any, str | None, int | None]] = {
    "f64": (np.float64, "float64", cv2.CV_64F),
    "f32": (np.float32, "float32", cv2.CV_32F),
    "f16": (np.float16, "float16", cv2.CV_16F),
    "bf16": (ml_dtypes.bfloat16, "bfloat16", cv2.CV_16BF),
    "e4m3": (ml_dtypes.float8_e4m3fn, "e4m3", cv2.CV_8F_E4M3FN),
    "e2m1": (ml_dtypes.float4_e2m1fn, None, None),
    "u8": (np.uint8, "uint8", cv2.CV_8U),
    "i16": (np.int16, "int16", cv2.CV_16S),
    "i64": (np.int64, "int64", cv2.CV_64S),
}


def _numkong(array: Array, name: str) -> Any:
    address = array.ctypes.data
    return numkong.from_pointer(address, array.shape, name, strides=array.strides, owner=array)


def cast(source: str, to: str, x: Array, out: Array, threads: int) -> Iterator[Form]:
    yield OURS, lambda: nc.cast(x, to, out=out, threads=threads)
    yield NUMPY, partial(np.copyto, out, x, casting="unsafe")
    _, numkong_type, opencv_type = FORMATS[to]
    if numkong_type is None:  # Only ml_dtypes converts to FP4.
        return
    yield TORCH, partial(nc.to_torch(out).copy_, nc.to_torch(x))
    wrapped = _numkong(x, FORMATS[source][1])
    yield NUMKONG, partial(numkong.astype, wrapped, numkong_type, out=_numkong(out, numkong_type))
    if x.flags.c_contiguous:
        # OpenCV's `convertTo` has no Python binding.
        yield OPENCV, partial(cv2.add, x, -0.0, dst=out, dtype=opencv_type)
        yield OPENCV, partial(cv2.multiply, x, 1.0, dst=out, dtype=opencv_type)


def allocating_cast(source: str, to: str, x: Array, out: Array, threads: int) -> Iterator[Form]:
    yield OURS, lambda: nc.cast(x, to, threads=threads)
    yield NUMPY, partial(x.astype, out.dtype)
    _, numkong_type, opencv_type = FORMATS[to]
    if numkong_type is None:
        return
    yield TORCH, partial(nc.to_torch(x).to, nc.to_torch(out).dtype)
    yield NUMKONG, partial(numkong.astype, _numkong(x, FORMATS[source][1]), numkong_type)
    # OpenCV can write bf16 and FP8, but cannot allocate them.
    yield OPENCV, lambda: cv2.multiply(x, 1.0, np.empty_like(out), dtype=opencv_type)


def transposed(x: Array, out: Array, threads: int) -> Iterator[Form]:
    x = x.reshape(x.shape[::-1])
    yield from cast("f32", "bf16", x.T, out, threads)
    # Casting first leaves half as many bytes to transpose.
    narrow = np.empty(x.shape, out.dtype)
    t_x, t_narrow, t_out = map(nc.to_torch, (x, narrow, out))
    yield TORCH, lambda: t_out.copy_(t_narrow.copy_(t_x).T)
    yield OPENCV, lambda: cv2.transpose(cv2.multiply(x, 1.0, narrow, dtype=cv2.CV_16BF), out)


def stochastic(x: Array, out: Array, threads: int) -> Iterator[Form]:
    yield OURS, lambda: nc.cast(x, "bf16", "stochastic", seed=1, out=out, threads=threads)
    yield TORCH, _stochastic_by_hand(nc.to_torch(x), nc.to_torch(out))


def _stochastic_by_hand(x: torch.Tensor, out: torch.Tensor) -> Callable[[], None]:
    bits = x.view(torch.int32)
    noise = torch.empty_like(bits)

    def call() -> None:
        torch.randint(1 << 16, noise.shape, out=noise)
        out.copy_(noise.add_(bits).bitwise_and_(-1 << 16).view(torch.float32))

    return call


def multiply(
    name: str, scale: float, a: Array, b: Array, out: Array, threads: int
) -> Iterator[Form]:
    yield OURS, lambda: nc.multiply(a, b, scale, out=out, threads=threads)
    yield OPENCV, partial(cv2.multiply, a, b, dst=out, scale=scale)
    k_a, k_b, k_out = (_numkong(x.ravel(), FORMATS[name][1]) for x in (a, b, out))
    yield NUMKONG, partial(numkong.fma, k_a, k_b, k_a, alpha=scale, beta=0.0, out=k_out)
    if np.issubdtype(out.dtype, np.integer):
        yield from _multiply_in_f32(scale, a, b, out)
        return
    t_a, t_b, t_out = map(nc.to_torch, (a, b, out))
    factor, zero = out.dtype.type(scale), torch.tensor(-0.0, dtype=t_out.dtype)
    yield NUMPY, lambda: np.multiply(np.multiply(a, b, out=out), factor, out=out)
    yield TORCH, lambda: torch.mul(t_a, t_b, out=t_out).mul_(scale)
    yield TORCH, partial(torch.addcmul, zero, t_a, t_b, value=scale, out=t_out)


def _multiply_in_f32(scale: float, a: Array, b: Array, out: Array) -> Iterator[Form]:
    """A rounded, saturated product of integers, which NumPy and PyTorch have no function for."""
    wide, other = np.empty(out.shape, np.float32), torch.empty(b.shape)
    t_a, t_b, t_out, t_wide = map(nc.to_torch, (a, b, out, wide))
    largest = np.iinfo(out.dtype).max

    def with_numpy() -> None:
        np.multiply(a, b, out=wide, dtype=np.float32)
        np.rint(np.multiply(wide, np.float32(scale), out=wide), out=wide)
        np.minimum(wide, largest, out=out, casting="unsafe")

    def with_torch() -> None:
        product = t_wide.copy_(t_a).mul_(other.copy_(t_b))
        t_out.copy_(product.mul_(scale).round_().clamp_(max=largest))

    yield NUMPY, with_numpy
    yield TORCH, with_torch


def multiply_by_number(
    source: str, factor: float, x: Array, out: Array, threads: int
) -> Iterator[Form]:
    yield OURS, lambda: nc.multiply(x, factor, out=out, threads=threads)
    yield NUMPY, partial(np.multiply, x, np.float32(factor), out=out, casting="unsafe")
    yield OPENCV, partial(cv2.multiply, x, factor, dst=out, dtype=cv2.CV_16BF)
    t_x, t_out = nc.to_torch(x), nc.to_torch(out)
    k_x, k_out = _numkong(x.ravel(), FORMATS[source][1]), _numkong(out.ravel(), "bfloat16")
    if x.dtype == out.dtype:
        yield TORCH, partial(torch.mul, t_x, factor, out=t_out)
        yield NUMKONG, partial(numkong.scale, k_x, alpha=factor, beta=0.0, out=k_out)
        return

    # These two have no arithmetic from one type to another, but the cast is exact.
    def with_numkong() -> None:
        numkong.astype(k_x, "bfloat16", out=k_out)
        numkong.scale(k_out, alpha=factor, beta=0.0, out=k_out)

    yield TORCH, lambda: t_out.copy_(t_x).mul_(factor)
    yield NUMKONG, with_numkong


def add_mixed(a: Array, b: Array, out: Array, threads: int) -> Iterator[Form]:
    yield OURS, lambda: nc.add(a, b, out=out, threads=threads)
    yield NUMPY, partial(np.add, a, b, out=out, casting="unsafe")
    yield OPENCV, partial(cv2.add, a, b, dst=out, dtype=cv2.CV_16BF)
    t_a, t_b, t_out, wide = *map(nc.to_torch, (a, b, out)), torch.empty(out.shape)
    yield TORCH, partial(torch.add, t_a, t_b, out=t_out)
    yield TORCH, lambda: t_out.copy_(wide.copy_(t_a).add_(t_b))


def add_stochastic(a: Array, b: Array, out: Array, threads: int) -> Iterator[Form]:
    yield OURS, lambda: nc.add(a, b, rounding="stochastic", seed=1, out=out, threads=threads)
    t_a, t_b, wide, other = *map(nc.to_torch, (a, b)), *torch.empty(2, *out.shape)
    rounded = _stochastic_by_hand(wide, nc.to_torch(out))
    yield TORCH, lambda: (wide.copy_(t_a).add_(other.copy_(t_b)), rounded())


def add_bytes(a: Array, b: Array, out: Array, threads: int) -> Iterator[Form]:
    """The sums saturate, which NumPy's and PyTorch's do not by themselves."""
    yield OURS, lambda: nc.add(a, b, out=out, threads=threads)
    yield OPENCV, partial(cv2.add, a, b, dst=out)
    k_a, k_b, k_out = (_numkong(x.ravel(), "uint8") for x in (a, b, out))
    yield NUMKONG, partial(numkong.add, k_a, k_b, out=k_out)
    yield NUMPY, lambda: np.add(a, np.minimum(np.invert(a, out=out), b, out=out), out=out)
    t_a, t_b, t_out = map(nc.to_torch, (a, b, out))
    yield TORCH, lambda: torch.bitwise_not(t_a, out=t_out).clamp_(max=t_b).add_(t_a)


def divide_bytes(a: Array, b: Array, out: Array, threads: int) -> Iterator[Form]:
    yield OURS, lambda: nc.divide(a, b, out=out, threads=threads)
    yield OPENCV, partial(cv2.divide, a, b, dst=out)
    wide, other = np.empty(out.shape, np.float32), torch.empty(out.shape)
    t_a, t_b, t_out, t_wide = map(nc.to_torch, (a, b, out, wide))
    yield NUMPY, lambda: np.rint(np.divide(a, b, out=wide, dtype="f4"), out=out, casting="unsafe")
    yield TORCH, lambda: t_out.copy_(t_wide.copy_(t_a).div_(other.copy_(t_b)).round_())


def apply_mask(image: Array, mask: Array, out: Array, threads: int) -> Iterator[Form]:
    scale, repeated = 1 / 255, np.empty_like(image)
    yield OURS, lambda: nc.multiply(image, mask, scale, out=out, threads=threads)

    def with_opencv() -> None:  # It does not broadcast over channels.
        cv2.multiply(image, cv2.cvtColor(mask, cv2.COLOR_GRAY2RGB, repeated), out, scale)

    yield OPENCV, with_opencv
    yield from _multiply_in_f32(scale, image, mask, out)


def to_planes(image: Array, out: Array, threads: int) -> Iterator[Form]:
    scale, planes = 1 / 255, image.transpose(2, 0, 1)
    yield OURS, lambda: nc.multiply(planes, scale, out=out, threads=threads)
    yield NUMPY, partial(np.multiply, planes, np.float32(scale), out=out, casting="unsafe")
    t_planes, t_out = nc.to_torch(planes), nc.to_torch(out)
    yield TORCH, lambda: t_out.copy_(t_planes).mul_(scale)
    split = np.empty(out.shape, np.uint8)

    def with_opencv() -> None:
        for channel, plane in zip(cv2.split(image, list(split)), out, strict=True):
            cv2.multiply(channel, scale, plane, dtype=cv2.CV_16F)

    yield OPENCV, with_opencv


def loss(x: Array, out: None, threads: int) -> Iterator[Form]:
    yield OURS, lambda: nc.loss(x, "bf16", threads=threads)


def quantize(scheme: str, rule: str | None, x: Array, out: None, threads: int) -> Iterator[Form]:
    yield OURS, lambda: nc.quantize(x, scheme, rule, threads=threads)


def dequantize(q: nc.Quantized, out: Array, threads: int) -> Iterator[Form]:
    yield OURS, lambda: nc.dequantize(q, out=out, threads=threads)


def _faiss_index(rows: nc.Quantized, values: Array) -> Any:
    """The same rows with as many bits for each element."""
    bits = 8 * rows.codes.nbytes // values.size
    kind = getattr(faiss.ScalarQuantizer, f"QT_{bits}bit")
    index = faiss.IndexScalarQuantizer(values.shape[1], kind, faiss.METRIC_INNER_PRODUCT)
    index.train(values)
    index.add(values)
    return index


def search(rows: nc.Quantized, queries: Array, out: None, threads: int) -> Iterator[Form]:
    """The best 10 rows. The peers' scores are not exact."""
    yield OURS, lambda: nc.search(rows, queries, 10, threads=threads)
    values = nc.dequantize(rows, "f32")
    yield FAISS, partial(_faiss_index(rows, values).search, queries, 10)
    t_rows, t_queries = (nc.to_torch(nc.cast(x, "bf16")) for x in (values, queries))
    yield TORCH, lambda: (t_queries @ t_rows.T).topk(10)
    if len(queries) == 1:
        yield TORCH, lambda: t_rows.mv(t_queries[0]).topk(10)


def vecdot(rows: nc.Quantized, query: Array, out: None, threads: int) -> Iterator[Form]:
    """faiss has no call for all scores, so it finds the best 10."""
    yield OURS, lambda: nc.vecdot(rows, query, threads=threads)
    yield FAISS, partial(_faiss_index(rows, nc.dequantize(rows, "f32")).search, query, 10)


def math(name: str, x: Array, out: Array, threads: int) -> Iterator[Form]:
    function = getattr(nc, name)
    yield OURS, lambda: function(x, out=out, threads=threads)
    yield NUMPY, partial(getattr(np, name), x, out=out)
    yield TORCH, partial(getattr(torch, name), nc.to_torch(x), out=nc.to_torch(out))
    yield OPENCV, partial(getattr(cv2, name), x, dst=out)
