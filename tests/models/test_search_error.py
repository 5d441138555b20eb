"""On real weights, no type has more squared error than llama-quantize gives it."""

import gguf
import numpy as np
import pytest
from safetensors import safe_open

import llama_cpp_tools
import narrowcast

TYPES = "q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs"
NAME = "blk.0.ffn_down.weight"
pytestmark = pytest.mark.usefixtures("llama_cpp")


@pytest.fixture(scope="module")
def inputs(download, tmp_path_factory):
    """Rows of SmolLM2's layers that are wide enough for every type, and importance for them."""
    folder = tmp_path_factory.mktemp("rows")
    stored = download("HuggingFaceTB/SmolLM2-135M-Instruct") / "model.safetensors"
    with safe_open(stored, "pt") as file:
        layers = [file.get_tensor(f"model.layers.{n}.mlp.down_proj.weight") for n in (0, 11, 29)]
    weights = np.concatenate([layer[:16].float().numpy() for layer in layers])
    writer = gguf.GGUFWriter(folder / "source.gguf", "llama")
    for key in ["block_count", "context_length", "feed_forward_length", "attention.head_count"]:
        writer.add_uint32(f"llama.{key}", 1)
    writer.add_embedding_length(len(weights))
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tensor(NAME, weights)
    llama_cpp_tools.finish(writer, folder / "source.gguf")

    importance = np.random.default_rng(0).lognormal(0, 1, (1, weights.shape[1])).astype("f4")
    writer = gguf.GGUFWriter(folder / "imatrix.gguf", "llama")
    writer.add_array("imatrix.datasets", ["none"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 1)
    writer.add_tensor(f"{NAME}.in_sum2", importance)
    writer.add_tensor(f"{NAME}.counts", np.ones((1, 1), "f4"))
    llama_cpp_tools.finish(writer, folder / "imatrix.gguf")
    return folder, weights, importance


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("kind", TYPES.split())
def test_the_error_is_at_most_llama_quantizes(inputs, kind, is_weighted, tmp_path):
    folder, weights, importance = inputs
    source, imatrix = folder / "source.gguf", folder / "imatrix.gguf" if is_weighted else None
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    options = ["--imatrix", imatrix] if is_weighted else []
    llama_cpp_tools.run("llama-quantize", "--pure", *options, source, theirs, kind, 1)
    narrowcast.convert(source, ours, kind, set={"*": kind}, imatrix=imatrix or "none")

    def error(path):
        [tensor] = gguf.GGUFReader(path).tensors
        assert tensor.tensor_type.name == kind.upper()
        squares = np.square(gguf.dequantize(tensor.data, tensor.tensor_type) - weights, dtype="f8")
        return (squares * (importance if is_weighted else 1)).sum()

    assert error(ours) <= error(theirs)
