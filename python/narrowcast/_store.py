"""A `Quantized` in a file."""

import os

import numpy as np

from . import _adapters, _native
from ._quantized import Quantized, read_parts
from ._types import NumpyArray


def save(
    path: str | os.PathLike[str], q: Quantized, name: str = "values.weight", *, force: bool = False
) -> None:
    """Write `q` to a safetensors file, as a checkpoint holds the quantized matrix `name`.

    An existing file is replaced only with `force`, and only once the new one is complete.

    Raises:
        FileExistsError: `path` exists, and `force` is not set.
        FileNotFoundError: The folder to write into does not exist.
        TypeError: `q` is no `Quantized`, holds Dask arrays, or has parts of the wrong types.
        ValueError: `name` is empty or reserved, or the parts of `q` do not fit each other.

    Example:
        >>> nc.save("rows.safetensors", nc.quantize([[1.0, 2.0]], "mxfp4"))
        >>> nc.load("rows.safetensors").scheme
        'mxfp4'
    """
    if not isinstance(q, Quantized):
        raise TypeError(f"save takes a path and an nc.Quantized, not {type(q).__name__}")
    if not isinstance(name, str) or name in ("", "__metadata__"):
        raise ValueError(f'{name!r} cannot name a tensor; use a name such as "values.weight"')
    if any(map(_adapters.is_dask, q._parts)):
        raise TypeError("this Quantized is lazy; pass dask.compute(q)[0]")
    q = read_parts(q)
    parts = [(_bytes_of(x), x.dtype.newbyteorder("="), x.shape) for x in (q.codes, q.scales)]
    _native.save(path, name, (q.scheme, q.shape), parts, q.global_scale, force)


def load(path: str | os.PathLike[str], name: str | None = None, *, mmap: bool = False) -> Quantized:
    """Read a quantized matrix from any file or model folder that `convert` reads.

    `name` is needed if there are several. With `mmap`, the codes and scales are read-only, and stay
    in the file unless their bytes must be rearranged, as those of GGUF's blocks must.

    Raises:
        OSError: The file cannot be read.
        ValueError: The file is damaged, has no quantized tensor called `name`, or has several and
            `name` is None.

    Example:
        >>> nc.save("rows.safetensors", nc.quantize([[1.0, 2.0]], "mxfp4"))
        >>> nc.dequantize(nc.load("rows.safetensors")).tolist()
        [[1.0, 2.0]]
    """
    scheme, shape, parts, global_scale = _native.load(path, name, _map if mmap else None)
    codes, scales = (data.view(dtype).reshape(own) for data, dtype, own in parts)
    if mmap:
        codes.flags.writeable = scales.flags.writeable = False
    return Quantized(scheme, tuple(shape), codes, scales, global_scale)


def _bytes_of(x: NumpyArray) -> NumpyArray:
    return np.ascontiguousarray(x, x.dtype.newbyteorder("=")).reshape(-1).view(np.uint8)


def _map(path: os.PathLike[str], offset: int, length: int) -> NumpyArray:
    return np.memmap(path, np.uint8, "r", offset, (length,))
