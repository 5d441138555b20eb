"""What a cast or a quantization loses."""

from . import _dispatch, _native
from ._types import Array, Format, Tile


class Loss:
    """What a conversion loses. `Loss()` is the report of no elements.

    Example:
        >>> whole = nc.loss([1.0, 1e6], "f16").merge(nc.loss([1e-9], "f16"))
        >>> whole.count, whole.overflowed, whole.underflowed
        (3, 1, 1)
    """

    __slots__ = ("_figures",)

    def __init__(self, figures: _native.Loss | None = None, /) -> None:
        self._figures = _native.Loss() if figures is None else figures

    @property
    def count(self) -> int:
        """The number of elements."""
        return self._figures.count

    @property
    def overflowed(self) -> int:
        """Finite inputs beyond the target's range after rounding, saturated or not."""
        return self._figures.overflowed

    @property
    def underflowed(self) -> int:
        """Non-zero inputs that became zero."""
        return self._figures.underflowed

    @property
    def nan(self) -> int:
        """NaN inputs."""
        return self._figures.nan

    @property
    def infinite(self) -> int:
        """Infinite inputs."""
        return self._figures.infinite

    @property
    def max_abs_error(self) -> float:
        """The largest error. Infinite if a value became infinity or NaN, or ceased to be that."""
        return self._figures.max_abs_error

    @property
    def sqnr_db(self) -> float:
        """The ratio of signal to error, in decibels. It is infinity only if nothing was lost."""
        return self._figures.sqnr_db

    def merge(self, other: "Loss") -> "Loss":
        """The report of this piece and `other` together."""
        if not isinstance(other, Loss):
            raise TypeError(f"merge takes an nc.Loss, not {type(other).__name__}")
        return Loss(self._figures.merge(other._figures))

    def __eq__(self, other: object) -> bool:
        return self._figures == other._figures if isinstance(other, Loss) else NotImplemented

    def __repr__(self) -> str:
        names = (name for name, member in vars(Loss).items() if isinstance(member, property))
        return f"Loss({', '.join(f'{name}={getattr(self, name)}' for name in names)})"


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
    options = _native.make_options(threads, rounding, overflow, seed, offset, tile, (x,))
    scale_options = (scale_rule, amax, scale_dtype, importance)
    return Loss(_dispatch.loss(x, dtype, scale_options, overflow, options))
