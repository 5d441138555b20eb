"""The private, compiled part. Every public function and its documentation are in a .py file."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

import numpy as np

from ._types import Array, Format, Method, NumpyArray, Shape, Tile

__all__ = [
    "ELEMENTWISE",
    "UNTRACKED",
    "CudaArray",
    "CudaQueue",
    "GroupSettings",
    "Loss",
    "Options",
    "Scheme",
    "__version__",
    "apply",
    "as_f32",
    "compare",
    "convert",
    "dequantize",
    "exchange_empty",
    "exchange_stream",
    "fake_quantize",
    "format_of",
    "from_dlpack",
    "info",
    "load",
    "make_options",
    "may_be_recording",
    "measure",
    "measure_scheme",
    "merge_parts",
    "numpy_dtype",
    "optimizer_step",
    "probe",
    "quantize",
    "read_tensor",
    "reduce",
    "reduced_shape",
    "refuse_shrunk",
    "result_format",
    "round_parts",
    "round_trip",
    "run_command",
    "run_task",
    "save",
    "search",
    "share_tensor",
    "sum_parts",
    "try_apply",
    "try_dequantize",
    "try_quantize",
    "vecdot_codes",
    "wrap_as_tensor",
    "write_tensor",
]
__version__: str
ELEMENTWISE: list[str]
UNTRACKED: str

@final
class Options:
    @property
    def tile(self) -> Tile | None: ...
    @property
    def is_stochastic(self) -> bool: ...
    @property
    def has_given_seed(self) -> bool: ...
    def for_widening(self) -> Options: ...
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
    @staticmethod
    def names() -> list[str]: ...
    @property
    def name(self) -> str: ...
    @property
    def needs_amax(self) -> bool: ...
    @property
    def least_columns(self) -> int: ...
    @property
    def packing(self) -> tuple[int, int]: ...
    @property
    def record_len(self) -> int: ...
    def shapes(self, shape: Sequence[int]) -> list[list[int]]: ...
    def check_shapes(self, shape: Shape, codes: Shape, scales: Shape) -> None: ...
    def extent(self, shape: Sequence[int]) -> list[int] | None: ...

def make_options(
    threads: int | None,
    rounding: str = "nearest-even",
    overflow: str = "standard",
    seed: int | None = None,
    offset: int | None = None,
    tile: Tile | None = None,
    operands: Sequence[object] = ...,
) -> Options: ...
def numpy_dtype(format: Format) -> np.dtype[Any]: ...
def format_of(descr: np.dtype[Any]) -> str: ...
def from_dlpack(source: object) -> NumpyArray: ...
def result_format(name: str, kinds: Sequence[np.dtype[Any] | type]) -> str: ...
def as_f32(number: object, formats: Sequence[Format]) -> float | None: ...
def read_tensor(tensor: object) -> NumpyArray: ...
def refuse_shrunk(option: object) -> None: ...
def share_tensor(tensor: object) -> NumpyArray: ...
def write_tensor(tensor: object) -> NumpyArray: ...
def wrap_as_tensor(result: NumpyArray) -> Array: ...
def may_be_recording() -> bool: ...
def try_apply(
    name: str,
    operands: tuple[Array, ...],
    scale: float,
    dtype: Format,
    out: Array,
    threads: int | None,
    rounding: str,
    overflow: str,
    seed: int | None,
    offset: int,
    tile: Tile | None,
    /,
) -> Array: ...
def apply(
    name: str,
    operands: tuple[Array, ...],
    scale: float,
    dtype: Format,
    out: Array,
    options: Options,
) -> Array: ...
def compare(original: NumpyArray, converted: NumpyArray, options: Options) -> Loss: ...
def measure(x: NumpyArray, dtype: Format, options: Options) -> Loss: ...
def measure_scheme(x: NumpyArray, method: Method, amax: float | None, options: Options) -> Loss: ...
def reduced_shape(shapes: Sequence[Sequence[int]], axes: Sequence[int] | None) -> list[int]: ...
def reduce(
    name: str,
    operands: Sequence[NumpyArray],
    axes: Sequence[int] | None,
    keepdims: bool,
    dtype: Format,
    out: Array,
    options: Options,
) -> NumpyArray: ...
def vecdot_codes(
    operands: tuple[NumpyArray, NumpyArray, NumpyArray],
    facts: tuple[str, Sequence[int], float | None],
    axis: int,
    keepdims: bool,
    dtype: Format,
    out: Array,
    options: Options,
) -> NumpyArray: ...
def search(
    rows: NumpyArray,
    scaling: tuple[NumpyArray, str, float | None] | None,
    queries: NumpyArray,
    k: int,
    dtype: Format,
    options: Options,
) -> tuple[NumpyArray, NumpyArray]: ...
def sum_parts(
    a: NumpyArray, b: NumpyArray | None, axes: Sequence[int], options: Options
) -> NumpyArray: ...
def merge_parts(parts: NumpyArray, options: Options) -> NumpyArray: ...
def round_parts(
    parts: NumpyArray, terms: int, is_mean: bool, out: NumpyArray, options: Options
) -> None: ...
def fake_quantize(
    x: NumpyArray, method: Method, amax: float | None, dtype: Format, out: Array, options: Options
) -> NumpyArray: ...
def round_trip(
    x: NumpyArray, narrow: Format, dtype: Format, out: Array, options: Options
) -> NumpyArray: ...
def quantize(
    x: NumpyArray, method: Method, amax: float | None, options: Options
) -> tuple[NumpyArray, NumpyArray, float | None]: ...
def try_quantize(
    x: Array, method: Method, amax: float | None, options: Options
) -> tuple[Array, Array, float | None] | None: ...
def try_dequantize(
    scheme: str,
    shape: Shape,
    parts: tuple[Array, Array, Array],
    dtype: Format,
    out: Array,
    options: Options,
) -> Array: ...
def dequantize(
    stored: tuple[NumpyArray, NumpyArray],
    global_scale: float | None,
    scheme: str,
    shape: Sequence[int],
    dtype: Format,
    out: Array,
    options: Options,
) -> NumpyArray: ...
def convert(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    to: Format,
    size: str | None,
    imatrix: str | os.PathLike[str] | None,
    source_dtype: Format,
    shape: list[int] | None,
    options: Options,
    refuse: bool,
    keep: list[str],
    set: list[tuple[str, Format]],
    rest: Format,
    activations: str | None,
    loaders: list[str],
    expert_global_scale: bool,
    scale_rule: str | None,
    tensor: str | None,
    dry_run: bool,
    force: bool,
    device: str,
    spread: Callable[[list[str]], list[str]] | None,
) -> tuple[str, list[str]]: ...
def probe(
    path: str | os.PathLike[str], vocabulary: int
) -> tuple[list[int], dict[str, list[list[list[float]]]]]: ...
def run_task(task: str) -> str: ...
def save(
    path: str | os.PathLike[str],
    name: str,
    facts: tuple[str, Sequence[int]],
    parts: Sequence[tuple[NumpyArray, Format, Sequence[int]]],
    global_scale: float | None,
    force: bool,
) -> None: ...
def load(
    path: str | os.PathLike[str],
    name: str | None,
    map: Callable[[os.PathLike[str], int, int], NumpyArray] | None,
) -> tuple[str, list[int], list[tuple[NumpyArray, np.dtype[Any], list[int]]], float | None]: ...
def run_command(args: Sequence[str]) -> int: ...
def info() -> dict[str, Any]: ...

@final
class CudaArray:
    def __new__(
        cls,
        owner: Array,
        dtype: np.dtype[Any],
        first: int,
        shape: Sequence[int],
        strides: Sequence[int],
        storage: tuple[int, int],
    ) -> CudaArray: ...
    @staticmethod
    def from_dlpack(owner: Array, stream: int) -> CudaArray: ...
    @property
    def owner(self) -> Array: ...

_Empty: TypeAlias = Callable[[np.dtype[Any], list[int]], CudaArray]

@final
class CudaQueue:
    def __new__(
        cls,
        number: int,
        stream: int,
        scratch: Callable[[int], CudaArray] | None,
        seed: CudaArray | None,
    ) -> CudaQueue: ...
    def is_capturing(self) -> bool: ...
    def apply(
        self,
        empty: _Empty,
        name: str,
        operands: Sequence[CudaArray | float],
        scale: float,
        dtype: Format,
        out: CudaArray | None,
        options: Options,
    ) -> CudaArray: ...
    def quantize(
        self, empty: _Empty, x: CudaArray, method: Method, amax: float | None, options: Options
    ) -> list[CudaArray]: ...
    def fake_quantize(
        self,
        empty: _Empty,
        x: CudaArray,
        method: Method,
        amax: float | None,
        dtype: Format,
        out: CudaArray | None,
        options: Options,
    ) -> CudaArray: ...
    def round_trip(
        self,
        empty: _Empty,
        x: CudaArray,
        narrow: Format,
        dtype: Format,
        out: CudaArray | None,
        options: Options,
    ) -> CudaArray: ...
    def dequantize(
        self,
        empty: _Empty,
        stored: tuple[CudaArray, CudaArray, CudaArray | float | None],
        scheme: str,
        shape: Sequence[int],
        dtype: Format,
        out: CudaArray | None,
    ) -> CudaArray: ...
    def wait(self) -> None: ...

@final
class GroupSettings:
    """`common` is the seed, `lr`, `weight_decay` and `maximize`."""

    @staticmethod
    def adamw(
        common: tuple[int, float, float, bool], betas: Sequence[float], eps: float
    ) -> GroupSettings: ...
    @staticmethod
    def sgd(
        common: tuple[int, float, float, bool], momentum: float, dampening: float, nesterov: bool
    ) -> GroupSettings: ...
    @property
    def state_names(self) -> list[str]: ...

def optimizer_step(
    requests: list[tuple[Any, ...]], options: Options, stream_of: Callable[[int], int]
) -> None: ...
def exchange_stream(array: Array, number: int) -> int | None: ...
def exchange_empty(
    array: Array, number: int, dtype: np.dtype[Any], shape: Sequence[int]
) -> Array: ...
