"""Times `narrowcast convert` beside a synced copy of its input, and measures its peak memory.

    cargo build --release && python benchmarks/checkpoints.py

It needs Linux, the packages of the test group, and 20 GB of disk in the scratch folder.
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
PROJECTIONS = ["gate_proj", "up_proj", "down_proj"]
KINDS = [
    *["safetensors", "PyTorch", "PyTorch, legacy", "PyTorch, transposed", ".npz", ".npz, deflated"],
    *["fp8-tensor", "DeepSeek E8M0", "ModelOpt NVFP4", "ComfyUI NVFP4", "ComfyUI rotated INT8"],
    *["packed INT4", "gpt-oss", "GGUF Q8_0", "GGUF Q4_K", "GGUF Q6_K"],
]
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


def write_shard(path: Path, shapes: dict[str, tuple[int, int]]) -> None:
    header: dict[str, object] = {}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    write_floats(path, struct.pack("<Q", len(text)) + text, end)


def write_model(folder: Path, groups: list[tuple[int, tuple[int, int]]], shards: int = 1) -> Path:
    """Writes a mixture of experts with so many f32 linear layers of each shape."""
    shapes = [shape for count, shape in groups for _ in range(count)]
    names = [
        f"model.layers.{n // 1152}.mlp.experts.{n // 3 % 384}.{PROJECTIONS[n % 3]}.weight"
        for n in range(len(shapes))
    ]
    folder.mkdir()
    (folder / "config.json").write_text('{"dtype": "float32", "model_type": "qwen3_moe"}')
    files = [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
    files = files if shards > 1 else ["model.safetensors"]
    weight_map = {name: files[n * shards // len(names)] for n, name in enumerate(names)}
    for file in files:
        own = zip(names, shapes, strict=True)
        write_shard(folder / file, {name: shape for name, shape in own if weight_map[name] == file})
    if shards > 1:
        index = json.dumps({"metadata": {}, "weight_map": weight_map}, indent=2)
        (folder / "model.safetensors.index.json").write_text(index)
    return folder


def write_fortran_array(path: Path, side: int) -> Path:
    text = f"{{'descr': '<f4', 'fortran_order': True, 'shape': ({side}, {side})}}\n".encode()
    write_floats(path, b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text, 4 * side**2)
    return path


def write_kind(folder: Path, kind: str) -> Path:
    """Writes eight matrices of 4096 x 4096 in a container or a scaled layout."""
    import gguf
    import numpy as np
    import torch
    from safetensors.torch import save_file

    from llama_cpp_tools import finish

    side, names = 4096, [f"blocks.{number}.mlp.up_proj" for number in range(8)]
    weight = torch.randn(side, side, generator=torch.Generator().manual_seed(0)) * 0.02
    plain = {f"{name}.weight": weight.clone() for name in names}
    codes, path = weight.view(torch.uint8)[:, 1::4].contiguous(), folder / "input.safetensors"
    pairs, words = codes[:, ::2], codes[:, ::2].contiguous().view(torch.int32)

    def full(value: float, dtype: torch.dtype, *shape: int) -> torch.Tensor:
        return torch.full(shape, value).to(dtype)

    def marker(**fields: object) -> torch.Tensor:
        return torch.tensor(list(json.dumps(fields).encode()), dtype=torch.uint8)

    fp8, scale = (weight * 50).to(torch.float8_e4m3fn), full(0.01, torch.float32)
    nvfp4 = {".weight": pairs, ".weight_scale_2": scale}
    nvfp4[".weight_scale"] = full(1.5, fp8.dtype, side, side // 16)
    layouts = {
        "fp8-tensor": {".weight": fp8, ".weight_scale": scale},
        "DeepSeek E8M0": {".weight": fp8, ".scale": full(120, torch.uint8, 32, 32)},
        "ModelOpt NVFP4": nvfp4,
        "ComfyUI NVFP4": nvfp4 | {".comfy_quant": marker(format="nvfp4")},
        "ComfyUI rotated INT8": {
            ".weight": codes.view(torch.int8),
            ".weight_scale": full(0.01, torch.float32, side, 1),
            ".comfy_quant": marker(format="int8_tensorwise", convrot=True),
        },
        "packed INT4": {
            ".weight_packed": words,
            ".weight_scale": full(0.01, torch.bfloat16, side, side // 128),
            ".weight_shape": torch.tensor([side, side]),
        },
        "gpt-oss": {
            "_blocks": pairs.reshape(1, side, -1, 16),
            "_scales": full(120, torch.uint8, 1, side, side // 32),
        },
    }
    if kind in layouts:
        parts = layouts[kind].items()
        tensors = {
            name + ending: part.contiguous().clone() for name in names for ending, part in parts
        }
        save_file(tensors, path)
    elif kind == "safetensors":
        save_file(plain, path)
    elif kind.startswith("PyTorch"):
        tensors = {name: each.T for name, each in plain.items()} if "transposed" in kind else plain
        path = folder / "input.pt"
        torch.save(tensors, path, _use_new_zipfile_serialization="legacy" not in kind)
    elif kind.startswith(".npz"):
        path = folder / "input.npz"
        (np.savez_compressed if "deflated" in kind else np.savez)(path, **plain)
    else:
        path, block_type = folder / "input.gguf", gguf.GGMLQuantizationType[kind.split()[1]]
        values, size = gguf.GGML_QUANT_SIZES[block_type]
        writer = gguf.GGUFWriter(path, "llama")
        for name in plain:
            # Without a byte's top bits, every scale is small and finite.
            blocks = np.resize(codes.numpy() & 0x1F, (side, side // values * size))
            writer.add_tensor(name, blocks, raw_dtype=block_type)
        finish(writer, path)
    return path


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def measure(command: list[str], output: Path, keep: bool = False) -> tuple[float, float]:
    """The seconds and the peak MiB of a command, whose output is then removed unless kept."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status != 0:
            errors.seek(0)
            sys.exit(errors.read())
    if not keep:
        remove(output)
    return seconds, usage.ru_maxrss / 1024


class Bench:
    def __init__(self, binary: str, scratch: Path, repeats: int) -> None:
        self.binary, self.output, self.repeats = binary, scratch / "output", repeats

    def rows(self, label: str, source: Path, targets: Iterable[str], once: bool = False) -> None:
        """Prints the best time of each conversion, which takes turns with the copy."""
        files = sorted(source.glob("*.safetensors")) if source.is_dir() else [source]
        size = sum(file.stat().st_size for file in files)
        script = 'for file; do dd if="$file" of="$0" bs=4M conv=fsync,notrunc oflag=append; done'
        copy = ["sh", "-c", script, str(self.output), *map(str, files)]
        for target in targets:
            convert = [self.binary, "convert", str(source), str(self.output), "--to"]
            convert += target.split()
            runs = [
                (measure(copy, self.output)[0], *measure(convert, self.output))
                for _ in range(1 if once else self.repeats)
            ]
            copies, times, peaks = zip(*runs, strict=True)
            print(
                f"| {label} | {size / 1e6:,.0f} | {target} | {min(times):.2f} "
                f"| {min(copies):.2f} | {min(times) / min(copies):.2f} | {max(peaks):.0f} |",
                flush=True,
            )


def main() -> None:
    parts = ["models", "kinds", "many", "large"]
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
        if "kinds" in parts:
            bench.output = scratch / "output.safetensors"
            for kind in KINDS:
                source = elsewhere(write_kind, scratch, kind)
                is_requantized = kind in ("safetensors", "fp8-tensor")
                bench.rows(kind, source, ["bf16"] + ["nvfp4"] * is_requantized)
                remove(source)
            bench.output = scratch / "output"
        if "many" in parts:
            for count, shards in [(10_000, 1), (100_000, 1), (100_000, 4)]:
                model = elsewhere(write_model, scratch / "model", [(count, (32, 32))], shards)
                label = f"{count:,} tensors" + f" in {shards} shards" * (shards > 1)
                bench.rows(label, model, ["bf16", "nvfp4"])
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
                # The layers are experts, which transformers does not load in fp8-block.
                bench.rows(label, model, ["bf16", "fp8-block --for none", "nvfp4"], once=True)
                remove(model)


if __name__ == "__main__":
    main()
