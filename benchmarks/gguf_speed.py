"""Times narrowcast beside llama-quantize, type by type and on a whole model, and compares errors.

    cargo build --release && python benchmarks/gguf_speed.py

It needs Linux, llama.cpp on the PATH or in LLAMA_CPP_BIN, and the packages of the test group.
The part `folder` also needs the path of convert_hf_to_gguf.py in LLAMA_CPP_CONVERTER, which
`source .ci/llama` sets.
"""

import argparse
import os
import struct
import sys
from pathlib import Path

from checkpoints import elsewhere, measure

TYPES = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"]
TYPES += ["iq4_nl", "iq4_xs"]
QUANTIZE = os.path.join(os.environ.get("LLAMA_CPP_BIN", ""), "llama-quantize")


def write_inputs(whole: Path, part: Path, imatrix: Path) -> None:
    """SmolLM2-1.7B, the matrices of its middle layer, and a log-normal importance for those."""
    import gguf
    import numpy as np

    from gguf_quality import write_model
    from llama_cpp_tools import finish

    if not whole.exists():
        write_model("1.7B", whole)
    reader, writer = gguf.GGUFReader(whole), gguf.GGUFWriter(part, "llama")
    for field in reader.fields.values():
        if field.name.startswith("llama."):
            value = 1 if field.name == "llama.block_count" else field.contents()
            writer.add_key_value(field.name, value, field.types[0])
    generator, entries = np.random.default_rng(0), []
    for tensor in reader.tensors:
        if tensor.name.startswith("blk.12.") and len(tensor.shape) == 2:
            name, columns = tensor.name.replace(".12.", ".0."), int(tensor.shape[0])
            writer.add_tensor(name, tensor.data, raw_dtype=tensor.tensor_type)
            values = generator.lognormal(0, 1, columns).astype("<f4").tobytes()
            head = struct.pack(f"<i{len(name)}s2i", len(name), name.encode(), 1, columns)
            entries.append(head + values)
    finish(writer, part)
    imatrix.write_bytes(struct.pack("<i", len(entries)) + b"".join(entries))


def error(source: Path, output: Path, is_weighted: bool) -> float:
    """The squared error of every eighth row, as the `gguf` package decodes it."""
    import gguf
    import numpy as np

    generator, total = np.random.default_rng(0), 0.0
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(output).tensors}
    for tensor in gguf.GGUFReader(source).tensors:
        pair = tensor, stored[tensor.name]
        before, after = (gguf.dequantize(each.data[::8], each.tensor_type) for each in pair)
        weights = generator.lognormal(0, 1, before.shape[1]) if is_weighted else 1
        total += float((np.square(after - before, dtype=np.float64) * weights).sum())
    return total


def by_type(binary: str, source: Path, imatrix: Path, output: Path, repeats: int) -> None:
    print("| Type | Importance | llama-quantize, s | narrowcast, s | Speed | Squared error |")
    print("|---|---|--:|--:|--:|--:|")
    for kind in TYPES:
        for file in (None, str(imatrix)):
            files = [str(source), str(output)]
            theirs = [QUANTIZE, "--pure", *(["--imatrix", file] if file else []), *files, kind]
            ours = [binary, "convert", *files, "--to", kind, "--set", f"*={kind}"]
            seconds, errors = [], []
            for command in (theirs, [*ours, "--imatrix", file or "none"]):
                first, _ = measure(command, output, keep=True)
                errors.append(elsewhere(error, source, output, bool(file)))
                output.unlink()
                # A long run varies little.
                more = [measure(command, output)[0] for _ in range(repeats - 1) if first < 1]
                seconds.append(min([first, *more]))
            print(
                f"| {kind} | {'yes' if file else 'no'} | {seconds[0]:.2f} | {seconds[1]:.2f} "
                f"| {seconds[0] / seconds[1]:.1f} | {errors[1] / errors[0]:.3f} |",
                flush=True,
            )


def whole_model(binary: str, source: Path, output: Path) -> None:
    files = [str(source), str(output)]
    theirs, peak = measure([QUANTIZE, *files, "Q4_K_M"], output, keep=True)
    size = output.stat().st_size
    output.unlink()
    print("| Command | Seconds | Speed | Peak MiB |\n|---|--:|--:|--:|")
    print(f"| llama-quantize Q4_K_M | {theirs:.1f} | 1 | {peak:.0f} |")
    for options in ["--to q4_k_m --imatrix none", "--to q4_k_m", f"--size {size}"]:
        seconds, peak = measure([binary, "convert", *files, *options.split()], output)
        print(f"| {options} | {seconds:.1f} | {theirs / seconds:.1f} | {peak:.0f} |", flush=True)


def download() -> str:
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.txt", "model.safetensors"]
    return snapshot_download("HuggingFaceTB/SmolLM2-1.7B-Instruct", allow_patterns=patterns)


def from_folder(binary: str, output: Path) -> None:
    """The whole way from a download to Q4_K_M."""
    folder, between = elsewhere(download), output.with_name("between.gguf")
    script = [sys.executable, os.environ["LLAMA_CPP_CONVERTER"], folder, "--outtype", "bf16"]
    first = measure([*script, "--outfile", str(between)], between, keep=True)
    second = measure([QUANTIZE, str(between), str(output), "Q4_K_M"], output, keep=True)
    size, theirs = output.stat().st_size, first[0] + second[0]
    between.unlink()
    output.unlink()
    print("| From the folder | Seconds | Speed | Peak MiB |\n|---|--:|--:|--:|")
    print(f"| convert_hf_to_gguf.py | {first[0]:.1f} | | {first[1]:.0f} |")
    print(f"| and then llama-quantize | {theirs:.1f} | 1 | {max(first[1], second[1]):.0f} |")
    for options in ["--to q4_k_m --imatrix none", "--to q4_k_m", f"--size {size}"]:
        seconds, peak = measure([binary, "convert", folder, str(output), *options.split()], output)
        print(f"| {options} | {seconds:.1f} | {theirs / seconds:.1f} | {peak:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/narrowcast")
    parser.add_argument("--scratch", type=Path, default=Path("target/gguf-quality"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["types", "model", "folder"])
    arguments = parser.parse_args()

    folder = arguments.scratch / "1.7B"
    folder.mkdir(parents=True, exist_ok=True)
    names = ["bf16.gguf", "layer.gguf", "layer.dat", "output.gguf"]
    whole, part, imatrix, output = (folder / name for name in names)
    if arguments.only != "folder":
        elsewhere(write_inputs, whole, part, imatrix)
    if arguments.only in (None, "types"):
        by_type(arguments.binary, part, imatrix, output, arguments.repeats)
    if arguments.only in (None, "model"):
        whole_model(arguments.binary, whole, output)
    if arguments.only in (None, "folder"):
        from_folder(arguments.binary, output)


if __name__ == "__main__":
    main()
