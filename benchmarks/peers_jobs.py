"""The jobs of the peers benchmark, and their data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

import narrowcast as nc
import peers_forms
from peers_forms import FORMATS, Array, Form

#: The elements of an embedding.
WIDTH = 384


@dataclass(frozen=True)
class Job:
    name: str
    #: Each makes one operand of so many elements, from a seed.
    operands: tuple[Callable[[int, int], Any], ...]
    #: Makes the output for so many elements, or is None if the call makes its own.
    output: Callable[[int], Array] | None
    #: Takes the operands, the output and the thread count.
    forms: Callable[..., Iterator[Form]]
    #: How many steps of the result's format a peer may be off, and in what share of the elements.
    #: For a cast that allows for ties alone, which some peers break away from zero or round twice.
    tolerance: tuple[int, float] = (1, 1e-3)
    allocates: bool = False


@cache
def _normal(size: int, seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal(size, np.float32)


def _matrix_shape(size: int) -> tuple[int, int]:
    rows = 1 << (size.bit_length() - 1) // 2
    return rows, size // rows


def _image_shape(size: int) -> tuple[int, int]:
    """The height and width of an RGB image of nearly `size` elements."""
    rows, columns = _matrix_shape(size)
    return rows, columns // 3


def _matrix(name: str, size: int, seed: int) -> Array:
    """A matrix of `size` elements, a power of two: normal floats, or uniform integers."""
    dtype = FORMATS[name][0]
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        values = np.random.default_rng(seed).integers(
            limits.min, limits.max, size, dtype, endpoint=True
        )
    else:
        values = nc.cast(_normal(size, seed), dtype)
        if name == "f64":
            values *= np.pi / 3
    return values.reshape(_matrix_shape(size))


def _positive(name: str, size: int, seed: int) -> Array:
    return nc.cast(np.abs(_matrix("f32", size, seed)) + np.float32(0.01), name)


def _divisors(size: int, seed: int) -> Array:
    """Bytes other than zero, by which each library divides in its own way."""
    return np.maximum(_matrix("u8", size, seed), 1)


def _image(channels: int, size: int, seed: int) -> Array:
    return np.random.default_rng(seed).integers(0, 256, (*_image_shape(size), channels), np.uint8)


def _quantized(scheme: str, size: int, seed: int) -> nc.Quantized:
    return nc.quantize(_matrix("bf16", size, seed), scheme)


def _embeddings(scheme: str, size: int, seed: int) -> nc.Quantized:
    """200,000 rows where `size` is too large for the cache."""
    rows = 200_000 if size > 1 << 20 else size // WIDTH
    return nc.quantize(_normal(rows * WIDTH, seed).reshape(rows, WIDTH), scheme)


def _queries(count: int, size: int, seed: int) -> Array:
    return _normal(count * WIDTH, seed).reshape(count, WIDTH)


def _empty(name: str, size: int) -> Array:
    return np.empty(_matrix_shape(size), FORMATS[name][0])


def _job(
    name: str, sources: str, to: str | None, forms: Callable[..., Iterator[Form]], **fields: Any
) -> Job:
    """A job on matrices of the formats that `sources` lists."""
    operands = tuple(partial(_matrix, source) for source in sources.split())
    job = Job(name, operands, None if to is None else partial(_empty, to), forms)
    return replace(job, **fields)


def _cast_job(source: str, to: str, allocates: bool = False) -> Job:
    forms = partial(peers_forms.allocating_cast if allocates else peers_forms.cast, source, to)
    return _job(f"{source} to {to}", source, to, forms, allocates=allocates)


def _multiply_job(name: str, scale: float, shown: str) -> Job:
    forms = partial(peers_forms.multiply, name, scale)
    return _job(f"multiply {name} at {shown}", f"{name} {name}", name, forms, tolerance=(2, 1))


def _quantize_job(scheme: str, rule: str | None = None) -> Job:
    name = f"quantize bf16 to {scheme}" + (f", {rule}" if rule else "")
    return _job(name, "bf16", None, partial(peers_forms.quantize, scheme, rule))


def _dequantize_job(scheme: str) -> Job:
    operands = (partial(_quantized, scheme),)
    return Job(
        f"dequantize {scheme} to bf16", operands, partial(_empty, "bf16"), peers_forms.dequantize
    )


def _search_jobs(scheme: str) -> Iterator[Job]:
    for name, count, forms in [
        (f"search {scheme}, 1 query", 1, peers_forms.search),
        (f"search {scheme}, 64 queries", 64, peers_forms.search),
        (f"vecdot {scheme} rows, 1 query", 1, peers_forms.vecdot),
    ]:
        yield Job(name, (partial(_embeddings, scheme), partial(_queries, count)), None, forms)


CASTS = [
    ("f32", "bf16"),
    ("bf16", "f32"),
    ("f32", "f16"),
    ("f16", "f32"),
    ("bf16", "f16"),
    ("f64", "bf16"),
    ("f32", "e4m3"),
    ("bf16", "e4m3"),
    ("e4m3", "f32"),
    ("f32", "e2m1"),
]
SCHEMES = ["fp8-channel", "mxfp4", "nvfp4"]
# A peer rounds twice, or rounds the number to the array's type, and so is often a step off.
LOOSE = (1, 1.0)
JOBS = [
    *(_cast_job(source, to) for source, to in CASTS),
    _cast_job("i64", "bf16"),
    _job("f32 to bf16, stochastic", "f32", "bf16", peers_forms.stochastic, tolerance=(1, 0.4)),
    _job("f32 to bf16, transposed", "f32", "bf16", peers_forms.transposed),
    _multiply_job("u8", 1 / 255, "1/255"),
    _multiply_job("i16", 2**-15, "2^-15"),
    _multiply_job("f16", 0.3, "0.3"),
    _multiply_job("bf16", 0.3, "0.3"),
    _multiply_job("f32", 0.3, "0.3"),
    _job(
        "bf16 * 0.3",
        "bf16",
        "bf16",
        partial(peers_forms.multiply_by_number, "bf16", 0.3),
        tolerance=LOOSE,
    ),
    _job(
        "e4m3 * 0.3 to bf16",
        "e4m3",
        "bf16",
        partial(peers_forms.multiply_by_number, "e4m3", 0.3),
        tolerance=LOOSE,
    ),
    _job("bf16 + f32 to bf16", "bf16 f32", "bf16", peers_forms.add_mixed),
    _job(
        "bf16 + bf16, stochastic",
        "bf16 bf16",
        "bf16",
        peers_forms.add_stochastic,
        tolerance=(1, 0.4),
    ),
    _job("u8 + u8", "u8 u8", "u8", peers_forms.add_bytes),
    Job(
        "u8 / u8",
        (partial(_matrix, "u8"), _divisors),
        partial(_empty, "u8"),
        peers_forms.divide_bytes,
        tolerance=(1, 0.02),
    ),
    Job(
        "RGB u8 * grey mask",
        (partial(_image, 3), partial(_image, 1)),
        lambda size: np.empty((*_image_shape(size), 3), np.uint8),
        peers_forms.apply_mask,
    ),
    Job(
        "HWC u8 * (1/255) to CHW f16",
        (partial(_image, 3),),
        lambda size: np.empty((3, *_image_shape(size)), np.float16),
        peers_forms.to_planes,
        tolerance=LOOSE,
    ),
    _job("exp on bf16", "bf16", "bf16", partial(peers_forms.math, "exp"), tolerance=(1, 0.01)),
    Job(
        "log on f16",
        (partial(_positive, "f16"),),
        partial(_empty, "f16"),
        partial(peers_forms.math, "log"),
        tolerance=(1, 0.01),
    ),
    *(job for scheme in ("q8_0", "fp8-channel", "nvfp4") for job in _search_jobs(scheme)),
]
WITHOUT_PEERS = [
    _job("loss, f32 to bf16", "f32", None, peers_forms.loss),
    *map(_quantize_job, SCHEMES),
    _quantize_job("nvfp4", "best"),
    *map(_dequantize_job, SCHEMES),
]
ALLOCATING = [_cast_job(source, to, allocates=True) for source, to in CASTS]
