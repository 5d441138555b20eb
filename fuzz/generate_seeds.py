"""Writes seeds/: small inputs of the kinds that samples/ lacks."""

import json
import struct
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

HERE = Path(__file__).parent
SEEDS = HERE / "seeds"


def write_side_files() -> None:
    """For the sample model, in the order of the target `side_files`."""
    config = json.loads((HERE / "../samples/tiny-model/config.json").read_text())
    config |= {"eos_token_id": [2], "hidden_act": "silu", "sliding_window": 4096}
    config |= {"layer_types": ["full_attention"], "num_key_value_heads": 2, "head_dim": 16}
    config["rope_parameters"] = {"rope_type": "llama3", "rope_theta": 5e4, "factor": 8}
    config["rope_parameters"] |= {"low_freq_factor": 1, "high_freq_factor": 4}
    split = {"type": "ByteLevel", "add_prefix_space": False}
    tokenizer = {
        "added_tokens": [{"id": 3, "content": "<s>", "special": True}],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split]},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
        },
        "decoder": split,
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b", ["b", "a"]]},
    }
    tokenizer_config = {
        "added_tokens_decoder": {"4": {"content": "<|end|>"}},
        "chat_template": [{"name": name, "template": "{{ x }}"} for name in ["default", "tools"]],
    }
    special_tokens = {"eos_token": {"content": "<|end|>"}, "pad_token": "a"}
    parts = [config, tokenizer, tokenizer_config, special_tokens, {"top_k": 20, "top_p": 0.9}]
    texts = [json.dumps(part, separators=(",", ":")) for part in parts]
    texts += ["---\nlicense:\n- mit # one\n- 'other'\n---\n", "", ""]
    (SEEDS / "side_files.txt").write_text("\f".join(texts))
    (SEEDS / "config.json").write_text(texts[0])


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_importance(name: str, columns: NDArray[np.float32]) -> None:
    writer = gguf.GGUFWriter(SEEDS / "imatrix.gguf", "llama")
    writer.add_array("imatrix.datasets", ["a/text"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_tensor(f"{name}.in_sum2", columns)
    writer.add_tensor(f"{name}.counts", np.ones(1, np.float32))
    finish(writer)
    entry = struct.pack(f"<II{len(name)}sII", 1, len(name), name.encode(), 1, len(columns))
    origin = struct.pack("<II4s", 1, 4, b"text")
    (SEEDS / "imatrix.dat").write_bytes(entry + columns.tobytes() + origin)


def write_reshaped(name: str, values: NDArray[np.float32]) -> None:
    """A diffusion model whose blocks run across its rows."""
    writer, kind = gguf.GGUFWriter(SEEDS / "reshaped.gguf", "flux"), gguf.GGMLQuantizationType.Q8_0
    writer.add_array(f"comfy.gguf.orig_shape.{name}", [4, len(values) // 4])
    writer.add_tensor(name, gguf.quantize(values.reshape(1, -1), kind), raw_dtype=kind)
    finish(writer)


def write_blocks() -> None:
    """One block of each of llama.cpp's types."""
    writer = gguf.GGUFWriter(SEEDS / "blocks.gguf", "llama")
    names = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "IQ4_XS", *(f"Q{n}_K" for n in range(2, 7))]
    for kind in (gguf.GGMLQuantizationType[name] for name in names):
        block = np.ones((1, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
        writer.add_tensor(kind.name, block, raw_dtype=kind)
    finish(writer)


def write_integers() -> None:
    """Weights as compressed-tensors and ComfyUI store them."""
    packed = {
        "a.weight_packed": np.ones((8, 4), np.int32),
        "a.weight_scale": np.ones((8, 1), np.float16),
        "a.weight_zero_point": np.ones((1, 1), np.int32),
        "a.weight_shape": np.array([8, 32]),
    }
    save_file(packed, SEEDS / "int4.safetensors")
    rotated = {"a.weight": np.ones((2, 16), np.int8), "a.weight_scale": np.ones((2, 1), np.float32)}
    layer = {"format": "int8_tensorwise", "convrot": True, "convrot_groupsize": 16}
    metadata = {"_quantization_metadata": json.dumps({"layers": {"a": layer}})}
    save_file(rotated, SEEDS / "rotated.safetensors", metadata)


if __name__ == "__main__":
    write_side_files()
    write_importance("blk.0.ffn_up.weight", np.arange(64, dtype=np.float32))
    write_reshaped("single_blocks.0.linear1.weight", np.arange(64, dtype=np.float32))
    write_blocks()
    write_integers()
