"""Scaled quantization."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import _cuda, _inputs, _native
from ._native import make_options
from ._types import Array, Format, Method, Shape, Tile

# FP6 codes travel as bytes in PyTorch, which has no type for them.
FP6_CODES = {"mxfp6-e2m3": "e2m3", "mxfp6-e3m2": "e3m2"}


@dataclass(frozen=True, eq=False)
class Quantized:
    """An array as narrow codes and their scales.

    Attributes:
        scheme: The scheme's name.
        shape: The shape of the array that this stands for.
        codes: FP8, FP6 or i8 elements, or else bytes into which the codes are packed from the
            lowest bit on.
        scales: The scales and any offsets, of a type that depends on the scheme.
        global_scale: The float that NVFP4 divides by, or beside CUDA codes an array with one f32.
            None for the other schemes.

    Example:
        >>> q = nc.Quantized("mxfp4", (2,), np.array([0xAE], np.uint8), np.array([126], np.uint8))
        >>> nc.dequantize(q).tolist()
        [-2.0, -0.5]
    """

    scheme: str
    shape: Shape
    codes: Array
    scales: Array
    global_scale: Array = None

    def __getitem__(self, rows: Any) -> "Quantized":
        """Select rows by an index, a slice, or an array of indices or booleans.

        A slice shares the memory. "fp8-block" takes only a slice that has no step and starts at
        the first row of a tile.

        Raises:
            IndexError: There is only one axis, or `rows` is not one index for the first axis.
            ValueError: `rows` would cut a tile of "fp8-block".

        Example:
            >>> q = nc.quantize([[1.0, 2.0], [3.0, 4.0]], "mxfp4")
            >>> nc.dequantize(q[1:]).tolist()
            [[3.0, 4.0]]
        """
        if len(self.shape) < 2 or isinstance(rows, tuple | bool) or rows is None or rows is ...:
            raise IndexError("a Quantized takes one index, for the first of several axes")
        extent, scales = _native.Scheme(self.scheme).extent(self.shape), self.scales
        if extent and extent[0] > 1:
            height = extent[0]
            start, stop, step = (
                rows.indices(self.shape[0]) if isinstance(rows, slice) else (0, 0, 0)
            )
            if step != 1 or start % height:
                raise ValueError(
                    f"{height} rows share each scale of {self.scheme}, so it takes only a slice "
                    f"without a step that starts at a multiple of {height}"
                )
            scales = scales[start // height : -(-stop // height)]
        elif extent:
            scales = scales[rows]
        codes = self.codes[rows]
        return replace(self, shape=(*codes.shape[:-1], self.shape[-1]), codes=codes, scales=scales)

    def _one_group(self) -> "Quantized":
        """Zeros of the same types, on which a call raises what it would on the whole."""
        scheme = _native.Scheme(self.scheme)
        shape = (1, scheme.least_columns)
        shapes = scheme.shapes(shape)
        codes, scales = (
            np.zeros(shapes[0], self.codes.dtype),
            np.zeros(shapes[1], self.scales.dtype),
        )
        number = self.global_scale if isinstance(self.global_scale, float | None) else 1.0
        return Quantized(self.scheme, shape, codes, scales, number)


def quantize(
    x: Array,
    scheme: str,
    scale_rule: str | None = None,
    rounding: str = "nearest-even",
    seed: int | None = None,
    *,
    offset: int = 0,
    threads: int | None = None,
    tile: Tile | None = None,
    amax: float | None = None,
    scale_dtype: Format = None,
    importance: Array = None,
) -> Quantized:
    """Quantize f32, bf16 or f16 values in groups that run along the last axis.

    Args:
        x: The values. Python numbers are read as f32.
        scheme: "fp8-tensor", "fp8-channel", "fp8-block", "mxfp8", "mxfp6-e2m3", "mxfp6-e3m2",
            "mxfp4", "nvfp4", "int8-channel", "int4", "int4-g64", "int4-g32", or one of llama.cpp's
            "q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q2_k" to "q6_k", "iq4_nl" and "iq4_xs".
        scale_rule: For MX, "even" (the default), "floor", "rceil", "ceil" or "best". For NVFP4
            and q8_0, "amax" (the default) or "best". The FP8 schemes and "int8-channel" have only
            "amax". The others have "best" (the default) and "amax".
        amax: For "fp8-tensor" and "nvfp4", the largest magnitude of the whole that `x` is a piece
            of, or of all the arrays that are to share a scale.
        scale_dtype: Where the scales are f32, "bf16" or "f16" rounds them to that type, as
            `convert` does for a model of that type. They are still returned as f32.
        importance: A weight for each column, finite and not negative. The rule "best" then
            minimises the weighted squared error.

    The codes and scales are of the same kind as `x`. `cast` describes the other arguments.

    Raises:
        TypeError: `x` or `scale_dtype` is not f32, bf16 or f16.
        ValueError: The scheme is unknown, or an option or the shape does not suit it. "fp8-block"
            needs a matrix, and "mxfp4" and "nvfp4" need a last axis of even length. Integers of
            fewer than 8 bits need whole groups, or whole blocks of 256.

    Example:
        >>> q = nc.quantize(np.ones((4, 64), np.float32), "nvfp4")
        >>> q.codes.shape, q.scales.shape
        ((4, 32), (4, 4))
    """
    options = make_options(threads, rounding, "standard", seed, offset, tile, (x,))
    method = read_method(scheme, scale_rule, scale_dtype, importance)
    scheme = method[0]
    _native.refuse_shrunk(amax)
    if _inputs.is_dask(x):
        from . import _dask_quantize

        lazy = _dask_quantize.quantize(x, method, amax, options)
        return Quantized(scheme, x.shape, *lazy)
    if _cuda.has_any(x):
        return Quantized(scheme, tuple(x.shape), *_cuda.quantize(x, method, amax, options))

    array = _inputs.as_numpy(_inputs.typed(x))
    codes, scales, global_scale = _native.quantize(array, method, amax, options)
    if _inputs.is_tensor(x):
        codes = _inputs.like(codes.view(np.uint8) if scheme in FP6_CODES else codes, [x])
        scales = _inputs.like(scales, [x])
    return Quantized(scheme, array.shape, codes, scales, global_scale)


def fake_quantize(
    x: Array,
    scheme: str,
    scale_rule: str | None = None,
    rounding: str = "nearest-even",
    seed: int | None = None,
    *,
    dtype: Format = None,
    out: Array = None,
    offset: int = 0,
    threads: int | None = None,
    tile: Tile | None = None,
    amax: float | None = None,
    scale_dtype: Format = None,
    importance: Array = None,
) -> Array:
    """`dequantize(quantize(x, ...))` in one pass, to the type of `x` or else to `dtype`.

    `out` may be `x`. A tensor's gradient passes straight through. `quantize` describes the other
    arguments.

    Raises:
        TypeError: As in `quantize`, or the result is not f64, f32, bf16 or f16.
        ValueError: As in `quantize`, or `out` has another shape or is read-only.

    Example:
        >>> nc.fake_quantize([-2.375, -0.625], "mxfp4").tolist()
        [-2.0, -0.5]
    """
    options = make_options(threads, rounding, "standard", seed, offset, tile, (x,))
    method = read_method(scheme, scale_rule, scale_dtype, importance)
    _native.refuse_shrunk(amax)
    if _inputs.is_dask(x):
        from . import _dask_quantize

        return _dask_quantize.fake_quantize(x, method, amax, dtype, out, options)

    def compute(x: Array) -> Array:
        if _cuda.has_any(x, out):
            return _cuda.fake_quantize(x, method, amax, dtype, out, options)
        array, target = (
            _inputs.as_numpy(_inputs.typed(x)),
            None if out is None else _inputs.as_output(out),
        )
        result = _native.fake_quantize(array, method, amax, dtype, target, options)
        return _inputs.like(result, [x]) if out is None else out

    if _inputs.is_tracked(x):
        from ._autograd import straight_through

        return straight_through(x, out, compute)
    return compute(x)


def dequantize(
    q: Quantized, dtype: Format = None, out: Array = None, threads: int | None = None
) -> Array:
    """The values that `q` stands for, rounded once to f64, f32 (the default), bf16 or f16.

    To decode tensors from elsewhere, build a `Quantized` from them.

    Raises:
        TypeError: `q` is no `Quantized`, its codes or scales have the wrong type, or the result is
            not f64, f32, bf16 or f16.
        ValueError: The shapes of the codes, the scales or `out` do not fit `q.shape`, or the global
            scale is missing, superfluous, or not positive and finite.

    Example:
        >>> q = nc.quantize([-2.375, -0.625], "mxfp4")
        >>> nc.dequantize(q, "bf16").tolist()
        [-2.0, -0.5]
    """
    if not isinstance(q, Quantized):
        raise TypeError(f"dequantize takes an nc.Quantized, not {type(q).__name__}")
    options = make_options(threads)
    parts = (q.codes, q.scales, q.global_scale)
    if _cuda.has_any(*parts, out):
        shape, shapes = tuple(q.shape), (tuple(getattr(x, "shape", ())) for x in parts[:2])
        _check_shapes(q.scheme, shape, *shapes)
        return _cuda.dequantize(parts, q.scheme, shape, dtype, out)
    is_lazy = any(map(_inputs.is_dask, parts))
    read = read_parts(q, is_lazy)
    if is_lazy:
        from . import _dask_quantize

        return _dask_quantize.dequantize(read, dtype, out, options)

    target = None if out is None else _inputs.as_output(out)
    stored = (read.codes, read.scales)
    result = _native.dequantize(
        stored, read.global_scale, read.scheme, read.shape, dtype, target, options
    )
    return _inputs.like(result, [q.codes]) if out is None else out


def read_parts(q: Quantized, is_lazy: bool) -> Quantized:
    """`q` with checked shapes, and with plain arrays and a float or with what a graph can keep."""
    scheme, shape = _native.Scheme(q.scheme).name, tuple(q.shape)
    read = _inputs.for_graph if is_lazy else _inputs.as_numpy
    given = (q.codes, q.scales, q.global_scale)
    codes, scales, global_scale = (None if x is None else read(x) for x in given)
    if codes is None or scales is None:
        raise TypeError("codes and scales must be arrays, not None")
    _check_shapes(scheme, shape, codes.shape, scales.shape)
    if scheme in FP6_CODES and codes.dtype == np.uint8:
        codes = codes.view(_native.numpy_dtype(FP6_CODES[scheme]))
    if global_scale is not None and not is_lazy:
        global_scale = global_scale.item()
    return Quantized(scheme, shape, codes, scales, global_scale)


def read_method(scheme: str, rule: str | None, scale_dtype: Format, importance: Array) -> Method:
    if scale_dtype is not None:
        scale_dtype = _native.format_of(_native.numpy_dtype(scale_dtype))
    if importance is not None:
        weights = np.asarray(_native.cast(importance, "f64"))
        if weights.ndim != 1:
            raise ValueError(f"importance has one weight for each column, not {weights.shape}")
        importance = weights.tolist()
    return _native.Scheme(scheme).name, rule, scale_dtype, importance


def values_shape(scheme: str, codes: Sequence[int]) -> Shape:
    """The shape of the array whose codes have this shape."""
    count, items = _native.Scheme(scheme).packing
    return (*codes[:-1], *(length // items * count for length in codes[-1:]))


def _check_shapes(scheme: str, shape: Shape, codes: Shape, scales: Shape) -> None:
    """The library checks this too, but only once the result is allocated or the graph runs."""
    if not all(0 <= length <= sys.maxsize for length in shape):
        raise ValueError(f"{shape} is not the shape of an array")
    expected_codes, expected_scales = map(tuple, _native.Scheme(scheme).shapes(shape))
    if (codes, scales) != (expected_codes, expected_scales):
        raise ValueError(
            f"{scheme} of shape {shape} has codes of shape {expected_codes} and scales of shape "
            f"{expected_scales}, not {codes} and {scales}"
        )
