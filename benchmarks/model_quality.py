"""Prints each scheme's size, weight error and KL divergence on SmolLM2-135M-Instruct.

    cargo build --release && python benchmarks/model_quality.py

Each checkpoint is decoded by `narrowcast convert --to f32` and run in f32, so that the figures
show the weights' error and not that of bf16 arithmetic. tests/models checks that transformers
decodes the same weights. The text is this repository's Apache licence and Python's own manual.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RECIPES = [
    *(f"--to {scheme}" for scheme in ["int8-channel", "fp8-tensor", "fp8-channel", "mxfp8"]),
    "--to mxfp4",
    "--to int4 --imatrix none",
    "--to int4",
    "--to nvfp4 --scale-rule amax",
    "--to nvfp4 --imatrix none",
    "--to nvfp4",
    "--to nvfp4 --set *down_proj*=fp8-channel",
    "--size 131MB",
]
WINDOW, WINDOWS_OF_EACH_TEXT = 512, 2


def windows(model: str) -> list[torch.Tensor]:
    tokenizer = AutoTokenizer.from_pretrained(model)
    texts = [(Path(__file__).parent.parent / "LICENSE-APACHE").read_text(), topics["execmodel"]]
    texts = [" ".join(text.split()) for text in texts]
    tokens = [tokenizer(text, return_tensors="pt").input_ids for text in texts]
    return [part for ids in tokens for part in ids.split(WINDOW, dim=1)[:WINDOWS_OF_EACH_TEXT]]


@torch.inference_mode()
def log_probabilities(folder: str, inputs: list[torch.Tensor]) -> torch.Tensor:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return torch.cat([model(ids).logits[0].log_softmax(-1) for ids in inputs])


def convert(binary: str, source: str, target: str, *options: str) -> Any:
    command = [binary, "convert", source, target, "--force", "--json", *options]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/narrowcast")
    binary = parser.parse_args().binary

    original = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    inputs = windows(original)
    reference = log_probabilities(original, inputs)
    print(f"{len(reference):,} tokens\n")
    print("| Options | MB | Weight SQNR (dB) | KL divergence | Same top token |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        scaled, decoded = f"{scratch}/scaled", f"{scratch}/decoded"
        for recipe in RECIPES:
            report = convert(binary, original, scaled, *recipe.split())
            convert(binary, scaled, decoded, "--to", "f32")
            result = log_probabilities(decoded, inputs)
            divergence = torch.nn.functional.kl_div(
                result, reference, reduction="batchmean", log_target=True
            )
            same = (result.argmax(-1) == reference.argmax(-1)).float().mean()
            size = Path(scaled, "model.safetensors").stat().st_size / 1e6
            print(
                f"| `{recipe}` | {size:.0f} | {report['total']['sqnr_db']:.2f} "
                f"| {divergence:.3f} | {same:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
