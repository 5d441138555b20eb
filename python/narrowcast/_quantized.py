"""An array as codes and scales."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import _adapters, _native
from ._types import Array, Shape

scheme_called = functools.lru_cache(256)(_native.Scheme)
# FP6 codes travel as bytes in PyTorch, which has no type for them.
FP6_CODES = {"mxfp6-e2m3": "e2m3", "mxfp6-e3m2": "e3m2"}


@dataclass(frozen=True, eq=False, init=False)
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

    def __init__(
        self, scheme: str, shape: Shape, codes: Array, scales: Array, global_scale: Array = None
    ) -> None:
        # A frozen dataclass would take twice as long to set them.
        own = self.__dict__
        own["scheme"], own["shape"], own["global_scale"] = scheme, shape, global_scale
        own["codes"], own["scales"] = codes, scales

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

    @property
    def _parts(self) -> tuple[Array, Array, Array]:
        return self.codes, self.scales, self.global_scale

    def _one_group(self) -> "Quantized":
        """One group of zeros, on which a call raises the same errors as on the whole."""
        scheme = _native.Scheme(self.scheme)
        shape = (1, scheme.least_columns)
        shapes = scheme.shapes(shape)
        codes, scales = (
            np.zeros(shapes[0], self.codes.dtype),
            np.zeros(shapes[1], self.scales.dtype),
        )
        number = self.global_scale if isinstance(self.global_scale, float | None) else 1.0
        return Quantized(self.scheme, shape, codes, scales, number)


def read_parts(q: Quantized, is_lazy: bool = False) -> Quantized:
    """`q` with checked shapes, and with plain arrays and a float or with what a graph can keep."""
    if q.codes is None or q.scales is None:
        raise TypeError("codes and scales must be arrays, not None")
    scheme, shape, global_scale = scheme_called(q.scheme), tuple(q.shape), q.global_scale
    read: Callable[[Array], Array] = _adapters.for_graph if is_lazy else _adapters.unwrap
    name, codes, scales = scheme.name, read(q.codes), read(q.scales)
    scheme.check_shapes(shape, codes.shape, scales.shape)
    if name in FP6_CODES and codes.dtype == np.uint8:
        codes = codes.view(_native.numpy_dtype(FP6_CODES[name]))
    if global_scale is not None and (is_lazy or type(global_scale) is not float):
        global_scale = read(global_scale) if is_lazy else read(global_scale).item()
    return Quantized(name, shape, codes, scales, global_scale)


def values_shape(scheme: str, codes: Sequence[int]) -> Shape:
    """The shape of the array whose codes have this shape."""
    count, items = _native.Scheme(scheme).packing
    return (*codes[:-1], *(length // items * count for length in codes[-1:]))
