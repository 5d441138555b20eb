"""Single files and pipelines run in diffusers, and compute with the weights that we decode."""

import shlex
import subprocess

import diffusers
import gguf
import pytest
import torch
import transformers
from diffusers import ComfyQuantizationConfig
from safetensors.torch import save_file

FLUX = {"num_layers": 1, "num_single_layers": 1, "attention_head_dim": 128, "in_channels": 16}
FLUX |= {"num_attention_heads": 2, "joint_attention_dim": 32, "pooled_projection_dim": 32}
AURAFLOW = {"num_mmdit_layers": 1, "num_single_dit_layers": 1, "attention_head_dim": 128}
AURAFLOW |= {"num_attention_heads": 2, "joint_attention_dim": 32, "caption_projection_dim": 256}
AURAFLOW |= {"sample_size": 8, "pos_embed_max_size": 16}
HIDREAM = {"num_layers": 1, "num_single_layers": 1, "num_attention_heads": 2, "patch_size": 2}
HIDREAM |= {"in_channels": 4, "caption_channels": [32, 32], "text_emb_dim": 32}
HIDREAM |= {"axes_dims_rope": (64, 32, 32), "max_resolution": (8, 8), "llama_layers": (0, 1)}
CASCADE = {"in_channels": 4, "out_channels": 4, "conditioning_dim": 256, "clip_seq": 1}
CASCADE |= {"block_out_channels": (256,), "num_attention_heads": (2,), "dropout": (0.0,)}
CASCADE |= {"down_num_layers_per_block": (1,), "up_num_layers_per_block": (1,)}
CASCADE |= {"down_blocks_repeat_mappers": (1,), "up_blocks_repeat_mappers": (1,)}
CASCADE |= {"clip_text_pooled_in_channels": 32, "self_attn": True}
CASCADE |= {"block_types_per_layer": (("SDCascadeResBlock", "SDCascadeAttnBlock"),)}
TIME = torch.tensor([0.5])
# A class, its config, and its inputs or their shapes.
FAMILIES = {
    "flux": (
        "FluxTransformer2DModel",
        FLUX,
        {"hidden_states": (1, 16, 16), "encoder_hidden_states": (1, 8, 32), "timestep": TIME}
        | {"pooled_projections": (1, 32), "img_ids": (16, 3), "txt_ids": (8, 3)},
    ),
    "auraflow": (
        "AuraFlowTransformer2DModel",
        AURAFLOW,
        {"hidden_states": (1, 4, 8, 8), "encoder_hidden_states": (1, 8, 32), "timestep": TIME},
    ),
    "hidream": (
        "HiDreamImageTransformer2DModel",
        HIDREAM,
        {"hidden_states": (1, 4, 8, 8), "timesteps": TIME, "pooled_embeds": (1, 32)}
        | {"encoder_hidden_states_t5": (1, 8, 32), "encoder_hidden_states_llama3": (2, 1, 8, 32)},
    ),
    "cascade": (
        "StableCascadeUNet",
        CASCADE,
        {"sample": (1, 4, 4, 4), "timestep_ratio": TIME, "clip_text_pooled": (1, 1, 32)},
    ),
}


def distance(result, expected):
    return (result.float() - expected.float()).norm() / expected.float().norm()


def run(model, inputs):
    torch.manual_seed(1)
    given = {key: torch.randn(it) if isinstance(it, tuple) else it for key, it in inputs.items()}
    given = {key: it.bfloat16() if torch.is_tensor(it) else it for key, it in given.items()}
    with torch.no_grad():
        return model(**given, return_dict=False)[0]


def make(kind, config):
    torch.manual_seed(0)
    model = getattr(diffusers, kind)(**config).eval()
    for weight in model.parameters():  # Some start as zeros, which would hide all before them.
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=weight[0].numel() ** -0.5)
    return model


@pytest.mark.parametrize("scheme", ["fp8-tensor", "int8-convrot", "mxfp8", "nvfp4"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_sharded_model_becomes_one_file_that_diffusers_runs(cli, tmp_path, family, scheme):
    kind, config, inputs = FAMILIES[family]
    original, folder = make(kind, config), tmp_path / "original"
    kind = type(original)
    scaled, decoded = tmp_path / "scaled.safetensors", tmp_path / "decoded.safetensors"
    original.save_pretrained(folder, max_shard_size="2MB")
    report = cli("convert", folder, scaled, "--to", scheme)
    assert report["loaders"] == ["diffusers"]
    assert report["output_bytes"] < 0.33 * report["input_bytes"]

    cli("convert", scaled, decoded, "--to", "bf16")
    options = {"config": str(folder), "dtype": torch.bfloat16}
    expected = run(kind.from_single_file(str(decoded), **options), inputs)
    options["quantization_config"] = ComfyQuantizationConfig()
    result = run(kind.from_single_file(str(scaled), **options), inputs)
    # All but fp8-tensor have their inputs rounded too. A scale that is lost gives 1 or more.
    assert distance(result, expected) < {"fp8-tensor": 0.02, "nvfp4": 0.25}.get(scheme, 0.08)


@pytest.fixture
def pipeline(tmp_path):
    torch.manual_seed(0)
    blocks = {"block_out_channels": (32,), "layers_per_block": 1}
    text = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    text = transformers.CLIPTextConfig(vocab_size=8, num_attention_heads=2, **text)
    vocabulary = {"<|startoftext|>": 0, "<|endoftext|>": 1, "a</w>": 2}
    diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(**blocks),
        text_encoder=transformers.CLIPTextModel(text),
        tokenizer=transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=8),
        unet=diffusers.UNet2DConditionModel(
            sample_size=8,
            down_block_types=["CrossAttnDownBlock2D"],
            up_block_types=["CrossAttnUpBlock2D"],
            cross_attention_dim=64,
            **blocks,
        ),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(tmp_path / "pipeline")
    return tmp_path / "pipeline"


def draw(folder, **parts):
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder, **parts)
    options = {"num_inference_steps": 2, "output_type": "pt", "generator": torch.manual_seed(0)}
    return pipeline("a", **options).images


@pytest.mark.parametrize("recipe", ["f16", "bf16 --set text_encoder/*_proj*=fp8-channel"])
def test_a_pipeline_shrinks_and_draws_the_same(cli, pipeline, tmp_path, recipe):
    report = cli("convert", pipeline, tmp_path / "small", "--to", *recipe.split())
    assert report["output_bytes"] < 0.55 * report["input_bytes"]
    assert distance(draw(tmp_path / "small"), draw(pipeline)) < 0.03


def test_a_pipeline_with_a_scheme_is_refused_with_the_command_for_a_file(
    refusal, pipeline, tmp_path
):
    message = refusal("convert", pipeline, tmp_path / "small", "--to", "fp8-channel")
    assert "diffusers loads scales from a single file" in message
    command = shlex.split(message.split("this works: ")[1])
    assert command[2:4] == [str(pipeline / "unet"), str(tmp_path / "small.safetensors")]
    subprocess.run(command, check=True, capture_output=True)

    options = {"config": str(pipeline), "subfolder": "unet", "dtype": torch.bfloat16}
    options["quantization_config"] = ComfyQuantizationConfig()
    unet = diffusers.UNet2DConditionModel.from_single_file(command[3], **options)
    expected = draw(pipeline, dtype=torch.bfloat16)
    assert 0 < distance(draw(pipeline, unet=unet, dtype=torch.bfloat16), expected) < 0.05


TEXT = {"encoder_hidden_states": (1, 8, 32), "timestep": TIME}
WAN = {"num_attention_heads": 2, "text_dim": 32, "ffn_dim": 256, "num_layers": 1, "freq_dim": 32}
QWEN = {"num_layers": 1, "num_attention_heads": 2, "joint_attention_dim": 32, "in_channels": 16}
SD3 = {"sample_size": 8, "num_layers": 2, "attention_head_dim": 128, "num_attention_heads": 2}
SD3 |= {"joint_attention_dim": 32, "caption_projection_dim": 256, "pooled_projection_dim": 32}
UNET = {"block_out_channels": (256,), "layers_per_block": 1, "cross_attention_dim": 32}
UNET |= {"down_block_types": ["CrossAttnDownBlock2D"], "up_block_types": ["CrossAttnUpBlock2D"]}
# By `general.architecture`.
IN_GGUF = {
    "flux": FAMILIES["flux"],
    "aura": FAMILIES["auraflow"],
    "hidream": FAMILIES["hidream"],
    "stable_cascade": FAMILIES["cascade"],
    "wan": ("WanTransformer3DModel", WAN, TEXT | {"hidden_states": (1, 16, 1, 4, 4)}),
    "qwen_image": (
        "QwenImageTransformer2DModel",
        QWEN,
        TEXT | {"hidden_states": (1, 16, 16), "img_shapes": [[(1, 4, 4)]]},
    ),
    "sd3": (
        "SD3Transformer2DModel",
        SD3 | {"pos_embed_max_size": 20},
        TEXT | {"hidden_states": (1, 16, 8, 8), "pooled_projections": (1, 32)},
    ),
    "sd1": ("UNet2DConditionModel", UNET, TEXT | {"sample": (1, 4, 4, 4)}),
}


def check_gguf_runs(cli, family, source, folder, to):
    """Gives the report, and the output of the decoded model."""
    kind, _, inputs = IN_GGUF[family]
    kind, path, decoded = getattr(diffusers, kind), folder / "a.gguf", folder / "b.safetensors"
    report = cli("convert", source, path, "--to", to, "--force")
    reader = gguf.GGUFReader(path)
    assert reader.fields["general.architecture"].contents() == family
    for tensor in reader.tensors:
        if len(tensor.shape) != 2 or "block" not in tensor.name:
            assert tensor.tensor_type.name in ("F16", "F32"), tensor.name

    cli("convert", path, decoded, "--to", "f32", "--force")
    options = {"config": str(folder / "original"), "dtype": torch.bfloat16}
    expected = run(kind.from_single_file(str(decoded), **options), inputs)
    options["quantization_config"] = diffusers.GGUFQuantizationConfig(compute_dtype=torch.bfloat16)
    assert distance(run(kind.from_single_file(str(path), **options), inputs), expected) < 0.02
    return report, expected


@pytest.mark.parametrize("family", IN_GGUF)
def test_a_model_becomes_gguf_that_diffusers_runs(cli, tmp_path, family):
    original = make(*IN_GGUF[family][:2]).bfloat16()
    original.save_pretrained(tmp_path / "original", max_shard_size="2MB")
    report, result = check_gguf_runs(cli, family, tmp_path / "original", tmp_path, "q4_k")
    assert "diffusers" in report["loaders"]
    assert "q4_k" in [tensor["to"] for tensor in report["tensors"]]
    assert 0 < distance(result, run(original, IN_GGUF[family][2])) < 0.3


WAN_NAMES = {
    "condition_embedder.time_embedder.linear_1": "time_embedding.0",
    "condition_embedder.time_embedder.linear_2": "time_embedding.2",
    "condition_embedder.text_embedder.linear_1": "text_embedding.0",
    "condition_embedder.text_embedder.linear_2": "text_embedding.2",
    "condition_embedder.time_proj": "time_projection.1",
    "0.scale_shift_table": "0.modulation",
    "scale_shift_table": "head.modulation",
    "proj_out": "head.head",
    "attn1": "self_attn",
    "attn2": "cross_attn",
    "to_out.0": "o",
    ".to_": ".",
    "net.0.proj": "0",
    "net.2": "2",
    "norm2": "norm3",
}


@pytest.mark.parametrize("to", ["q4_k", "bf16"])
def test_a_checkpoint_for_comfyui_becomes_gguf(cli, refusal, tmp_path, to):
    original, source = make(*IN_GGUF["wan"][:2]), tmp_path / "wan.safetensors"
    original.save_config(tmp_path / "original")
    tensors = {"vae.decoder.conv.weight": torch.ones(4, 4)}
    for name, tensor in original.state_dict().items():
        for old, new in WAN_NAMES.items():
            name = name.replace(old, new)
        plain = torch.float8_e4m3fn if name.endswith("ffn.0.weight") else torch.bfloat16
        tensors[f"model.diffusion_model.{name}"] = tensor.to(plain)
    save_file(tensors, source)
    report, result = check_gguf_runs(cli, "wan", source, tmp_path, to)
    assert distance(result, run(original.bfloat16(), IN_GGUF["wan"][2])) < 0.3
    assert report["loaders"] == ["comfyui", "diffusers"]
    fates = {it["name"].removeprefix("model.diffusion_model."): it for it in report["tensors"]}
    assert fates["vae.decoder.conv.weight"]["fate"] == "dropped"
    assert [fates[f"blocks.0.{name}"]["to"] for name in ["ffn.0.weight", "modulation"]] == [
        to,
        "f32",
    ]

    out = tmp_path / "out.gguf"
    assert cli("convert", source, out, "--size", "2MB", "--dry-run")["output_bytes"] <= 2e6
    assert "no FP4" in refusal("convert", source, out, "--to", "nvfp4")
    assert "no diffusion" in refusal("convert", source, out, "--to", to, "--for", "llama.cpp")
