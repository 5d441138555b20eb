"""Makes a GGUF file of SmolLM2 and runs llama.cpp's tools on it, for benchmarks and tests."""

import json
import os
import shutil
import struct
import subprocess
from pathlib import Path

import gguf
import numpy as np
import torch
from safetensors.torch import load_file

NORMAL_TOKEN, CONTROL_TOKEN = 1, 3


def write_smollm(folder: Path, path: Path) -> Path:
    """Writes the model in `folder` in bf16, as llama.cpp's converter would."""
    config = json.loads((folder / "config.json").read_text())
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    width, heads = config["hidden_size"], config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(
        [CONTROL_TOKEN if token in special else NORMAL_TOKEN for token in range(len(vocabulary))]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows, and transformers the halves of each head.
            halves = tensor.reshape(-1, 2, width // heads // 2, width)
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        name = names.get_name(name, try_suffixes=[".weight"])
        if tensor.ndim == 1:
            writer.add_tensor(name, tensor.float().numpy())
        else:
            data = tensor.view(torch.uint8).numpy()
            writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType.BF16)
    return finish(writer, path)


def finish(writer: gguf.GGUFWriter, path: Path) -> Path:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def find(tool: str) -> str | None:
    """A tool's path, in the folder that LLAMA_CPP_BIN names or else on the PATH."""
    return shutil.which(tool, path=os.environ.get("LLAMA_CPP_BIN"))


def run(tool: str, *arguments: object) -> None:
    command = [find(tool) or tool, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise RuntimeError(result.stderr[-2000:])


def read_predictions(path: Path) -> np.ndarray:
    """The log probabilities that `llama-perplexity` saved: a row for each scored token."""
    header = struct.Struct("<8s3i")
    with path.open("rb") as file:
        magic, window, vocabulary, windows = header.unpack(file.read(header.size))
        if magic != b"_logits_":
            raise ValueError(f"{path} does not hold llama.cpp's predictions")
        row = [("step", "<f4"), ("least", "<f4"), ("codes", "<u2", (vocabulary + vocabulary % 2,))]
        rows = np.fromfile(file, row, offset=4 * window * windows)  # After the text's tokens.
    rows = rows.reshape(windows * (window - 1 - window // 2))
    return rows["least"][:, None] + rows["step"][:, None] * rows["codes"][:, :vocabulary]


class Reference:
    """A model's predictions for the first windows of a text. Half of each window is scored.

    They stay in `scratch`, for a later one of the same model and text.
    """

    def __init__(self, model: Path, text: str, scratch: Path, window: int, windows: int) -> None:
        scratch.mkdir(exist_ok=True)
        (scratch / "text").write_text(text)
        self.saved = scratch / "predictions"
        self.options = ["-f", scratch / "text", "-c", window, "-b", window, "--chunks", windows]
        self.options += ["--no-warmup", "--kl-divergence-base", self.saved]
        kept = scratch / "expected.npy"
        if not kept.exists():
            np.save(kept, self.predict(model))
        self.expected = np.load(kept)

    def predict(self, model: Path) -> np.ndarray:
        # Not from the log: llama.cpp's tools can exit before their log's thread has printed it all.
        run("llama-perplexity", "-m", model, *self.options)
        predictions = read_predictions(self.saved)
        self.saved.unlink()  # A run that fails can exit with 0, and must not find this file.
        return predictions

    def divergence(self, model: Path) -> float:
        """The mean KL divergence of another model's predictions."""
        # The file raises all log probabilities to a floor, which is at -16 or below.
        weights = np.where(self.expected > -16, np.exp(self.expected), 0)
        terms = weights * (self.expected - self.predict(model))
        return float(terms.sum(axis=1, dtype=np.float64).mean())
