"""llama.cpp's mixes give each tensor the type that llama-quantize does, and run in llama.cpp."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import pytest

import llama_cpp_tools
import narrowcast

MIXES = """q2_k q2_k_s q3_k q3_k_s q3_k_m q3_k_l q4_0 q4_1 q4_k q4_k_s q4_k_m q5_0 q5_1 q5_k q5_k_s
q5_k_m q6_k q8_0 iq4_nl iq4_xs mxfp4_moe"""
LICENCE = Path(__file__).parents[2] / "LICENSE-APACHE"
MODELS = {
    "dense": {"blocks": 17},
    "shared-values-tied": {"blocks": 9, "shared": 4, "is_tied": True},
    "narrow": {"blocks": 8, "width": 64, "inner": 256},
    "narrow-tied": {"blocks": 3, "width": 96, "inner": 160, "is_tied": True},
    "4-experts": {"blocks": 9, "experts": 4},
    "8-experts": {"blocks": 8, "experts": 8, "shared": 2},
    "70b": {"blocks": 80, "shared": 2},
    "falcon": {"blocks": 17, "architecture": "falcon"},
}
pytestmark = pytest.mark.usefixtures("llama_cpp")


def write_model(path, blocks, width=256, inner=256, shared=1, experts=0, **traits):
    """Random weights, with single bytes for tokens. With `rows`, it is too thin to run."""
    architecture, rows = traits.get("architecture", "llama"), traits.get("rows")
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(blocks)
    writer.add_context_length(256)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(4)
    writer.add_head_count_kv(4 // shared)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256))])
    writer.add_token_types([2, 3, 3] + [6] * 256)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(experts)

    layers = {"attn_q": (width, width), "attn_output": (width, width)}
    layers |= {f"attn_{name}": (width // shared, width) for name in "kv"}
    if architecture == "falcon":
        layers = {"attn_qkv": (3 * width, width), "attn_output": (width, width)}
    stack, ending = ((experts,), "_exps") if experts else ((), "")
    layers |= {f"ffn_{name}{ending}": (*stack, inner, width) for name in ["gate", "up"]}
    layers |= {f"ffn_down{ending}": (*stack, width, inner), "attn_norm": (width,)}
    layers |= {"ffn_norm": (width,)} | ({"ffn_gate_inp": (experts, width)} if experts else {})
    shapes = {"token_embd": (259, width), "output_norm": (width,)}
    shapes |= {} if traits.get("is_tied") else {"output": (259, width)}
    # In the order of the names as text, as a converter leaves them.
    for block in sorted(range(blocks), key=str):
        shapes |= {f"blk.{block}.{name}": shape for name, shape in layers.items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        if len(shape) == 1:
            values = np.ones(shape)
        else:
            shape = (*shape[:-2], rows or shape[-2], shape[-1])
            values = random.normal(0, shape[-1] ** -0.5, shape)
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    return llama_cpp_tools.finish(writer, path)


def types(path):
    """The file's type and each tensor's. The gguf package would take long over so many files."""
    header = narrowcast.convert(path, path.with_suffix(".copy"), "f32", dry_run=True)
    data = path.read_bytes()
    at = data.index(b"general.file_type") + len("general.file_type") + 4
    return data[at : at + 4], {tensor["name"]: tensor["from"] for tensor in header["tensors"]}


@pytest.mark.parametrize("model", MODELS)
def test_each_tensor_gets_the_type_that_llama_quantize_gives(tmp_path, model):
    source = write_model(tmp_path / "source.gguf", rows=2, **MODELS[model])

    def compare(mix, is_weighted=False):
        ours, theirs = (tmp_path / f"{who}-{mix}-{is_weighted}.gguf" for who in ["ours", "theirs"])
        options = ["--imatrix", importance] if is_weighted or mix == "q2_k_s" else []
        llama_cpp_tools.run("llama-quantize", *options, source, theirs, mix.upper(), 1)
        narrowcast.convert(source, ours, mix.upper(), imatrix=importance if is_weighted else None)
        assert types(ours) == types(theirs), mix

    # llama-quantize writes q2_k_s only with an importance matrix, which does not change that mix.
    importance = tmp_path / "importance.gguf"
    writer = gguf.GGUFWriter(importance, "llama")
    writer.add_array("imatrix.datasets", ["none"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 1)
    for tensor in gguf.GGUFReader(source).tensors:
        if tensor.data.ndim > 1:
            shape = (*(tensor.data.shape[:-2] or [1]), tensor.data.shape[-1])
            writer.add_tensor(f"{tensor.name}.in_sum2", np.ones(shape, np.float32))
            writer.add_tensor(f"{tensor.name}.counts", np.ones((shape[0], 1), np.float32))
    llama_cpp_tools.finish(writer, importance)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compare, MIXES.split()))
        list(pool.map(compare, ["q4_0", "q5_0", "iq4_nl", "iq4_xs"], [True] * 4))


@pytest.mark.parametrize(
    ("mixes", "options"),
    [
        ("q2_k q3_k_m q4_k_m q5_k_m iq4_xs q4_1", {}),
        ("q2_k q4_k_m q5_k_m iq4_xs", {"width": 64, "is_tied": True}),
        ("q4_k_m mxfp4_moe", {"experts": 2}),
    ],
)
def test_llama_cpp_computes_with_the_weights_that_we_decode(cli, tmp_path, mixes, options):
    source, text = write_model(tmp_path / "source.gguf", 2, **options), LICENCE.read_text()
    for mix in mixes.split():
        scaled, decoded = tmp_path / f"{mix}.gguf", tmp_path / f"{mix}-decoded.gguf"
        assert cli("convert", source, scaled, "--to", mix)["loaders"] == ["llama.cpp", "ollama"]
        cli("convert", scaled, decoded, "--to", "f32")
        reference = llama_cpp_tools.Reference(decoded, text, tmp_path / mix, 256, 1)
        # llama.cpp rounds the inputs of a quantized layer to 8 bits.
        assert reference.divergence(scaled) < 0.25 * reference.divergence(source), mix


def test_set_takes_plain_types_and_other_types_are_refused_by_name(cli, refusal, tmp_path):
    command = ["convert", write_model(tmp_path / "a.gguf", 1, inner=64), tmp_path / "b.gguf"]
    assert "the nearest is q2_k" in refusal(*command, "--to", "IQ2_XS")
    assert "the nearest is q3_k_m" in refusal(*command, "--to", "iq3_m")
    assert "such as q4_k" in refusal(*command, "--to", "q8_0", "--set", "*attn*=q4_k_m")
    report = cli(*command, "--to", "q4_k_m", "--set", "*ffn_[du]*=Q3_K", "--keep", "output.*")
    found = {tensor["name"]: tensor["to"] for tensor in report["tensors"]}
    names = ["blk.0.ffn_up", "blk.0.ffn_down", "blk.0.ffn_gate", "blk.0.attn_v", "output"]
    assert [found[f"{name}.weight"] for name in names] == ["q3_k", "q4_0", "q4_k", "q6_k", "f32"]
