"""A lone file is quantized in ComfyUI's layout, which comfy-kitchen decodes."""

import json

import pytest
import torch
from comfy_kitchen.backends.eager import quantization as kitchen
from safetensors.torch import load_file, save_file

import narrowcast

# For each family: a prefix, the layers that get 4 bits, those that get 8, and the other matrices.
FAMILIES = {
    "flux": (
        "",
        """double_blocks.0.img_attn.qkv double_blocks.0.txt_attn.proj double_blocks.1.img_mlp.0
        double_blocks.1.txt_mlp.2 single_blocks.7.linear1 single_blocks.7.linear2""",
        "double_blocks.0.img_mod.lin single_blocks.7.modulation.lin",
        """img_in txt_in time_in.in_layer vector_in.out_layer final_layer.linear
        final_layer.adaLN_modulation.1""",
    ),
    "sd3": (
        "model.diffusion_model.",
        """joint_blocks.0.x_block.attn.qkv joint_blocks.0.x_block.attn2.proj
        joint_blocks.3.context_block.mlp.fc1""",
        "joint_blocks.0.x_block.adaLN_modulation.1",
        "context_embedder t_embedder.mlp.0 y_embedder.mlp.2 final_layer.linear",
    ),
    "sdxl": (
        "",
        """model.diffusion_model.input_blocks.4.1.transformer_blocks.0.attn1.to_q
        model.diffusion_model.middle_block.1.transformer_blocks.1.attn2.to_out.0
        model.diffusion_model.output_blocks.2.1.transformer_blocks.9.ff.net.0.proj""",
        "model.diffusion_model.input_blocks.4.1.transformer_blocks.0.attn2.to_k",
        """model.diffusion_model.time_embed.0 model.diffusion_model.label_emb.0.0
        model.diffusion_model.input_blocks.4.0.emb_layers.1
        first_stage_model.decoder.blocks.0.attn.to_q
        conditioner.embedders.0.transformer.text_model.encoder.layers.0.mlp.fc1""",
    ),
    "wan": (
        "",
        "blocks.0.self_attn.q blocks.0.cross_attn.k_img blocks.1.ffn.0 vace_blocks.0.self_attn.o",
        "",
        "text_embedding.0 time_embedding.2 time_projection.1 head.head img_emb.proj.1",
    ),
    "qwen-image": (
        "",
        """transformer_blocks.0.attn.to_q transformer_blocks.0.attn.add_k_proj
        transformer_blocks.0.attn.to_add_out transformer_blocks.1.txt_mlp.net.0.proj""",
        "transformer_blocks.0.img_mod.1 transformer_blocks.0.txt_mod.1",
        "img_in proj_out norm_out.linear time_text_embed.timestep_embedder.linear_1",
    ),
    "hidream": (
        "",
        """double_stream_blocks.0.block.attn1.to_q_t double_stream_blocks.0.block.ff_t.w2
        single_stream_blocks.1.block.ff_i.experts.3.w1""",
        "double_stream_blocks.0.block.adaLN_modulation.1",
        "caption_projection.0.linear single_stream_blocks.1.block.ff_i.gate",
    ),
    "auraflow": (
        "",
        "double_layers.0.attn.w1q double_layers.0.mlpX.c_fc1 single_layers.2.mlp.c_proj",
        "double_layers.0.modC.1 double_layers.0.modX.1 single_layers.2.modCX.1",
        "cond_seq_linear init_x_linear modF.1",
    ),
    "kandinsky": (
        "",
        """visual_transformer_blocks.0.cross_attention.to_query
        text_transformer_blocks.1.feed_forward.in_layer""",
        "visual_transformer_blocks.0.visual_modulation.out_layer",
        "visual_embeddings.in_layer out_layer.out_layer",
    ),
    "cascade": (
        "",
        "down_blocks.1.0.channelwise.4 up_blocks.0.2.attention.attn.out_proj",
        "down_blocks.1.0.channelwise.0",
        "clip_mapper down_blocks.1.1.mapper",
    ),
    "stable-audio": (
        "model.model.",
        "transformer.layers.1.self_attn.to_qkv transformer.layers.0.ff.ff.2",
        "transformer.layers.0.self_attn.to_qkv",
        "to_cond_embed.0",
    ),
    "t5": (
        "",
        "encoder.block.0.layer.0.SelfAttention.q encoder.block.0.layer.1.DenseReluDense.wi_0",
        "encoder.block.23.layer.1.DenseReluDense.wi_1",
        """shared encoder.embed_tokens
        encoder.block.0.layer.0.SelfAttention.relative_attention_bias""",
    ),
    "llama": (
        "",
        "model.layers.0.self_attn.q_proj model.layers.0.mlp.gate_proj model.layers.1.mlp.down_proj",
        "",
        "model.embed_tokens lm_head visual.blocks.0.attn.qkv",
    ),
}
SCHEMES = {"fp8-tensor": "float8_e4m3fn", "mxfp8": "mxfp8", "nvfp4": "nvfp4"}


def write(path, shapes, dtype=torch.bfloat16):
    torch.manual_seed(0)
    tensors = {name: (torch.randn(shape) * 0.02).to(dtype) for name, shape in shapes.items()}
    save_file(tensors, path)
    return tensors


def as_comfyui_loads(tensors, layer):
    """Takes a layer's tensors out, and decodes them."""
    marker = json.loads(bytes(tensors.pop(f"{layer}.comfy_quant").tolist()))
    kind = marker["format"]
    codes, scales = tensors.pop(f"{layer}.weight"), tensors.pop(f"{layer}.weight_scale")
    if kind == "nvfp4":
        factor = tensors.pop(f"{layer}.weight_scale_2")
        assert (codes.dtype, factor.dtype, factor.shape) == (torch.uint8, torch.float32, ())
        return kind, kitchen.dequantize_nvfp4(codes, factor, scales, torch.float32)
    assert codes.dtype == torch.float8_e4m3fn
    if kind == "mxfp8":
        scales = scales.view(torch.float8_e8m0fnu)
        return kind, kitchen.dequantize_mxfp8(codes, scales, torch.float32)
    assert (scales.dtype, scales.shape) == (torch.float32, ())
    assert marker["full_precision_matrix_mult"]  # Without it, inputs are clipped at 448.
    return kind, kitchen.dequantize_per_tensor_fp8(codes, scales, torch.float32)


@pytest.mark.parametrize("family", FAMILIES)
def test_only_the_blocks_linear_weights_are_quantized(cli, tmp_path, family):
    prefix, *lists = FAMILIES[family]
    linear, wider, others = ([prefix + name for name in names.split()] for names in lists)
    shapes = {f"{layer}.weight": (32, 64) for layer in linear + wider + others}
    shapes |= {name: (10240, 64) for name in shapes if "wi_1" in name}  # It tells XXL by these.
    shapes |= {f"{layer}.bias": (32,) for layer in linear}
    original = write(tmp_path / "a.safetensors", shapes)
    report = cli("convert", tmp_path / "a.safetensors", tmp_path / "b.safetensors", "--to", "nvfp4")
    assert report["loaders"] == ["comfyui"]
    written = load_file(tmp_path / "b.safetensors")
    for layer in linear + wider:
        kind = as_comfyui_loads(written, layer)[0]
        assert kind == ("nvfp4" if layer in linear else "float8_e4m3fn"), layer
        del original[f"{layer}.weight"]
    assert written.keys() == original.keys()
    assert all(torch.equal(written[name], original[name]) for name in original)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("shape", [(32, 32), (416, 1120), (160, 8352)])
def test_comfy_kitchen_decodes_what_the_library_quantized(tmp_path, converted, scheme, shape):
    layer, target = "blocks.0.ffn.0", tmp_path / "b.safetensors"
    [weight] = write(tmp_path / "a.safetensors", {f"{layer}.weight": shape}).values()
    narrowcast.convert(tmp_path / "a.safetensors", target, scheme)
    kind, found = as_comfyui_loads(load_file(target), layer)
    assert kind == SCHEMES[scheme]
    codes = narrowcast.quantize(weight, scheme, scale_rule=None if "-" in scheme else "best")
    expected = torch.as_tensor(narrowcast.dequantize(codes, "f32"))
    # NVFP4's factor is the global scale's reciprocal, and comfy-kitchen rounds twice.
    tolerance = 3e-7 * (scheme == "nvfp4")
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=0)
    [ours] = converted(target, "f32").values()
    torch.testing.assert_close(found, ours, rtol=tolerance, atol=0)


def test_rows_that_cannot_be_rotated_get_plain_int8(cli, tmp_path):
    shapes = {"blocks.0.ffn.0.weight": (8, 512), "blocks.0.ffn.2.weight": (8, 320)}
    source, target = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    original = write(source, shapes)["blocks.0.ffn.2.weight"].float()
    report = cli("convert", source, target, "--to", "int8-convrot")
    assert [tensor["to"] for tensor in report["tensors"]] == ["int8-convrot", "int8-channel"]
    written = {name[15:]: it for name, it in load_file(target).items() if "ffn.2" in name}
    assert json.loads(bytes(written["comfy_quant"].tolist())) == {"format": "int8_tensorwise"}
    found = kitchen.dequantize_int8_simple(written["weight"], written["weight_scale"])
    assert (found - original).norm() < 0.01 * original.norm()


def test_keep_set_and_rest(cli, tmp_path):
    key = "input_blocks.4.1.transformer_blocks.0.attn2.to_k"
    layers = ["blocks.0.ffn.0", "blocks.0.ffn.2", "blocks.1.ffn.0", "img_in", "txt_in", key]
    shapes = {f"{layer}.weight": (32, 64) for layer in layers} | {"blocks.2.ffn.0.weight": (24, 64)}
    write(tmp_path / "a.safetensors", shapes, torch.float32)
    options = ["--to", "nvfp4", "--keep", "blocks.1.*", "--rest", "bf16"]
    options += ["--set", "*ffn.2*=fp8-tensor", "--set", "txt_in*=mxfp8"]
    report = cli("convert", tmp_path / "a.safetensors", tmp_path / "b.safetensors", *options)
    formats = {tensor["name"]: tensor["to"] for tensor in report["tensors"]}
    expected = ["nvfp4", "fp8-tensor", "f32", "bf16", "mxfp8", "fp8-tensor", "fp8-tensor"]
    assert [formats[name] for name in shapes] == expected
    written = load_file(tmp_path / "b.safetensors")
    assert as_comfyui_loads(written, "blocks.0.ffn.2")[0] == "float8_e4m3fn"
    assert as_comfyui_loads(written, "txt_in")[0] == "mxfp8"


def test_a_ckpt_and_a_quantized_file_are_inputs_too(cli, tmp_path):
    weight = torch.randn(1056, 1280).T
    torch.save({"state_dict": {"blocks.0.ffn.0.weight": weight}}, tmp_path / "a.ckpt")
    cli("convert", tmp_path / "a.ckpt", tmp_path / "b.safetensors", "--to", "fp8-tensor")
    cli("convert", tmp_path / "b.safetensors", tmp_path / "c.safetensors", "--to", "nvfp4")
    written = load_file(tmp_path / "c.safetensors")
    kind, found = as_comfyui_loads(written, "blocks.0.ffn.0")
    assert (kind, written) == ("nvfp4", {})
    assert (found - weight).norm() < 0.11 * weight.norm()


def test_plain_fp8_is_quantized_from_its_values(cli, tmp_path):
    source, target = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    [codes] = write(source, {"blocks.0.ffn.0.weight": (32, 64)}, torch.float8_e4m3fn).values()
    cli("convert", source, target, "--to", "mxfp8")
    again = narrowcast.quantize(codes.float(), "mxfp8", scale_rule="best")
    expected = narrowcast.dequantize(again, "f32")
    assert torch.equal(as_comfyui_loads(load_file(target), "blocks.0.ffn.0")[1], expected)


@pytest.mark.parametrize(
    ("layers", "cause", "way_out"),
    [
        ("single_transformer_blocks.0.attn.to_q", "diffusers' names", "mxfp8 --for diffusers"),
        ("noise_refiner.0.attention.to_k", "diffusers' names", "mxfp8 --for diffusers"),
        ("pos_embed.proj transformer_blocks.0.ff.net.2", "diffusers'", "mxfp8 --for diffusers"),
        ("controlnet_blocks.0 double_blocks.0.img_mlp.0", "ControlNet", "mxfp8 --for diffusers"),
        ("encoder.block.0.layer.0.SelfAttention.k", "every T5 but XXL", "bf16"),
        ("decoder.conv_in", "outside the blocks", "bf16"),
    ],
)
def test_what_comfyui_would_not_load_is_refused(refusal, tmp_path, layers, cause, way_out):
    source, target = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    write(source, {f"{layer}.weight": (32, 64) for layer in layers.split()})
    message = refusal("convert", source, target, "--to", "mxfp8")
    assert cause in message
    assert message.strip().endswith(f"--to {way_out}")


def test_bare_fp8_is_widened_only_for_diffusers(cli, tmp_path):
    shapes = {"blocks.0.ffn.0.weight": (32, 64), "head.weight": (32, 64)}
    write(tmp_path / "a.safetensors", shapes, torch.float8_e4m3fn)
    for loader, dtype in {"comfyui": torch.float8_e4m3fn, "diffusers": torch.bfloat16}.items():
        target = tmp_path / f"{loader}.safetensors"
        cli("convert", tmp_path / "a.safetensors", target, "--to", "nvfp4", "--for", loader)
        assert load_file(target)["head.weight"].dtype == dtype
