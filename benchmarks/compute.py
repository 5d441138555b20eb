"""Time `fma`, sums and dot products beside PyTorch and NumKong, on one thread.

    .venv/bin/python benchmarks/compute.py            every job, as Markdown
    .venv/bin/python benchmarks/compute.py sum bf16   the jobs that have all of these words

It needs a release build, such as the one that scripts/benchmark installs. The forms of a job take
turns on the same data, and the least processor time of each counts.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numkong
import numpy as np
import torch

import narrowcast as nc

Call = Callable[[], Any]
#: A name, narrowcast's call, and the calls to compare it with.
Job = tuple[str, Call, dict[str, Call]]

LARGE, TURNS = 1 << 25, 9
SHAPES = {
    "a long vector": ((LARGE,), 0),
    "rows of a matrix": ((8192, 4096), 1),
    "columns of a matrix": ((8192, 4096), 0),
    "100,000 rows of 384": ((100_000, 384), 1),
}
NUMKONG_NAMES = {"bf16": "bfloat16", "f16": "float16", "e4m3": "e4m3"}


def data(name: str, shape: tuple[int, ...], seed: int, spread: int = 0) -> np.ndarray:
    """Normal values, times powers of two of up to `spread`. They repeat after 2^20 elements."""
    rng = np.random.default_rng(seed)
    values = np.ldexp(rng.standard_normal(1 << 20), rng.integers(-spread, spread + 1, 1 << 20))
    return np.resize(nc.cast(values, name, overflow="saturate"), shape)


def cancelling(x: np.ndarray, axis: int, sign: int) -> np.ndarray:
    """`x` with its second half along `axis` replaced by its first, times `sign`."""
    first, second = np.split(x, 2, axis)
    nc.multiply(first, sign, out=second)
    return x


def wrapped(x: np.ndarray, name: str) -> Any:
    return numkong.from_pointer(x.ctypes.data, x.shape, NUMKONG_NAMES[name], owner=x)


def fused_jobs() -> Iterator[Job]:
    for name in ("bf16", "f16", "f32"):
        a, b, c, out = (nc.to_torch(data(name, (LARGE,), seed)) for seed in range(4))
        ours = partial(nc.fma, out=out, threads=1)
        add = partial(torch.add, c, a, alpha=-0.003, out=out)
        yield f"fma {name}, with a number", partial(ours, a, -0.003, c), {"torch.add": add}
        addcmul = partial(torch.addcmul, c, a, b, out=out)
        yield f"fma {name}, three arrays", partial(ours, a, b, c), {"torch.addcmul": addcmul}


def sum_jobs(name: str, title: str) -> Iterator[Job]:
    shape, axis = SHAPES[title]
    a, b = data(name, shape, 0), data(name, shape, 1)
    k_a, k_b = wrapped(a, name), wrapped(b, name)
    sums, dots = partial(nc.sum, axis=axis, threads=1), partial(nc.vecdot, axis=axis, threads=1)
    # PyTorch does not add FP8, and NumKong's dot products run only along rows.
    peer = {"numkong.sum": partial(numkong.sum, k_a, axis if a.ndim > 1 else None)}
    if name != "e4m3":
        peer = {"torch.sum": partial(torch.sum, nc.to_torch(a), axis)}
    yield f"sum {name}, {title}", partial(sums, a), peer
    if axis == a.ndim - 1:
        peer = {"numkong.dot": partial(numkong.dot, k_a, k_b)}
        yield f"vecdot {name}, {title}", partial(dots, a, b), peer
    elif name != "e4m3":
        peer = {
            "torch.linalg.vecdot": partial(torch.linalg.vecdot, *map(nc.to_torch, (a, b)), dim=0)
        }
        yield f"vecdot {name}, {title}", partial(dots, a, b), peer
    if shape[-1] == 384:
        query = b[:1].copy()
        peer = {"numkong.cdist": partial(numkong.cdist, k_a, wrapped(query, name), "dot")}
        yield f"vecdot {name}, {title} with one vector", partial(dots, a, query), peer
    if name == "bf16":
        x = cancelling(data(name, shape, 2, spread=120), axis, -1)
        y = cancelling(data(name, shape, 3, spread=120), axis, 1)
        yield f"sum {name}, {title}, cancelling", partial(sums, x), {"ordinary": partial(sums, a)}
        peer = {"ordinary": partial(dots, a, b)}
        yield f"vecdot {name}, {title}, cancelling", partial(dots, x, y), peer


def quantized_jobs() -> Iterator[Job]:
    x = data("bf16", (100_000, 384), 0)
    out = np.empty_like(x)
    for scheme in ("fp8-channel", "nvfp4", "q8_0"):

        def two_passes(scheme: str = scheme) -> None:
            nc.dequantize(nc.quantize(x, scheme, threads=1), out=out, threads=1)

        fake = partial(nc.fake_quantize, x, scheme, out=out, threads=1)
        yield f"fake_quantize bf16 by {scheme}", fake, {"quantize and dequantize": two_passes}


def jobs() -> Iterator[Job]:
    yield from fused_jobs()
    for name in NUMKONG_NAMES:
        for title in SHAPES:
            yield from sum_jobs(name, title)
    yield from quantized_jobs()


def seconds(call: Call) -> float:
    start = time.thread_time()
    call()
    return time.thread_time() - start


def main() -> None:
    torch.set_num_threads(1)
    print("| Job | ms | Against | Speed ratio |\n|---|--:|---|--:|")
    for name, call, peers in jobs():
        if all(word in name for word in sys.argv[1:]):
            turns = [[seconds(one) for one in (call, *peers.values())] for _ in range(TURNS)]
            ours, *theirs = map(min, zip(*turns, strict=True))
            for peer, time_of_peer in zip(peers, theirs, strict=True):
                print(
                    f"| {name} | {1e3 * ours:.1f} | {peer} | {time_of_peer / ours:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
