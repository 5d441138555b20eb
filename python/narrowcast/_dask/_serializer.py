"""Lets e5m2 chunks travel between the processes of a Dask cluster.

`distributed` sends a float dtype as its type string. That of ml_dtypes' float8_e5m2 is "<f1",
which NumPy cannot read back, and the computation then hangs. Importing this module makes a
process send that dtype as a pickle instead, as `distributed` does for ml_dtypes' other types.
`distributed` picks a serializer by an object's class, so this one sees every array, and it is
imported only by a process that has made or received such a chunk.
"""

import pickle
from typing import Any

import ml_dtypes
import numpy as np
from distributed.protocol import dask_serialize
from distributed.protocol.numpy import serialize_numpy_ndarray

from .._types import NumpyArray


def _e5m2() -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.float8_e5m2)
    return dtype


class _E5M2:
    """Unpickles through this module, so that a worker that receives a chunk can also pass it on."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _e5m2, ()


def _serialize(x: NumpyArray, context: Any = None) -> tuple[dict[str, Any], list[Any]]:
    header, frames = serialize_numpy_ndarray(x, context)
    if x.dtype.type is ml_dtypes.float8_e5m2:
        header["dtype"] = (True, pickle.dumps(_E5M2()))
    return header, frames


dask_serialize.register(np.ndarray, _serialize)
