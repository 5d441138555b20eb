"""Scaled quantization."""

import sys
from dataclasses import dataclass

import numpy as np

from . import _inputs, _native
from ._native import make_options
from ._types import Array, Format, Shape, Tile

# FP6 codes travel as bytes in PyTorch, which has no type for them.
_FP6_CODES = {"mxfp6-e2m3": "e2m3", "mxfp6-e3m2": "e3m2"}


@dataclass(frozen=True, eq=False)
class Quantized:
    """An array as narrow codes and their scales, laid out as in a compressed-tensors checkpoint.

    Attributes:
        scheme: The scheme's name.
        shape: The shape of the array that this stands for.
        codes: FP8 or FP6 elements, or bytes with two FP4 elements, the even one in the low nibble.
        scales: f32 for the FP8 schemes, exponent bytes for MX, and e4m3 for NVFP4.
        global_scale: The float that NVFP4 divides by. None for the other schemes.
    """

    scheme: str
    shape: Shape
    codes: Array
    scales: Array
    global_scale: Array = None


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
) -> Quantized:
    """Quantize f32, bf16 or f16 values in groups that run along the last axis.

    Args:
        x: The values. Python numbers are read as f32.
        scheme: "fp8-tensor", "fp8-channel", "fp8-block", "mxfp8", "mxfp6-e2m3", "mxfp6-e3m2",
            "mxfp4" or "nvfp4".
        scale_rule: For MX, "even" (the default), "floor", "rceil", "ceil" or "best". For NVFP4,
            "amax" (the default) or "best". The FP8 schemes have only "amax".
        amax: For "fp8-tensor" and "nvfp4", the largest magnitude of the whole that `x` is a piece
            of, or of all the arrays that are to share a scale.

    The codes and scales are of the same kind as `x`. `cast` describes the other arguments.
    """
    options = make_options(threads, rounding, "standard", seed, offset, tile)
    scheme = _native.Scheme(scheme).name
    if _inputs.is_dask(x):
        from . import _dask_quantize

        lazy = _dask_quantize.quantize(x, scheme, scale_rule, amax, options)
        return Quantized(scheme, x.shape, *lazy)

    array = _inputs.untyped_as_f32(x)
    if array is None:
        array = _inputs.as_numpy(x)
    codes, scales, global_scale = _native.quantize(array, scheme, scale_rule, amax, options)
    if _inputs.is_tensor(x):
        codes = _inputs.like(codes.view(np.uint8) if scheme in _FP6_CODES else codes, [x])
        scales = _inputs.like(scales, [x])
    return Quantized(scheme, array.shape, codes, scales, global_scale)


def dequantize(
    q: Quantized, dtype: Format = None, out: Array = None, threads: int | None = None
) -> Array:
    """The values that `q` stands for, rounded once to f64, f32 (the default), bf16 or f16.

    To decode tensors from elsewhere, build a `Quantized` from them.
    """
    if not isinstance(q, Quantized):
        raise TypeError(f"dequantize takes an nc.Quantized, not {type(q).__name__}")
    options = make_options(threads)
    scheme = _native.Scheme(q.scheme).name
    codes, scales, global_scale = (
        x if x is None or _inputs.is_dask(x) else _inputs.as_numpy(x)
        for x in (q.codes, q.scales, q.global_scale)
    )
    if codes is None or scales is None:
        raise TypeError("codes and scales must be arrays, not None")
    shape = tuple(q.shape)
    _check_shapes(scheme, shape, codes.shape, scales.shape)
    if scheme in _FP6_CODES and codes.dtype == np.uint8:
        codes = codes.view(_native.numpy_dtype(_FP6_CODES[scheme]))
    parts = (codes, scales, global_scale)
    if any(map(_inputs.is_dask, parts)):
        from . import _dask_quantize

        return _dask_quantize.dequantize(parts, scheme, shape, dtype, out, options)

    target = None if out is None else _inputs.as_output(out)
    number = None if global_scale is None else global_scale.item()
    result = _native.dequantize((codes, scales), number, scheme, shape, dtype, target, options)
    return _inputs.like(result, [q.codes]) if out is None else out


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
