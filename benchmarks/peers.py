"""Time narrowcast beside NumPy with ml_dtypes, PyTorch, NumKong, OpenCV and a copy.

    scripts/benchmark                        everything, as Markdown; draws docs/benchmark.svg
    scripts/benchmark e4m3 --only large      the jobs that match, one table, no chart

Every form is first checked to give narrowcast's result. Then all take turns on the same data,
and the best time of each counts.
"""

import argparse
import re
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import ml_dtypes
import numkong
import numpy as np
import torch
from peers_jobs import ALLOCATING, FORMATS, JOBS, OURS, Array, Form, Job, operand
from peers_report import COPY, Row, describe_machine, draw, print_small_calls, print_table

import narrowcast as nc


@dataclass(frozen=True)
class Table:
    title: str
    jobs: list[Job]
    size: int
    threads: int
    #: About how long each job is timed.
    seconds: float


ALL = nc.info()["threads"]
TABLES = {
    "large": Table("2^25 elements, one thread", JOBS, 1 << 25, 1, 2.0),
    "large-all": Table(f"2^25 elements, {ALL} threads", JOBS, 1 << 25, ALL, 1.5),
    "cache": Table("2^16 elements, one thread", JOBS, 1 << 16, 1, 0.25),
    "cache-all": Table(f"2^16 elements, {ALL} threads", JOBS, 1 << 16, ALL, 0.5),
    "new": Table("2^25 elements, one thread, new result", ALLOCATING, 1 << 25, 1, 1.0),
    "new-all": Table(f"2^25 elements, {ALL} threads, new result", ALLOCATING, 1 << 25, ALL, 1.0),
}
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


def copies(byte_count: int) -> Iterator[Form]:
    """Copies that read and write `byte_count` bytes in all."""
    # Aligned to a page: at some distances between its buffers, memcpy is many times slower.
    padded = np.ones(byte_count + PAGE, np.uint8)
    source, target = padded[-padded.ctypes.data % PAGE :][:byte_count].view(np.int64).reshape(2, -1)
    yield COPY, partial(np.copyto, target, source)
    yield COPY, partial(torch.from_numpy(target).copy_, torch.from_numpy(source))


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
        leader = min(
            t for (name, _), t in zip(forms, best, strict=True) if name not in (OURS, COPY)
        )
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
    operands = [operand(job, table.size, seed) for seed in range(job.operands)]
    out = np.empty(operands[0].shape, FORMATS[job.result][0])
    forms = list(checked(job, job.forms(*operands, out, table.threads), out))
    if not job.allocates:
        forms += copies(sum(x.nbytes for x in (*operands, out)))
    times = best_times(forms, table.seconds, SETTLE if table.threads > 1 else 0)
    rates = {library: table.size / seconds / 1e9 for library, seconds in times.items()}
    if table is TABLES["large"]:
        return Row(job.name, rates, job.goal, job.copy_goal)
    return Row(job.name, rates, 1.0, None)


def small_calls() -> dict[str, float]:
    x = np.linspace(1, 2, 16, dtype=np.float32)
    h = x.astype(ml_dtypes.bfloat16)
    forms: list[Form] = [
        ("x.astype(bfloat16)", lambda: x.astype(ml_dtypes.bfloat16)),
        ('nc.cast(x, "bf16")', lambda: nc.cast(x, "bf16")),
        ("nc.cast(x, bfloat16, out=h)", lambda: nc.cast(x, ml_dtypes.bfloat16, out=h)),
        ('nc.cast(x, "e4m3")', lambda: nc.cast(x, "e4m3")),
        ("nc.multiply(h, h)", lambda: nc.multiply(h, h)),
        ("nc.exp(h)", lambda: nc.exp(h)),
    ]
    return best_times(forms, 1.0)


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
    if not any(re.search(args.jobs, job.name) for job in JOBS):
        parser.error(f"no job matches; they are: {'; '.join(job.name for job in JOBS)}")
    chart = args.chart
    if not (chart or args.jobs or args.only):
        chart = Path(__file__).resolve().parent.parent / "docs" / "benchmark.svg"

    print(describe_machine())
    for key in args.only or [*TABLES, "calls"]:
        if key == "calls":
            print_small_calls(small_calls())
            continue
        table = TABLES[key]
        jobs = [job for job in table.jobs if re.search(args.jobs, job.name)]
        rows = print_table(table.title, (measure(table, job) for job in jobs))
        if chart and rows:
            draw(table.title, rows, chart)
            chart = None


if __name__ == "__main__":
    main()
