"""GGUF files are read as the gguf package reads them, and what is written runs in llama.cpp."""

import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from safetensors.numpy import load_file, save_file

import llama_cpp_tools
import narrowcast

DECODED = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4 NVFP4"
LICENCE = Path(__file__).parents[2] / "LICENSE-APACHE"


def write(path, tensors, architecture="llama", describe=None, **options):
    """Each tensor is an array, or a type and its bytes."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    if describe:
        describe(writer)
    for name, tensor in tensors.items():
        kind, data = tensor if isinstance(tensor, tuple) else (None, tensor)
        writer.add_tensor(name, data, raw_dtype=kind)
    return llama_cpp_tools.finish(writer, path)


def read(path):
    """Each tensor's type and values."""
    return {
        tensor.name: (tensor.tensor_type.name, gguf.dequantize(tensor.data, tensor.tensor_type))
        for tensor in gguf.GGUFReader(path).tensors
    }


def fields(path):
    found = gguf.GGUFReader(path).fields.items()
    return {key: (field.types, field.contents()) for key, field in found if "GGUF." not in key}


def weights(*shape):
    return np.random.default_rng(shape).normal(0, 0.05, shape).astype(np.float32)


def random_blocks(kind, *shape):
    values, size = gguf.GGML_QUANT_SIZES[kind]
    shape = (*shape[:-1], shape[-1] // values * size)
    return kind, np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_bytes_decode_to_the_values_of_the_gguf_package(cli, tmp_path, monkeypatch):
    tensors = {name: random_blocks(Type[name], 2, 130, 1280) for name in DECODED.split()}
    tensors |= {"F16": weights(3, 5).astype(np.float16), "BF16": random_blocks(Type.BF16, 4, 6)}
    source, target = write(tmp_path / "a.gguf", tensors), tmp_path / "b.safetensors"
    listed = {each["name"]: each["dtype"] for each in cli("inspect", source)["tensors"]}
    assert listed == {name: name.lower() for name in tensors}
    expected = read(source)
    # The scale byte 255 is NaN, where the package has a number that no writer means.
    for name, size, scales in [("MXFP4", 17, 1), ("NVFP4", 36, 4)]:
        is_nan = tensors[name][1].reshape(-1, size)[:, :scales].flatten() == 255
        expected[name][1].reshape(len(is_nan), -1)[is_nan] = np.nan
    for isa in ["scalar", ""]:
        monkeypatch.setenv("NARROWCAST_ISA", isa)
        cli("convert", source, target, "--to", "f32", "--force")
        for name, values in load_file(target).items():
            np.testing.assert_array_equal(values, expected[name][1], name, strict=True)
            assert (np.signbit(values) == np.signbit(expected[name][1]))[values == 0].all(), name
    assert cli("compare", source, target)["matches"]


def test_version_2_and_split_files(cli, refusal, tmp_path):
    tensors = {f"blk.{layer}.ffn_up.weight": weights(8 + layer, 64) for layer in range(5)}
    whole = write(tmp_path / "whole.gguf", tensors)
    (tmp_path / "old.gguf").write_bytes(b"GGUF\2" + whole.read_bytes()[5:])
    assert cli("compare", whole, tmp_path / "old.gguf")["matches"]

    write(tmp_path / "model.gguf", tensors, split_max_tensors=2)
    first, second, third = sorted(tmp_path.glob("model-*"))
    assert cli("compare", whole, first)["matches"]
    assert cli("inspect", first)["tensors"][-1]["file"] == third.name
    for source, name in [(whole, "a.gguf"), (first, "b.gguf")]:
        cli("convert", source, tmp_path / name, "--to", "nvfp4")
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()
    assert first.name in refusal("inspect", second)
    assert "replace the input" in refusal("convert", first, third, "--to", "f16", "--force")
    third.unlink()
    assert "missing" in refusal("inspect", first)


def test_a_diffusion_models_tensors_have_their_true_shapes(cli, refusal, tmp_path):
    shapes = {"a.weight": [16, 16, 3, 3], "b.weight": [320, 320, 3, 3], "c.weight": [960, 320]}
    tensors = {"a.weight": weights(9, 256), "video.weight": weights(4, 3, 1, 2, 2)}
    tensors["single_blocks.0.linear1.weight"] = weights(8, 256)
    for name, rows in [("b.weight", 3600), ("c.weight", 1200)]:
        tensors[name] = Type.Q8_0, gguf.quantize(weights(rows, 256), Type.Q8_0)

    def describe(writer):
        for name, shape in shapes.items():
            writer.add_array(f"comfy.gguf.orig_shape.{name}", shape)

    source, plain = (
        write(tmp_path / "a.gguf", tensors, "flux", describe),
        tmp_path / "b.safetensors",
    )
    cli("convert", source, plain, "--to", "f32")
    for name, (_, values) in read(source).items():
        expected = values.reshape(shapes.get(name, values.shape))
        np.testing.assert_array_equal(load_file(plain)[name], expected, strict=True)
    assert cli("compare", source, plain)["matches"]
    listed = {each["name"]: each["shape"] for each in cli("inspect", source)["tensors"]}
    assert listed.items() >= shapes.items()

    cli("convert", source, tmp_path / "c.gguf", "--to", "q4_k", "--keep", "c.weight")
    types = {name: kind for name, (kind, _) in read(tmp_path / "c.gguf").items()}
    assert list(types.values()) == ["F32", "F32", "Q4_K", "F16", "Q8_0"]
    assert cli("compare", source, tmp_path / "c.gguf", "--min-sqnr", 20)["matches"]

    shapes["a.weight"] = [16, 16, 3]
    assert "orig_shape" in refusal("inspect", write(source, tensors, "flux", describe))


def test_other_types_are_named_copied_or_refused(cli, refusal, tmp_path):
    rare = random_blocks(Type.IQ2_XS, 4, 256)
    tensors = {"blk.0.ffn_up.weight": rare, "blk.0.ffn_down.weight": weights(4, 64)}
    source, target = write(tmp_path / "a.gguf", tensors), tmp_path / "b.gguf"
    assert cli("inspect", source)["tensors"][0]["dtype"] == "iq2_xs"
    assert "iq2_xs" in refusal("convert", source, tmp_path / "b.safetensors", "--to", "f32")
    assert '--keep "blk.*.ffn_up.weight"' in refusal("convert", source, target, "--to", "q8_0")
    cli("convert", source, target, "--to", "q8_0", "--keep", "*ffn_up*")
    copied = gguf.GGUFReader(target).tensors[0]
    assert (copied.tensor_type, copied.data.tobytes()) == (rare[0], rare[1].tobytes())
    assert cli("compare", source, target, "--min-sqnr", 40)["matches"]


MODEL = {
    "token_embd.weight": weights(40, 64),
    "blk.0.attn_norm.weight": weights(64),
    "blk.0.attn_q.weight": weights(700, 576),
    "blk.0.attn_q.bias": weights(700),
    "blk.0.ffn_gate_inp.weight": weights(3, 64),
    "blk.0.ffn_up_exps.weight": weights(3, 300, 1024),
    "blk.0.ffn_down.weight": weights(8, 96),
    "blk.0.ffn_gate.weight": weights(8, 50),
    "output.weight": weights(41, 64),
}


def describe(writer):
    writer.add_custom_alignment(64)
    writer.add_file_type(0)
    writer.add_name("naïve\nmodel")
    writer.add_token_list(["a", "é", "<s>"])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_float64("ratio", 0.1)


@pytest.mark.parametrize(
    ("to", "file_type", "types"),
    [
        ("f32", 0, "F32 F32 F32 F32 F32 F32 F32 F32 F32"),
        ("f16", 1, "F16 F32 F16 F32 F32 F16 F16 F16 F16"),
        ("bf16", 32, "BF16 F32 BF16 F32 F32 BF16 BF16 BF16 BF16"),
        ("q8_0", 7, "Q8_0 F32 Q8_0 F32 F32 Q8_0 Q8_0 F16 Q8_0"),
        ("mxfp4", 38, "Q8_0 F32 MXFP4 F32 F32 MXFP4 MXFP4 F16 Q8_0"),
        ("nvfp4", 39, "Q8_0 F32 NVFP4 F32 F32 NVFP4 Q8_0 F16 Q8_0"),
    ],
)
def test_each_tensor_gets_its_type_and_the_metadata_passes(cli, tmp_path, to, file_type, types):
    source, target = write(tmp_path / "a.gguf", MODEL, describe=describe), tmp_path / "b.gguf"
    planned = cli("convert", source, target, "--to", to, "--dry-run")
    report = cli("convert", source, target, "--to", to)
    assert planned["output_bytes"] == report["output_bytes"] == target.stat().st_size
    before, after = fields(source), fields(target)
    assert after.pop("general.file_type")[1] == file_type
    after.pop("general.quantization_version", None)
    del before["general.file_type"]
    assert after == before

    written = read(target)
    for (name, original), expected_type in zip(MODEL.items(), types.split(), strict=True):
        kind, values = written.pop(name)
        assert kind == expected_type, name
        if kind.endswith(("F32", "F16")):
            dtype = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}[kind]
            expected = torch.from_numpy(original).to(dtype).float().numpy()
        else:
            codes = narrowcast.quantize(original, kind.lower(), scale_rule="best")
            expected = narrowcast.dequantize(codes, "f32")
        if kind == "NVFP4":
            factors = written.pop(name.replace(".weight", ".scale"))[1]
            assert factors.shape == (original.shape[:-2] or (1,))
            values = values * factors[0]
        np.testing.assert_allclose(values, expected, rtol=2e-7 * (kind == "NVFP4"), err_msg=name)
    assert written == {}
    compared = cli("compare", source, target, "--min-sqnr", 18)
    assert compared["total"]["max_abs_error"] == pytest.approx(
        report["total"]["max_abs_error"], 1e-4
    )


def test_each_experts_own_scale_is_applied(tmp_path, converted):
    blocks, factors = random_blocks(Type.NVFP4, 5, 100, 1024), weights(5)
    np.minimum(blocks[1], 254, out=blocks[1])  # A scale of 255 would be NaN.
    tensors = {"blk.0.ffn_up_exps.weight": blocks, "blk.0.ffn_up_exps.scale": factors}
    [found] = converted(write(tmp_path / "a.gguf", tensors), "f32").values()
    expected = gguf.dequantize(blocks[1], blocks[0]) * factors[:, None, None]
    np.testing.assert_array_equal(found.numpy(), expected)


def test_a_scale_that_llama_cpp_would_ignore_is_not_needed(cli, tmp_path):
    original = weights(16, 64) * 10
    source = write(tmp_path / "a.gguf", {"blk.0.ffn_up.weight": original}, "falcon")
    report = cli("convert", source, tmp_path / "b.gguf", "--to", "nvfp4")
    [(kind, values)] = read(tmp_path / "b.gguf").values()
    assert kind == "NVFP4"
    assert np.linalg.norm(values - original) < 0.1 * np.linalg.norm(original)
    assert "no global scale" in report["notes"][-1]


@pytest.mark.parametrize(
    ("architecture", "name", "shape", "sibling", "kind"),
    [
        ("glm4", "blk.0.attn_q.weight", (8, 64), "blk.0.nextn.eh_proj.weight", "NVFP4"),
        ("gemma4", "blk.0.ffn_down_exps.weight", (2, 8, 64), "blk.0.ffn_down_exps.scale", "NVFP4"),
        ("rwkv6", "blk.0.time_mix_lerp_x.weight", (1, 1, 64), "output_norm.weight", "F32"),
    ],
)
def test_quirks_of_architectures(cli, tmp_path, architecture, name, shape, sibling, kind):
    tensors = {"output.weight": weights(8, 64), name: weights(*shape) * 10, sibling: weights(2)}
    source, target = write(tmp_path / "a.gguf", tensors, architecture), tmp_path / "b.gguf"
    cli("convert", source, target, "--to", "nvfp4")
    written = read(target)
    assert (written.keys(), written[name][0]) == (tensors.keys(), kind)
    assert cli("compare", source, target, "--min-sqnr", 18)["matches"]


def types_after(cli, source, *options):
    target = source.with_name("out.gguf")
    cli("convert", source, target, "--force", "--to", *options)
    return [tensor.tensor_type.name for tensor in gguf.GGUFReader(target).tensors]


def test_only_kinds_that_are_known_to_be_safe_are_narrowed(cli, refusal, tmp_path):
    shapes = {"v.blk.0.attn_q.weight": (8, 64), "v.patch_embd.weight": (8, 3, 2, 32)}
    shapes |= {"a.conv1d.1.weight": (8, 4, 32), "mm.input_projection.weight": (8, 64)}
    shapes |= {"blk.0.new_kind.weight": (8, 64)}
    tensors = {name: weights(*shape).astype(np.float16) for name, shape in shapes.items()}
    source = write(tmp_path / "a.gguf", tensors, "clip")
    assert types_after(cli, source, "bf16") == ["BF16", *["F16"] * 4]
    assert types_after(cli, source, "q8_0") == ["Q8_0", *["F16"] * 4]
    assert types_after(cli, source, "f32") == ["F32", "F16", "F16", "F32", "F32"]
    options = ["q8_0", "--set", "*new_kind*=q8_0"]
    assert "not known to be safe" in refusal("convert", source, tmp_path / "b", "--to", *options)
    assert types_after(cli, source, *options, "--for", "none")[-1] == "Q8_0"


def test_nvfp4_is_refused_where_it_would_not_load(cli, refusal, tmp_path):
    tensors = {"token_embd.weight": weights(8, 64), "blk.0.attn_q.weight": weights(8, 64)}
    source = write(tmp_path / "a.gguf", tensors)
    command = ["convert", source, tmp_path / "b.gguf", "--to", "nvfp4"]
    assert "also the head" in refusal(*command, "--set", "token*=nvfp4")
    assert "ollama loads no file with nvfp4" in refusal(*command, "--for", "ollama")
    assert types_after(cli, source, "q8_0", "--set", "*=nvfp4") == ["Q8_0", "NVFP4", "F32"]


def test_the_keys_of_an_importance_matrix_go_with_its_weights(cli, tmp_path):
    def describe(writer):
        writer.add_string("quantize.imatrix.file", "a.imatrix")
        writer.add_token_list([f"token {number}" for number in range(9000)])

    source = write(tmp_path / "a.gguf", {"output.weight": weights(8, 64)}, describe=describe)
    for to, is_kept in {"f32": True, "q8_0": False}.items():
        cli("convert", source, tmp_path / f"{to}.gguf", "--to", to)
        written = (tmp_path / f"{to}.gguf").read_bytes()
        assert (b"quantize.imatrix.file" in written) == is_kept
        tokens = source.read_bytes().split(b"tokenizer.ggml.tokens")[1].split(b"token 8999")[0]
        assert tokens in written  # They are too many to be held, and are copied.


def test_q2_0_is_named(cli, tmp_path):
    path = write(tmp_path / "a.gguf", {"output.weight": random_blocks(Type.Q4_0, 2, 64)})
    shape_and_type = struct.pack("<QQI", 64, 2, Type.Q4_0)
    path.write_bytes(path.read_bytes().replace(shape_and_type, struct.pack("<QQI", 128, 2, 42)))
    [tensor] = cli("inspect", path)["tensors"]
    assert (tensor["dtype"], tensor["bytes"]) == ("q2_0", 72)


@pytest.mark.parametrize(("to", "limit"), [("q8_0", 8319008), ("q4_1", 65504), ("q4_k", 65504)])
def test_a_scheme_with_f16_scales_refuses_to_overflow(cli, refusal, tmp_path, to, limit):
    source = write(tmp_path / "a.gguf", {"blk.0.ffn_up.weight": weights(2, 256) * 1e9})
    options = ["convert", source, tmp_path / "b.gguf", "--to", to]
    assert f"exceed {to}'s {limit}" in refusal(*options)
    cli(*options, "--overflow", "saturate")


def test_quantized_files_are_quantized_again_with_a_note(cli, tmp_path):
    source, first, second = (
        write(tmp_path / "a.gguf", MODEL),
        tmp_path / "b.gguf",
        tmp_path / "c.gguf",
    )
    cli("convert", source, first, "--to", "nvfp4", "--set", "token_embd*=mxfp4")
    report = cli("convert", first, second, "--to", "q8_0", "--keep", "*exps*")
    assert "2 weights were quantized already" in report["notes"][-1]
    assert report["loaders"] == ["llama.cpp"]  # Ollama would not load the experts.
    before, after = read(first), read(second)
    assert (before["token_embd.weight"][0], after["token_embd.weight"][0]) == ("MXFP4", "Q8_0")
    assert before.keys() - after.keys() == {"blk.0.attn_q.scale"}
    for name in ["blk.0.ffn_up_exps.weight", "blk.0.ffn_up_exps.scale", "output.weight"]:
        np.testing.assert_equal(after[name], before[name])


def test_bad_input_is_refused(refusal, tmp_path):
    path, out = tmp_path / "a.gguf", tmp_path / "b.gguf"
    whole = write(path, {"blk.0.ffn_up.weight": weights(4, 64)}, describe=describe).read_bytes()
    assert "a GGUF file takes" in refusal("convert", path, out, "--to", "fp8-tensor")
    assert "no plain e4m3" in refusal("convert", path, out, "--to", "e4m3")
    save_file({"a": weights(2)}, tmp_path / "model.safetensors")
    for source in (tmp_path, tmp_path / "model.safetensors"):
        assert "convert_hf_to_gguf.py" in refusal("convert", source, out, "--to", "nvfp4")
    for length in range(4, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut short"):
            narrowcast.convert(path, out, "q8_0")
    for start, words in [
        (struct.pack("<4sI", b"GGUF", 1), "version 1"),
        (struct.pack(">4sI", b"GGUF", 3), "big-endian"),
        (struct.pack("<4sIQ", b"GGUF", 3, 1 << 60), "limit"),
        (b"<!DOCTYPE html>", "web page"),
    ]:
        path.write_bytes(start + whole[len(start) :])
        assert words in refusal("inspect", path)
    assert not out.exists()


@pytest.mark.usefixtures("llama_cpp")
def test_smollm_runs_in_llama_cpp(cli, download, tmp_path):
    folder = download("HuggingFaceTB/SmolLM2-135M-Instruct")
    source, target = llama_cpp_tools.write_smollm(folder, tmp_path / "a.gguf"), tmp_path / "b.gguf"
    text = " ".join(LICENCE.read_text().split())
    reference = llama_cpp_tools.Reference(source, text, tmp_path / "reference", 256, 1)
    # About twice what each gives. A wrong block or a lost scale gives 5 or more.
    for to, most in {"q8_0": 0.01, "q4_k_m": 0.15, "nvfp4": 0.4}.items():
        cli("convert", source, target, "--to", to, "--force")
        assert 0 < reference.divergence(target) < most, to


def small_model(path, architecture, experts):
    """One block of random weights, with the vocabulary of single bytes."""

    def describe(writer):
        writer.add_block_count(1)
        writer.add_context_length(256)
        writer.add_embedding_length(64)
        writer.add_feed_forward_length(128)
        writer.add_head_count(2)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_tokenizer_model("llama")
        writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256))])
        writer.add_token_types([2, 3, 3] + [6] * 256)
        if experts:
            writer.add_expert_feed_forward_length(128)
            writer.add_expert_count(*experts)
            writer.add_expert_used_count(*experts)

    random, stacked = np.random.default_rng(0), "_exps" * len(experts)
    shapes = {"token_embd": (259, 64), "output": (259, 64)}
    shapes |= {f"blk.0.attn_{name}": (64, 64) for name in ["q", "k", "v", "output"]}
    shapes |= {f"blk.0.ffn_{name}{stacked}": (*experts, 128, 64) for name in ["gate", "up"]}
    shapes |= {f"blk.0.ffn_down{stacked}": (*experts, 64, 128)}
    shapes |= {"blk.0.ffn_gate_inp": (*experts, 64)} if experts else {}
    tensors = {name: random.normal(0, 0.15, shape) for name, shape in shapes.items()}
    tensors |= {name: np.ones(64) for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]}
    if architecture.startswith("qwen3"):
        tensors |= {f"blk.0.attn_{name}_norm": np.ones(32) for name in "qk"}
    tensors = {f"{name}.weight": tensor.astype(np.float32) for name, tensor in tensors.items()}
    return write(path, tensors, architecture, describe)


@pytest.mark.usefixtures("llama_cpp")
@pytest.mark.parametrize(
    ("architecture", "experts"),
    [("llama", [4]), ("qwen3moe", [4]), ("qwen3", []), ("qwen2", [])],
)
def test_llama_cpp_computes_with_the_weights_that_we_decode(cli, tmp_path, architecture, experts):
    source = small_model(tmp_path / "a.gguf", architecture, experts)
    cli("convert", source, tmp_path / "fp4.gguf", "--to", "nvfp4")
    cli("convert", tmp_path / "fp4.gguf", tmp_path / "decoded.gguf", "--to", "f32")
    text = LICENCE.read_text()
    reference = llama_cpp_tools.Reference(tmp_path / "decoded.gguf", text, tmp_path / "run", 256, 1)
    assert reference.divergence(tmp_path / "fp4.gguf") < 0.1 * reference.divergence(source)


@pytest.mark.usefixtures("llama_cpp")
def test_a_quantized_lora_adapter_runs(cli, tmp_path):
    def describe(writer):
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        writer.add_float32("adapter.lora.alpha", 32)

    factors = {"blk.0.ffn_up.weight.lora_a": (32, 64), "blk.0.ffn_up.weight.lora_b": (128, 32)}
    factors = {name: weights(*shape) * 4 for name, shape in factors.items()}
    adapter = write(tmp_path / "lora.gguf", factors, describe=describe)
    assert types_after(cli, adapter, "q8_0") == ["Q8_0", "Q8_0"]
    model = small_model(tmp_path / "a.gguf", "llama", [])
    reference = llama_cpp_tools.Reference(model, LICENCE.read_text(), tmp_path / "run", 256, 1)
    reference.options += ["--lora", adapter]
    effect = reference.divergence(model)
    reference.expected = reference.predict(model)
    reference.options[-1] = tmp_path / "out.gguf"
    assert reference.divergence(model) < 0.01 * effect
