"""The jobs of the peers benchmark, and each library's fastest ways to do them.

A library may enter a job in several forms; its fastest one counts. Everything that a form can
prepare, such as outputs, temporaries and wrappers, is made before the timing starts.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import cv2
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
PEERS = (NUMPY, TORCH, NUMKONG, OPENCV)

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
}


@dataclass(frozen=True)
class Job:
    name: str
    source: str
    result: str
    #: Takes the operands, the output and the thread count.
    forms: Callable[..., Iterator[Form]]
    #: The goal on one thread out of cache, as a multiple of the fastest peer and of a copy.
    goal: float = 1.0
    copy_goal: float | None = None
    operands: int = 1
    #: How many steps of the result's format a peer may be off, and in what share of the elements.
    #: For a cast that allows for ties alone, which some peers break away from zero or round twice.
    tolerance: tuple[int, float] = (1, 1e-3)
    positive: bool = False
    allocates: bool = False


@cache
def _normal(size: int, seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal(size, np.float32)


def operand(job: Job, size: int, seed: int) -> Array:
    """A matrix of `size` elements, a power of two: normal floats, or uniform integers."""
    dtype = FORMATS[job.source][0]
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        values = np.random.default_rng(seed).integers(
            limits.min, limits.max, size, dtype, endpoint=True
        )
    else:
        values = _normal(size, seed)
        if job.positive:
            values = np.abs(values) + np.float32(0.01)
        values = nc.cast(values, dtype)
        if job.source == "f64":
            values *= np.pi / 3
    return values.reshape(1 << (size.bit_length() - 1) // 2, -1)


def _numkong(array: Array, name: str) -> Any:
    address = array.ctypes.data
    return numkong.from_pointer(address, array.shape, name, strides=array.strides, owner=array)


def _cast(source: str, to: str, x: Array, out: Array, threads: int) -> Iterator[Form]:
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


def _allocating_cast(source: str, to: str, x: Array, out: Array, threads: int) -> Iterator[Form]:
    yield OURS, lambda: nc.cast(x, to, threads=threads)
    yield NUMPY, partial(x.astype, out.dtype)
    _, numkong_type, opencv_type = FORMATS[to]
    if numkong_type is None:
        return
    yield TORCH, partial(nc.to_torch(x).to, nc.to_torch(out).dtype)
    yield NUMKONG, partial(numkong.astype, _numkong(x, FORMATS[source][1]), numkong_type)
    # OpenCV can write bf16 and FP8, but cannot allocate them.
    yield OPENCV, lambda: cv2.multiply(x, 1.0, np.empty_like(out), dtype=opencv_type)


def _transposed(x: Array, out: Array, threads: int) -> Iterator[Form]:
    x = x.reshape(x.shape[::-1])
    yield from _cast("f32", "bf16", x.T, out, threads)
    # Casting first leaves half as many bytes to transpose.
    narrow = np.empty(x.shape, out.dtype)
    t_x, t_narrow, t_out = map(nc.to_torch, (x, narrow, out))
    yield TORCH, lambda: t_out.copy_(t_narrow.copy_(t_x).T)
    yield OPENCV, lambda: cv2.transpose(cv2.multiply(x, 1.0, narrow, dtype=cv2.CV_16BF), out)


def _stochastic(x: Array, out: Array, threads: int) -> Iterator[Form]:
    yield OURS, lambda: nc.cast(x, "bf16", "stochastic", seed=1, out=out, threads=threads)
    bits, t_out = nc.to_torch(x).view(torch.int32), nc.to_torch(out)
    noise = torch.empty_like(bits)

    def by_hand() -> None:
        torch.randint(1 << 16, noise.shape, out=noise)
        t_out.copy_(noise.add_(bits).bitwise_and_(-1 << 16).view(torch.float32))

    yield TORCH, by_hand


def _multiply(
    name: str, scale: float, a: Array, b: Array, out: Array, threads: int
) -> Iterator[Form]:
    yield OURS, lambda: nc.multiply(a, b, scale, out=out, threads=threads)
    yield OPENCV, partial(cv2.multiply, a, b, dst=out, scale=scale)
    k_a, k_b, k_out = (_numkong(x.ravel(), FORMATS[name][1]) for x in (a, b, out))
    yield NUMKONG, partial(numkong.fma, k_a, k_b, k_a, alpha=scale, beta=0.0, out=k_out)
    t_a, t_b, t_out = map(nc.to_torch, (a, b, out))
    if not np.issubdtype(out.dtype, np.integer):
        factor, zero = out.dtype.type(scale), torch.tensor(-0.0, dtype=t_out.dtype)
        yield NUMPY, lambda: np.multiply(np.multiply(a, b, out=out), factor, out=out)
        yield TORCH, lambda: torch.mul(t_a, t_b, out=t_out).mul_(scale)
        yield TORCH, partial(torch.addcmul, zero, t_a, t_b, value=scale, out=t_out)
        return

    wide, other = np.empty(out.shape, np.float32), torch.empty(out.shape)
    t_wide, largest = nc.to_torch(wide), np.iinfo(out.dtype).max

    def with_numpy() -> None:
        np.multiply(a, b, out=wide, dtype=np.float32)
        np.rint(np.multiply(wide, np.float32(scale), out=wide), out=wide)
        np.minimum(wide, largest, out=out, casting="unsafe")

    def with_torch() -> None:
        product = t_wide.copy_(t_a).mul_(other.copy_(t_b))
        t_out.copy_(product.mul_(scale).round_().clamp_(max=largest))

    yield NUMPY, with_numpy
    yield TORCH, with_torch


def _math(name: str, x: Array, out: Array, threads: int) -> Iterator[Form]:
    function = getattr(nc, name)
    yield OURS, lambda: function(x, out=out, threads=threads)
    yield NUMPY, partial(getattr(np, name), x, out=out)
    yield TORCH, partial(getattr(torch, name), nc.to_torch(x), out=nc.to_torch(out))
    yield OPENCV, partial(getattr(cv2, name), x, dst=out)


def _cast_job(source: str, to: str, goal: float, copy_goal: float | None = None) -> Job:
    forms = partial(_cast, source, to)
    return Job(f"{source} to {to}", source, to, forms, goal, copy_goal)


def _multiply_job(name: str, scale: float, shown: str, goal: float) -> Job:
    forms = partial(_multiply, name, scale)
    return Job(f"multiply {name} at {shown}", name, name, forms, goal, operands=2, tolerance=(2, 1))


CASTS = [
    _cast_job("f32", "bf16", 1.2, 0.8),
    _cast_job("bf16", "f32", 1.2, 0.8),
    _cast_job("f32", "f16", 1.2, 0.8),
    _cast_job("f16", "f32", 1.2, 0.8),
    _cast_job("bf16", "f16", 1.3),
    _cast_job("f64", "bf16", 2),
    _cast_job("f32", "e4m3", 2.5, 0.4),
    _cast_job("bf16", "e4m3", 3, 0.4),
    _cast_job("e4m3", "f32", 1.5, 0.7),
    _cast_job("f32", "e2m1", 10, 0.4),
]
JOBS = [
    *CASTS,
    Job("f32 to bf16, stochastic", "f32", "bf16", _stochastic, 15, tolerance=(1, 0.4)),
    Job("f32 to bf16, transposed", "f32", "bf16", _transposed, 8),
    _multiply_job("u8", 1 / 255, "1/255", 1.5),
    _multiply_job("i16", 2**-15, "2^-15", 1.3),
    _multiply_job("f16", 0.3, "0.3", 1.3),
    _multiply_job("bf16", 0.3, "0.3", 2.5),
    _multiply_job("f32", 0.3, "0.3", 1.1),
    Job("exp on bf16", "bf16", "bf16", partial(_math, "exp"), 3, tolerance=(1, 0.01)),
    Job("log on f16", "f16", "f16", partial(_math, "log"), 3, tolerance=(1, 0.01), positive=True),
]
ALLOCATING = [
    replace(job, forms=partial(_allocating_cast, job.source, job.result), allocates=True)
    for job in CASTS
]
