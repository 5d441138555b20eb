"""Time narrowcast beside NumPy with ml_dtypes, PyTorch, NumKong, OpenCV, faiss and a copy.

    scripts/benchmark                        everything, as Markdown; draws docs/benchmark.svg
    scripts/benchmark e4m3 --only large      the jobs that match, one table, no chart

Every form that fills an output is first checked to give narrowcast's result. Then all take turns on
the same data, and the best time of each counts.
"""

import argparse
import math
import re
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import cv2
import faiss
import ml_dtypes
import numkong
import numpy as np
import torch

import narrowcast as nc
from peers_calls import small_calls
from peers_forms import OURS, Array, Form
from peers_jobs import ALLOCATING, JOBS, WITHOUT_PEERS, Job
from peers_report import COPY, Row, describe_machine, draw, print_small_calls, print_table


@dataclass(frozen=True)
class Table:
    title: str
    jobs: list[Job]
    size: int
    threads: int
    #: About how long each job is timed.
    seconds: float


ALL = nc.info()["threads"]
LARGE, SMALL = 1 << 25, 1 << 16
EVERY_JOB = JOBS + WITHOUT_PEERS
TABLES = {
    "large": Table("2^25 elements, one thread", EVERY_JOB, LARGE, 1, 1.0),
    "large-all": Table(f"2^25 elements, {ALL} threads", EVERY_JOB, LARGE, ALL, 0.6),
    "cache": Table("2^16 elements, one thread", EVERY_JOB, SMALL, 1, 0.2),
    "cache-all": Table(f"2^16 elements, {ALL} threads", EVERY_JOB, SMALL, ALL, 0.4),
    "new": Table("2^25 elements, one thread, new result", ALLOCATING, LARGE, 1, 0.6),
    "new-all": Table(f"2^25 elements, {ALL} threads, new result", ALLOCATING, LARGE, ALL, 0.6),
}
# The C library writes a copy this large with streaming stores. A smaller one may be slower for each
# byte, and would flatter narrowcast.
LARGE_COPY_BYTES = 256 << 20
PAGE = 4096
SHORTEST_TURN = 1e-3
# Long enough for one library's idle threads to stop spinning before the next one's turn.
SETTLE = 5e-3


def ordinals(result: Any, like: Array) -> Array:
    """A sample of any library's result, as integers that are 1 apart for neighbouring values."""
    if isinstance(result, torch.Tensor):
        result = nc.from_torch(result)
    elif isinstance(result, numkong.Tensor):
        raw = numkong.from_pointer(result.data_ptr, result.nbytes, "uint8", owner=result)
        result = np.asarray(raw).view(like.dtype)
    if result.dtype != like.dtype:
        raise TypeError(f"it gives {result.dtype}")
    sample = result.ravel()[::61]
    if np.issubdtype(like.dtype, np.integer):
        return sample.astype(np.int64)
    bits = sample.view(f"u{like.itemsize}").astype(np.int64)
    sign = 1 << ml_dtypes.finfo(like.dtype).bits - 1
    return np.where(bits & sign, sign - bits, bits)


def checked(job: Job, forms: Iterator[Form], out: Array) -> Iterator[Form]:
    """The forms that do the job. narrowcast's comes first, and is the reference."""
    expected = None
    for library, call in forms:
        out.view(np.uint8).fill(0)
        try:
            returned = call()
            got = ordinals(returned if job.allocates else out, out)
            expected = got if library == OURS else expected
            steps, share = np.abs(got - expected).max(), np.mean(got != expected)
            if steps > job.tolerance[0] or share > job.tolerance[1]:
                raise ValueError(f"{share:.1%} of its results differ, by up to {steps} steps")
        except (cv2.error, TypeError, ValueError) as error:
            if library == OURS:
                raise
            reason = str(error).strip().splitlines()[0][:100]
            print(f"{job.name}: left out a form of {library}: {reason}", file=sys.stderr)
        else:
            yield library, call


def copies(byte_count: int, threads: int) -> Iterator[Form]:
    """Copies of `byte_count` bytes."""
    source, target = copy_buffers(byte_count)
    yield COPY, partial(np.copyto, target, source)
    if threads > 1:  # NumPy has only one.
        yield COPY, partial(torch.from_numpy(target).copy_, torch.from_numpy(source))


@lru_cache(maxsize=1)
def copy_buffers(byte_count: int) -> Array:
    # Aligned to a page: at some distances between its buffers, memcpy is many times slower.
    spacing = byte_count + -byte_count % PAGE
    padded = np.ones(2 * spacing + PAGE, np.uint8)
    return padded[-padded.ctypes.data % PAGE :][: 2 * spacing].reshape(2, -1)[:, :byte_count]


def size_in_bytes(value: Any) -> int:
    if isinstance(value, nc.Quantized):
        return size_in_bytes(value.codes) + size_in_bytes(value.scales)
    return value.nbytes if isinstance(value, np.ndarray) else 0


def best_times(forms: list[Form], seconds: float, pause: float = 0) -> dict[str, float]:
    """Each library's shortest time for one call, over rounds in which every form takes a turn."""

    def turn(call: Callable[[], Any], repeats: int) -> float:
        time.sleep(pause)
        if repeats > 1:
            call()  # Wakes the threads and fills the cache.
        return timeit.timeit(call, number=repeats) / repeats

    deadline = time.perf_counter() + seconds
    best = [turn(call, 1) for _, call in forms]
    rounds = 1
    while rounds < 3 or time.perf_counter() < deadline:
        peers = (t for (name, _), t in zip(forms, best, strict=True) if name not in (OURS, COPY))
        leader = min(peers, default=0)
        for i, (name, call) in enumerate(forms):
            # A slow form that is far behind another peer leaves its time to the close ones.
            behind = name not in (OURS, COPY) and best[i] > max(3 * leader, 0.05)
            if not (behind and rounds >= 2):
                best[i] = min(best[i], turn(call, 1 + int(SHORTEST_TURN / best[i])))
        rounds += 1
    times: dict[str, float] = {}
    for (name, _), seconds in zip(forms, best, strict=True):
        times[name] = min(seconds, times.get(name, seconds))
    return times


def measure(table: Table, job: Job) -> Row:
    torch.set_num_threads(table.threads)
    cv2.setNumThreads(table.threads)
    faiss.omp_set_num_threads(table.threads)
    operands = [make(table.size, seed) for seed, make in enumerate(job.operands)]
    out = None if job.output is None else job.output(table.size)
    entered = job.forms(*operands, out, table.threads)
    forms = list(entered if out is None else checked(job, entered, out))

    _, ours = forms[0]
    moved = sum(map(size_in_bytes, (*operands, ours())))
    copied = LARGE_COPY_BYTES if table.size == LARGE else moved // 2
    if not job.allocates:
        forms += copies(copied, table.threads)
    times = best_times(forms, table.seconds, SETTLE if table.threads > 1 else 0)
    if COPY in times:
        times[COPY] *= moved / (2 * copied)
    count = math.prod(operands[0].shape) if out is None else out.size
    return Row(job.name, {library: count / seconds / 1e9 for library, seconds in times.items()})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="?", default="", help="a regular expression for job names")
    parser.add_argument(
        "--only", action="append", choices=[*TABLES, "calls"], help="a table; may be repeated"
    )
    parser.add_argument("--chart", type=Path, help="where to draw the first table (.svg or .png)")
    args = parser.parse_args()
    if not any(re.search(args.jobs, job.name) for job in EVERY_JOB):
        parser.error(f"no job matches; they are: {'; '.join(job.name for job in EVERY_JOB)}")
    chart = args.chart
    if not (chart or args.jobs or args.only):
        chart = Path(__file__).resolve().parent.parent / "docs" / "benchmark.svg"

    print(describe_machine())
    for key in args.only or [*TABLES, "calls"]:
        if key == "calls":
            for kind, calls in small_calls().items():
                print_small_calls(kind, calls)
            continue
        table = TABLES[key]
        jobs = [job for job in table.jobs if re.search(args.jobs, job.name)]
        rows = print_table(table.title, (measure(table, job) for job in jobs))
        if chart and rows:
            draw(table.title, rows, chart)
            chart = None


if __name__ == "__main__":
    main()
