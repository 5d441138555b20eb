"""What a cast or a quantization loses."""

from . import _inputs, _native
from ._native import Loss, make_options
from ._quantize import read_method
from ._types import Array, Format, Tile


def _is_scheme(dtype: Format) -> bool:
    try:
        _native.Scheme(dtype)
    except (TypeError, ValueError):
        return False
    return True


def loss(
    x: Array,
    dtype: Format,
    rounding: str = "nearest-even",
    overflow: str = "standard",
    *,
    seed: int | None = None,
    offset: int = 0,
    threads: int | None = None,
    tile: Tile | None = None,
    scale_rule: str | None = None,
    amax: float | None = None,
    scale_dtype: Format = None,
    importance: Array = None,
) -> Loss:
    """Report what `cast` with these arguments would lose, without storing its result.

    If `dtype` names a scheme, the report compares `x` with what `quantize` would decode to in f32.
    `scale_rule`, `amax`, `scale_dtype` and `importance` are for that case.

    A Dask array is computed here, and the reports of its chunks are merged.

    Raises:
        TypeError: As in `cast`, or for a scheme as in `quantize`.
        ValueError: As in those functions. Also, a scheme refuses `overflow`, and a format refuses
            `scale_rule`, `amax`, `scale_dtype` and `importance`.

    Example:
        >>> nc.loss([2049.0, 1.0], "f16").max_abs_error
        1.0
        >>> report = nc.loss([2049.0, 1e6], "f16")
        >>> report.overflowed, report.sqnr_db
        (1, -inf)
        >>> nc.loss([-2.375, -0.625], "mxfp4").max_abs_error
        0.375
    """
    options = make_options(threads, rounding, overflow, seed, offset, tile, (x,))
    if _is_scheme(dtype):
        if overflow.lower() != "standard":
            raise ValueError(f"{dtype} always saturates its elements; omit overflow")
        method = read_method(dtype, scale_rule, scale_dtype, importance)
        _native.refuse_shrunk(amax)
        if _inputs.is_dask(x):
            from . import _dask_quantize

            return _dask_quantize.loss(x, method, amax, options)
        array, numbers = _inputs.as_numpy(_inputs.typed(x)), _inputs.untyped(x)
        if numbers is None:
            return _native.measure_scheme(array, method, amax, options)
        # Reading Python's numbers as f32 is a part of the loss.
        decoded = _native.fake_quantize(array, method, amax, None, None, options)
        return _native.compare(numbers, decoded, options)
    if any(option is not None for option in (scale_rule, amax, scale_dtype, importance)):
        raise ValueError(f"{dtype} is not a scheme, so it has no scales; omit their options")
    if _inputs.is_dask(x):
        from . import _dask

        return _dask.loss(x, dtype, options)
    return _native.measure(_inputs.as_numpy(x), dtype, options)
