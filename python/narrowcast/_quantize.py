"""Scaled quantization."""

from . import _dispatch
from ._quantized import Quantized
from ._types import Array, Format, Tile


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
    return _dispatch.quantize(
        x, scheme, scale_rule, amax, scale_dtype, importance, threads, rounding, seed, offset, tile
    )


def fake_quantize(
    x: Array,
    scheme: Format,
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

    `scheme` may also be a float format such as "e4m3". Then nothing is scaled, and values beyond
    the format's range saturate, as those of a scheme do.

    `out` may be `x`. A tensor's gradient passes straight through, in the result's type. `quantize`
    describes the other arguments.

    Raises:
        TypeError: As in `quantize`, or the result is not f64, f32, bf16 or f16.
        ValueError: As in `quantize`, or `out` has another shape or is read-only. A format
            refuses `scale_rule`, `amax`, `scale_dtype` and `importance`.

    Example:
        >>> nc.fake_quantize([0.1, 1000.0], "e4m3").tolist()
        [0.1015625, 448.0]
        >>> nc.fake_quantize([-2.375, -0.625], "mxfp4").tolist()
        [-2.0, -0.5]
    """
    scale_options = (scale_rule, amax, scale_dtype, importance)
    return _dispatch.fake_quantize(
        x, scheme, *scale_options, dtype, out, threads, rounding, seed, offset, tile
    )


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
    return _dispatch.dequantize(q, dtype, out, threads)
