"""Names for the annotations. PyTorch and Dask are optional, so their types cannot appear."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

#: A NumPy array, a tensor, a Dask or CUDA array, a number or a list.
Array: TypeAlias = Any
#: A name such as "bf16", or a NumPy or PyTorch dtype.
Format: TypeAlias = Any
#: The origin of a piece, and the shape of the array that it is a piece of.
Tile: TypeAlias = tuple[Sequence[int], Sequence[int]]
#: A scheme's name, a scale rule, the type that scales are rounded to, and each column's importance.
Method: TypeAlias = tuple[str, str | None, str | None, list[float] | None]
Shape: TypeAlias = tuple[int, ...]
NumpyArray: TypeAlias = NDArray[Any]
