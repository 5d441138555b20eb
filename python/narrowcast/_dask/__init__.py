"""The functions on Dask arrays. Each chunk is a call on the host."""

from ._elementwise import cast_loss, elementwise, round_trip
from ._quantize import dequantize, fake_quantize, quantize, scheme_loss
from ._reduce import reduce, vecdot_quantized
from ._search import search

__all__ = [
    "cast_loss",
    "dequantize",
    "elementwise",
    "fake_quantize",
    "quantize",
    "reduce",
    "round_trip",
    "scheme_loss",
    "search",
    "vecdot_quantized",
]
