import os
from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np

from ._types import Array, Format, NumpyArray, Tile

__all__ = [
    "Loss",
    "Options",
    "Scheme",
    "__version__",
    "amax",
    "apply",
    "call",
    "convert",
    "dequantize",
    "format_of",
    "from_dlpack",
    "info",
    "make_options",
    "measure",
    "numpy_dtype",
    "quantize",
    "run_command",
    "run_task",
]
__version__: str

@final
class Options:
    @property
    def tile(self) -> Tile | None: ...
    @property
    def is_stochastic(self) -> bool: ...
    def for_chunk(self, tile: Tile | None) -> Options: ...

@final
class Loss:
    def __new__(cls, state: bytes | None = None, /) -> Loss: ...
    @property
    def count(self) -> int: ...
    @property
    def overflowed(self) -> int: ...
    @property
    def underflowed(self) -> int: ...
    @property
    def nan(self) -> int: ...
    @property
    def infinite(self) -> int: ...
    @property
    def max_abs_error(self) -> float: ...
    @property
    def sqnr_db(self) -> float: ...
    def merge(self, other: Loss) -> Loss: ...
    def __getnewargs__(self) -> tuple[bytes]: ...

@final
class Scheme:
    def __new__(cls, name: str) -> Scheme: ...
    @property
    def name(self) -> str: ...
    @property
    def needs_amax(self) -> bool: ...
    def shapes(self, shape: Sequence[int]) -> list[list[int]]: ...
    def extent(self, shape: Sequence[int]) -> list[int] | None: ...

def make_options(
    threads: int | None,
    rounding: str = "nearest-even",
    overflow: str = "standard",
    seed: int | None = None,
    offset: int | None = None,
    tile: Tile | None = None,
) -> Options: ...
def numpy_dtype(format: Format) -> np.dtype[Any]: ...
def format_of(descr: np.dtype[Any]) -> str: ...
def from_dlpack(source: object) -> NumpyArray: ...
def call(
    name: str,
    operands: tuple[Array, ...],
    scale: float,
    dtype: Format,
    out: Array,
    threads: int | None,
    rounding: str = "nearest-even",
    overflow: str = "standard",
    seed: int | None = None,
    offset: int | None = None,
    tile: Tile | None = None,
    /,
) -> Array: ...
def apply(
    name: str,
    operands: tuple[Array, ...],
    scale: float,
    dtype: Format,
    out: Array,
    options: Options,
) -> NumpyArray | None: ...
def measure(x: NumpyArray, dtype: Format, options: Options) -> Loss: ...
def amax(x: NumpyArray, options: Options) -> float: ...
def quantize(
    x: NumpyArray, scheme: str, scale_rule: str | None, amax: float | None, options: Options
) -> tuple[NumpyArray, NumpyArray, float | None]: ...
def dequantize(
    stored: tuple[NumpyArray, NumpyArray],
    global_scale: float | None,
    scheme: str,
    shape: Sequence[int],
    dtype: Format,
    out: NumpyArray | None,
    options: Options,
) -> NumpyArray: ...
def convert(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    to: Format,
    source_dtype: Format,
    options: Options,
    refuse: bool,
    keep: list[str],
    scale_rule: str | None,
    tensor: str | None,
    dry_run: bool,
    force: bool,
    spread: Callable[[list[str]], list[str]] | None,
) -> str: ...
def run_task(task: str) -> str: ...
def run_command(args: Sequence[str]) -> int: ...
def info() -> dict[str, Any]: ...
