"""Names for the annotations. PyTorch and Dask are optional, so their types cannot appear."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

#: A NumPy array, a CPU tensor, a Dask array, a number or a list.
Array: TypeAlias = Any
#: A name such as "bf16", or a NumPy or PyTorch dtype.
Format: TypeAlias = Any
#: The origin of a piece, and the shape of the array that it is a piece of.
Tile: TypeAlias = tuple[Sequence[int], Sequence[int]]
Shape: TypeAlias = tuple[int, ...]
NumpyArray: TypeAlias = NDArray[Any]
