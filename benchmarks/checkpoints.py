"""Times `narrowcast convert` beside a synced copy of its input, and measures its peak memory.

    cargo build --release && python benchmarks/checkpoints.py

It needs Linux, huggingface_hub for the two real models, and 20 GB of disk in the scratch folder.
"""

import argparse
import json
import math
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from array import array
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

SCHEMES = ["fp8-tensor", "fp8-channel", "fp8-block", "mxfp8", "mxfp4", "nvfp4"]
Result = TypeVar("Result")


def elsewhere(function: Callable[..., Result], *arguments: object) -> Result:
    """Calls a function in another process, since a child's peak memory counts its parent's."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def download(model: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, allow_patterns=["config.json", "model.safetensors"]))


def write_floats(path: Path, header: bytes, size: int) -> None:
    """Writes a header and `size` bytes of normally distributed f32."""
    generator = random.Random(0)
    block = array("f", (generator.gauss(0, 0.02) for _ in range(1_000_003))).tobytes()
    with path.open("wb") as file:
        file.write(header)
        for start in range(0, size, len(block)):
            file.write(block[: size - start])
        os.fsync(file.fileno())


def write_model(folder: Path, groups: list[tuple[int, tuple[int, int]]]) -> Path:
    """Writes a model with so many f32 linear layers of each shape."""
    header: dict[str, object] = {}
    end = 0
    for shape in (shape for count, shape in groups for _ in range(count)):
        start, end = end, end + 4 * math.prod(shape)
        entry = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
        header[f"model.layers.{len(header)}.mlp.down_proj.weight"] = entry
    text = json.dumps(header).encode()
    folder.mkdir()
    (folder / "config.json").write_text('{"dtype": "float32", "model_type": "llama"}')
    write_floats(folder / "model.safetensors", struct.pack("<Q", len(text)) + text, end)
    return folder


def write_fortran_array(path: Path, side: int) -> Path:
    text = f"{{'descr': '<f4', 'fortran_order': True, 'shape': ({side}, {side})}}\n".encode()
    write_floats(path, b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text, 4 * side**2)
    return path


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def measure(command: list[str], output: Path) -> tuple[float, float]:
    """The seconds and the peak MiB of a command, whose output is then removed."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status != 0 and process.stderr:
        sys.exit(process.stderr.read().decode())
    remove(output)
    return seconds, usage.ru_maxrss / 1024


class Bench:
    def __init__(self, binary: str, scratch: Path, repeats: int) -> None:
        self.binary, self.output, self.repeats = binary, scratch / "output", repeats

    def rows(self, label: str, source: Path, targets: Iterable[str], once: bool = False) -> None:
        """Prints the best time of each conversion, which takes turns with the copy."""
        file = source / "model.safetensors" if source.is_dir() else source
        copy = ["dd", f"if={file}", f"of={self.output}", "bs=4M", "conv=fsync"]
        for target in targets:
            convert = [self.binary, "convert", str(source), str(self.output), "--to", target]
            runs = [
                (measure(copy, self.output)[0], *measure(convert, self.output))
                for _ in range(1 if once else self.repeats)
            ]
            copies, times, peaks = zip(*runs, strict=True)
            print(
                f"| {label} | {file.stat().st_size / 1e6:,.0f} | {target} | {min(times):.2f} "
                f"| {min(copies):.2f} | {min(times) / min(copies):.2f} | {max(peaks):.0f} |",
                flush=True,
            )


def main() -> None:
    parts = ["models", "many", "large"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="run only this part")
    parser.add_argument("--binary", default="target/release/narrowcast")
    parser.add_argument("--scratch", default="target", help="a folder on the disk to measure")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    parts = arguments.only or parts

    print("| Input | MB | To | Seconds | `dd conv=fsync` | Ratio | Peak MiB |")
    print("|---|--:|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as name:
        scratch = Path(name)
        bench = Bench(arguments.binary, scratch, arguments.repeats)
        if "models" in parts:
            gpt = elsewhere(download, "distilbert/distilgpt2")
            bench.rows("distilgpt2", gpt / "model.safetensors", ["bf16", "f16"])
            smol = elsewhere(download, "HuggingFaceTB/SmolLM2-135M-Instruct")
            bench.rows("SmolLM2-135M", smol, SCHEMES)
        if "many" in parts:
            for count in (10_000, 100_000):
                model = elsewhere(write_model, scratch / "model", [(count, (32, 32))])
                bench.rows(f"{count:,} tensors", model, ["bf16", "nvfp4"])
                remove(model)
        if "large" in parts:
            fortran = elsewhere(write_fortran_array, scratch / "array.npy", 16_000)
            bench.rows("Fortran-order .npy", fortran, ["bf16"], once=True)
            remove(fortran)
            layer, huge = (4096, 4096), (32_768, 32_768)
            for label, groups in [
                ("15 tensors of 67 MB", [(15, layer)]),
                ("one tensor of 4.3 GB and 85 of 67 MB", [(1, huge), (85, layer)]),
            ]:
                model = elsewhere(write_model, scratch / "model", groups)
                bench.rows(label, model, ["bf16", "fp8-block", "nvfp4"], once=True)
                remove(model)


if __name__ == "__main__":
    main()
