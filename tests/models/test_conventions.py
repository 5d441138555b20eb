"""Other tools' scaled weights decode to what their makers' decoders give."""

import json

import pytest
import torch
import transformers
from comfy_kitchen.backends.eager import quantization as kitchen
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from compressed_tensors.quantization import QuantizationArgs
from compressed_tensors.quantization.lifecycle.forward import dequantize
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import _convert_moe_packed_tensors

import narrowcast

E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def decoded(tmp_path, converted):
    """The one weight that some tensors stand for, in f32. `load` must agree."""

    def run(tensors, metadata=None):
        tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        save_file(tensors, tmp_path / "scaled.safetensors", metadata)
        [(name, weight)] = converted(tmp_path / "scaled.safetensors", "f32").items()
        if weight.ndim == 2:
            loaded = narrowcast.load(tmp_path / "scaled.safetensors", mmap=True)
            narrowcast.save(tmp_path / "saved.safetensors", loaded, force=True)
            for q in (loaded, narrowcast.load(tmp_path / "saved.safetensors")):
                assert torch.equal(torch.from_numpy(narrowcast.dequantize(q)), weight)
        return name, weight

    return run


def random_bytes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, dtype=torch.uint8)


def exponents(*shape):
    return random_bytes(*shape, low=115, high=125)


def marker(**description):
    return torch.tensor(list(json.dumps(description).encode()), dtype=torch.uint8)


def assert_is(found, name, expected):
    assert found[0] == name
    torch.testing.assert_close(found[1], expected, rtol=0, atol=0)


def test_mistral(decoded):
    codes, scale = torch.randn(40, 64).to(E4M3), torch.tensor(0.013).bfloat16()
    tensors = {"wq.weight": codes, "wq.qscale_weight": scale, "wq.qscale_act": scale * 2}
    assert_is(decoded(tensors), "wq.weight", codes.float() * scale.float())


@pytest.mark.parametrize("scale_name", ["w.weight_scale_inv", "w.scale"])
@pytest.mark.parametrize("scale_type", [torch.uint8, E8M0], ids=str)
@pytest.mark.parametrize("kind", ["fp8", "stacked fp8", "fp4", "stacked fp4"])
def test_deepseek(decoded, scale_name, scale_type, kind):
    experts = [3] * kind.startswith("stacked")
    if kind.endswith("fp8"):
        codes, scales = torch.randn(*experts, 384, 1152).to(E4M3), exponents(*experts, 3, 9)
    else:
        codes = random_bytes(*experts, 300, 576).view(torch.int8)
        scales = exponents(*experts, 300, 36)
    expected = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)
    found = decoded({"w.weight": codes, scale_name: scales.view(scale_type)})
    assert_is(found, "w.weight", expected)


def test_deepseek_with_blocks_that_the_weight_does_not_fill(decoded):
    codes, scales = torch.randn(2000, 192).to(E4M3), exponents(16, 2)
    each = scales.view(E8M0).float().repeat_interleave(128, 0).repeat_interleave(128, 1)
    found = decoded({"w.weight": codes, "w.weight_scale_inv": scales})
    assert_is(found, "w.weight", codes.float() * each[:2000, :192])


@pytest.mark.parametrize("shape", [(3, 40, 2), (2, 2100, 19)])
def test_gpt_oss(decoded, tmp_path, shape):
    blocks, scales = random_bytes(*shape, 16), exponents(*shape)
    expected = _convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    found = decoded({"e.down_proj_blocks": blocks, "e.down_proj_scales": scales})
    assert_is(found, "e.down_proj", expected)
    with pytest.raises(ValueError, match="exchanged axes"):
        narrowcast.load(tmp_path / "scaled.safetensors")
    found = decoded({"mlp2_weight.blocks": blocks, "mlp2_weight.scales": scales})
    assert_is(found, "mlp2_weight", expected.transpose(1, 2))


def test_modelopt_is_rounded_once(decoded):
    codes, scales = random_bytes(700, 288), random_bytes(700, 36, high=127).view(E4M3)
    factor = torch.tensor(1.2345e-4)
    values = unpack_fp4_from_uint8(codes, 700, 576, torch.float64)
    exact = values * scales.double().repeat_interleave(16, 1) * factor.double()
    tensors = {"weight": codes, "weight_scale": scales, "weight_scale_2": factor}
    tensors["input_scale"] = factor * 2
    assert_is(decoded({f"w.{name}": tensors[name] for name in tensors}), "w.weight", exact.float())


def test_a_weight_of_zeros_may_have_the_factor_0(decoded):
    tensors = {"w.weight": random_bytes(2, 8), "w.weight_scale": torch.ones(2, 1).to(E4M3)}
    assert_is(
        decoded(tensors | {"w.weight_scale_2": torch.tensor(0.0)}), "w.weight", torch.zeros(2, 16)
    )


def integer_layer(codes, scales, zeros, bits, packed):
    tensors = {"weight_scale": scales}
    if packed:
        tensors["weight_packed"] = pack_to_int32(codes, bits)
        tensors["weight_shape"] = torch.tensor(codes.shape)
    else:
        tensors["weight"] = codes
    if zeros is not None:
        is_packed = packed and zeros.ndim == 2
        tensors["weight_zero_point"] = pack_to_int32(zeros, bits, 0) if is_packed else zeros
    return tensors


@pytest.mark.parametrize(("bits", "packed"), [(4, True), (8, True), (8, False)])
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(
    ("strategy", "columns", "scale_shape"),
    [("group", 1152, (301, 12)), ("channel", 1001, (301, 1)), ("tensor", 64, (1,))],
)
def test_integers(decoded, bits, packed, symmetric, strategy, columns, scale_shape):
    half = 1 << bits - 1
    codes = torch.randint(-half, half, (301, columns), dtype=torch.int8)
    scales = torch.rand(scale_shape).bfloat16()
    zeros = None if symmetric else torch.randint(-half, half, scale_shape, dtype=torch.int8)
    group = 96 if strategy == "group" else None
    args = QuantizationArgs(num_bits=bits, strategy=strategy, group_size=group, symmetric=symmetric)
    expected = dequantize(codes, scales.float(), zeros, args)
    tensors = integer_layer(codes, scales, zeros, bits, packed)
    assert_is(decoded({f"w.{name}": tensors[name] for name in tensors}), "w.weight", expected)


@pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=str)
def test_comfyui_fp8(decoded, dtype):
    codes, scale = torch.randn(30, 50).to(dtype), torch.tensor(0.0123)
    expected = kitchen.dequantize_per_tensor_fp8(codes, scale, torch.float32)
    name = str(dtype).removeprefix("torch.")
    new = {"m.w.weight": codes, "m.w.weight_scale": scale, "m.w.input_scale": scale * 2}
    old = {"m.w.weight": codes, "m.w.scale_weight": scale, "m.w.scale_input": scale * 2}
    listing = json.dumps({"layers": {"w": {"format": name}}})
    assert_is(decoded(new | {"m.w.comfy_quant": marker(format=name)}), "m.w.weight", expected)
    assert_is(decoded(new, {"_quantization_metadata": listing}), "m.w.weight", expected)
    assert_is(decoded(old | {"m.scaled_fp8": torch.zeros(2, dtype=dtype)}), "m.w.weight", expected)


@pytest.mark.parametrize("shape", [(32, 32), (416, 1120)])
def test_comfyui_blocks(decoded, shape):
    weight = torch.randn(shape) * torch.rand(shape[0], 1)
    codes, scales = kitchen.quantize_mxfp8(weight)
    tensors = {"w.weight": codes, "w.weight_scale": scales.view(torch.uint8)}
    found = decoded(tensors | {"w.comfy_quant": marker(format="mxfp8")})
    assert_is(found, "w.weight", kitchen.dequantize_mxfp8(codes, scales, torch.float32))

    # With a short factor, the maker's two roundings are none.
    factor = torch.tensor(3 / 2048)
    codes, scales = kitchen.quantize_nvfp4(weight, factor)
    tensors = {"w.weight": codes, "w.weight_scale": scales, "w.weight_scale_2": factor}
    found = decoded(tensors | {"w.comfy_quant": marker(format="nvfp4")})
    assert_is(found, "w.weight", kitchen.dequantize_nvfp4(codes, factor, scales, torch.float32))


@pytest.mark.parametrize(
    "quantize", [kitchen.quantize_int8_tensorwise, kitchen.quantize_int8_rowwise]
)
def test_comfyui_int8(decoded, quantize):
    codes, scale = quantize(torch.randn(30, 50))
    tensors = {"w.weight": codes, "w.weight_scale": scale}
    found = decoded(tensors | {"w.comfy_quant": marker(format="int8_tensorwise")})
    assert_is(found, "w.weight", kitchen.dequantize_int8_simple(codes, scale))


@pytest.mark.parametrize("size", [16, 64, None])
def test_comfyui_rotated_int8(decoded, size):
    codes, scale = kitchen.quantize_int8_convrot_weight(torch.randn(400, 768), size or 256)
    # With short scales, the maker's sums are exact.
    scale = scale.bfloat16().float()
    options = {"convrot_groupsize": size} if size else {}
    tensors = {"w.weight": codes, "w.weight_scale": scale}
    tensors["w.comfy_quant"] = marker(format="int8_tensorwise", convrot=True, **options)
    expected = kitchen.dequantize_int8_convrot_weight(codes, scale, size or 256)
    assert_is(decoded(tensors), "w.weight", expected)


@pytest.mark.parametrize(
    "description",
    [
        {"format": "convrot_w4a4"},
        {"convrot": True},
        {"format": "int8_tensorwise", "convrot": True, "convrot_groupsize": 32},
    ],
)
def test_other_rotations_are_refused_by_name(decoded, description):
    tensors = {"w.weight": torch.ones(4, 256, dtype=torch.int8), "w.weight_scale": torch.ones(4, 1)}
    with pytest.raises(ValueError, match=r"ComfyUI.*convrot"):
        decoded(tensors | {"w.comfy_quant": marker(**description)})


SMALL = {"vocab_size": 96, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 32}


def int4_layer(name, weight):
    groups = weight.float().unflatten(1, (-1, 64))
    scales = (groups.abs().amax(2) / 7).bfloat16()
    codes = (groups / scales[..., None]).round().clamp(-8, 7).flatten(1).to(torch.int8)
    layer = integer_layer(codes, scales, None, 4, True)
    return {name.removesuffix("weight") + part: layer[part] for part in layer}


def e8m0_layer(name, weight):
    scales = random_bytes(weight.shape[0] // 128, weight.shape[1] // 128, low=120, high=123)
    return {name: (weight * 64).to(E4M3), f"{name}_scale_inv": scales.view(E8M0)}


def gpt_oss_experts(name, weight):
    shape = weight.shape[0], weight.shape[2], weight.shape[1] // 32
    return {f"{name}_blocks": random_bytes(*shape, 16), f"{name}_scales": exponents(*shape) - 3}


INT4 = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 64, "symmetric": True}
MODELS = {
    "int4": (
        transformers.LlamaConfig(**SMALL),
        ("_proj.weight", int4_layer),
        {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "quantization_status": "compressed",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": INT4}},
            "ignore": ["lm_head"],
        },
    ),
    "e8m0": (
        transformers.LlamaConfig(**SMALL),
        ("_proj.weight", e8m0_layer),
        {"quant_method": "fp8", "weight_block_size": [128, 128], "scale_fmt": "ue8m0"},
    ),
    "gpt-oss": (
        transformers.GptOssConfig(**SMALL, num_local_experts=4, num_experts_per_tok=2),
        ("_proj", gpt_oss_experts),
        {"quant_method": "mxfp4"},
    ),
}


def write_model(folder, kind):
    config, (ending, quantize), quantization = MODELS[kind]
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    tensors = {}
    for name, weight in model.state_dict().items():
        tensors |= quantize(name, weight) if name.endswith(ending) else {name: weight}
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    settings = config.to_dict() | {"dtype": "bfloat16", "quantization_config": quantization}
    (folder / "config.json").write_text(json.dumps(settings))


def logits(folder):
    kind = transformers.AutoModelForCausalLM
    model, loading = kind.from_pretrained(folder, output_loading_info=True)
    assert not loading["missing_keys"]
    with torch.no_grad():
        return model(torch.arange(20)[None]).logits


@pytest.mark.parametrize("kind", MODELS)
def test_a_decoded_folder_computes_what_the_original_did(cli, tmp_path, kind):
    write_model(tmp_path / "scaled", kind)
    assert cli("inspect", tmp_path / "scaled")["problems"] == []
    cli("convert", tmp_path / "scaled", tmp_path / "plain", "--to", "bf16")
    assert "quantization_config" not in (tmp_path / "plain/config.json").read_text()
    assert torch.equal(logits(tmp_path / "plain"), logits(tmp_path / "scaled"))


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("scheme", ["fp8-block", "nvfp4"])
def test_one_pass_quantizes_as_two_through_f32_do(tmp_path, kind, scheme):
    scaled, wide, one, two = (tmp_path / name for name in ["scaled", "wide", "one", "two"])
    write_model(scaled, kind)
    report = narrowcast.convert(scaled, one, scheme)
    is_noted = any("quantized already" in note for note in report["notes"])
    assert is_noted == (kind != "gpt-oss")
    narrowcast.convert(scaled, wide, "f32")
    narrowcast.convert(wide, two, scheme, rest="bf16")
    first, second = (load_file(folder / "model.safetensors") for folder in (one, two))
    assert first.keys() == second.keys()
    assert all(torch.equal(first[name].float(), second[name].float()) for name in first)
    assert torch.equal(logits(one), logits(two))
