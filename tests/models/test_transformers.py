"""Converted models load in transformers and compute nearly what the originals do."""

import json
import random
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

TEXT = (
    "The river rises in the mountains and flows north for three hundred miles before it reaches "
    "the sea. Along the way it passes farms, forests and two large cities, which take their water "
    "from it. In spring the snow melts, and the river often floods the valley."
)
# About twice what each scheme gives. A wrong layout or config gives 5 or more, or NaN.
MOST_DIVERGENCE = {
    "fp8-tensor": 0.04,
    "fp8-channel": 0.04,
    "fp8-block": 0.04,
    "mxfp8": 0.04,
    "mxfp4": 0.8,
    "nvfp4": 0.4,
    "int8-channel": 0.01,
    "int4": 0.8,
}


def predict(model, ids):
    with torch.no_grad():
        return model(ids).logits[0].float().log_softmax(-1)


def divergence(result, reference):
    return torch.nn.functional.kl_div(result, reference, reduction="batchmean", log_target=True)


def load(kind, folder):
    model, loading = kind.from_pretrained(folder, output_loading_info=True)
    assert not loading["missing_keys"]
    return model


@pytest.fixture(scope="module")
def smollm(download):
    folder = download("HuggingFaceTB/SmolLM2-135M-Instruct")
    ids = AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return folder, ids, predict(model, ids)


@pytest.mark.parametrize("scheme", MOST_DIVERGENCE)
def test_quantized_smollm_predicts_like_the_original(cli, smollm, tmp_path, scheme):
    folder, ids, reference = smollm
    report = cli("convert", folder, tmp_path / "scaled", "--to", scheme)
    quantized = [tensor["name"] for tensor in report["tensors"] if tensor["fate"] == "quantized"]
    assert len(quantized) == 30 * 7
    model = load(AutoModelForCausalLM, tmp_path / "scaled")
    assert 0 < divergence(predict(model, ids), reference) < MOST_DIVERGENCE[scheme]

    # The loader rounds NVFP4's scale to bf16 before it multiplies, and so may be a step off.
    cli("convert", tmp_path / "scaled", tmp_path / "decoded", "--to", "bf16")
    ours, theirs = load_file(tmp_path / "decoded/model.safetensors"), model.state_dict()
    for name in quantized[::15]:
        tolerance = 2**-7 if scheme == "nvfp4" else 0
        torch.testing.assert_close(theirs[name], ours[name], rtol=tolerance, atol=0)
    assert (tmp_path / "decoded/config.json").read_bytes() == (folder / "config.json").read_bytes()


def test_a_second_scheme_for_one_kind_of_layer_lowers_the_divergence(cli, smollm, tmp_path):
    folder, ids, reference = smollm

    def divergence_with(*recipe):
        cli("convert", folder, tmp_path / "scaled", "--to", "nvfp4", "--force", *recipe)
        return divergence(predict(load(AutoModelForCausalLM, tmp_path / "scaled"), ids), reference)

    assert divergence_with("--set", "*down_proj*=fp8-channel") < 0.85 * divergence_with()


def test_distilgpt2_in_bf16_is_what_torch_would_give(cli, download, tmp_path):
    folder = download("distilbert/distilgpt2")
    cli("convert", folder / "model.safetensors", tmp_path / "out.safetensors", "--to", "bf16")
    ours, original = (
        load_file(tmp_path / "out.safetensors"),
        load_file(folder / "model.safetensors"),
    )
    assert ours.keys() == original.keys()
    assert all(torch.equal(ours[name], original[name].bfloat16()) for name in original)

    cli("convert", folder, tmp_path / "model", "--to", "f16")
    assert load(AutoModelForCausalLM, tmp_path / "model").dtype == torch.float16


SMALL = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
IDS = {"input_ids": torch.arange(3, 15)[None]}
# The class that saves a model, the class that loads it, its config and its inputs.
ARCHITECTURES = {
    "llama": ("LlamaForCausalLM", "LlamaForCausalLM", SMALL | {"tie_word_embeddings": True}, IDS),
    "bert": ("BertForPreTraining", "BertForPreTraining", SMALL, IDS),
    "bert-without-head": ("BertForPreTraining", "AutoModel", SMALL, IDS),
    "t5": (
        "T5ForConditionalGeneration",
        "T5ForConditionalGeneration",
        {"d_model": 64, "d_ff": 96, "d_kv": 32, "num_layers": 1, "num_heads": 2},
        IDS | {"decoder_input_ids": IDS["input_ids"]},
    ),
}


@pytest.mark.parametrize("scheme", ["fp8-channel", "mxfp8", "nvfp4"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_sharded_f32_models_of_other_kinds_load(cli, tmp_path, architecture, scheme):
    saver, loader, config, inputs = ARCHITECTURES[architecture]
    saver, loader = getattr(transformers, saver), getattr(transformers, loader)
    torch.manual_seed(0)
    original = saver(saver.config_class(vocab_size=100, **config))
    original.save_pretrained(tmp_path / "original", max_shard_size="50KB")
    cli("convert", tmp_path / "original", tmp_path / "scaled", "--to", scheme)
    cli("convert", tmp_path / "scaled", tmp_path / "decoded", "--to", "f32")
    with torch.no_grad():
        result = load(loader, tmp_path / "scaled")(**inputs)[0].float()
        expected = load(loader, tmp_path / "decoded")(**inputs)[0]
    assert (result - expected).norm() < 0.03 * expected.norm()


def distance_from_our_decoding(cli, kind, folder, inputs):
    decoded = folder.with_name(f"{folder.name}-decoded")
    cli("convert", folder, decoded, "--to", "f32", "--force")
    with torch.no_grad():
        result, expected = (load(kind, each)(**inputs)[0].float() for each in (folder, decoded))
    return (result - expected).norm() / expected.norm()


def loading_error(cli, tmp_path, original, inputs, *options):
    original.save_pretrained(tmp_path / "original")
    cli("convert", tmp_path / "original", tmp_path / "scaled", *options)
    return distance_from_our_decoding(cli, type(original), tmp_path / "scaled", inputs)


# 32 does not divide the columns of the tower's fc2, so that is left alone.
TOWER = SMALL | {"intermediate_size": 48, "image_size": 16, "patch_size": 8}


@pytest.mark.parametrize(
    "recipe",
    [
        "--keep *language*q_proj*",
        "--keep *language*q_proj* --set *vision*k_proj*=fp8-channel",
        "--keep *vision*q_proj* --set *language*k_proj*=fp8-channel",
    ],
)
@pytest.mark.parametrize(
    ("kind", "config"),
    [("Gemma3", {"mm_tokens_per_image": 4}), ("Llava", {"vision_feature_layer": -1})],
)
def test_skipped_layers_load_where_the_loader_renames_them(cli, tmp_path, kind, config, recipe):
    kind = getattr(transformers, f"{kind}ForConditionalGeneration")
    text = SMALL | {"vocab_size": 100, "num_key_value_heads": 2, "head_dim": 32}
    torch.manual_seed(0)
    original = kind(
        kind.config_class(
            text_config=text, vision_config=TOWER.copy(), image_token_index=99, **config
        )
    )
    inputs = {
        "input_ids": torch.tensor([[3, 4, 99, 99, 99, 99, 5, 6]]),
        "pixel_values": torch.randn(1, 3, 16, 16),
    }
    options = f"--to mxfp8 --for transformers {recipe}".split()
    assert loading_error(cli, tmp_path, original.bfloat16(), inputs, *options) < 0.03


WIDE = SMALL | {"vocab_size": 100, "hidden_size": 256, "intermediate_size": 256}
# Large weights make a layer that is loaded wrongly show in the output.
WIDE |= {"initializer_range": 0.05, "num_key_value_heads": 2}
MODELS = {
    "llama": ("LlamaForCausalLM", WIDE),
    "tied-llama": ("LlamaForCausalLM", WIDE | {"tie_word_embeddings": True}),
    "ragged-llama": ("LlamaForCausalLM", WIDE | {"intermediate_size": 192}),
    "mixtral": ("MixtralForCausalLM", WIDE | {"num_local_experts": 2}),
    "qwen2-moe": (
        "Qwen2MoeForCausalLM",
        WIDE
        | {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
        | {"shared_expert_intermediate_size": 64},
    ),
    "kimi-linear": (
        "KimiLinearForCausalLM",
        WIDE
        | {"num_hidden_layers": 2, "num_local_experts": 2, "num_experts_per_tok": 2}
        | {"moe_intermediate_size": 64, "linear_num_heads": 2, "linear_head_dim": 32}
        | {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
        | {"layer_types": ["linear_attention", "full_attention"]},
    ),
    "llama4": ("Llama4ForCausalLM", WIDE | {"num_local_experts": 2, "intermediate_size_mlp": 64}),
    "mamba": ("MambaForCausalLM", {"vocab_size": 100, "hidden_size": 64, "num_hidden_layers": 1}),
    "falcon": ("FalconForCausalLM", WIDE),
    "ctrl": ("CTRLLMHeadModel", {"vocab_size": 100, "n_embd": 64, "dff": 64, "n_layer": 1}),
    "longt5": (
        "LongT5EncoderModel",
        {"vocab_size": 100, "d_model": 64, "d_ff": 64, "d_kv": 2, "num_layers": 1, "num_heads": 32}
        | {"encoder_attention_type": "transient-global", "global_block_size": 4},
    ),
    "nomic-bert": ("NomicBertModel", WIDE),
    "roberta": ("RobertaModel", WIDE),
    "gpt2": ("GPT2LMHeadModel", {"vocab_size": 100, "n_embd": 128, "n_layer": 2, "n_head": 2}),
    "deep-mixtral": ("MixtralForCausalLM", WIDE | {"num_local_experts": 2, "num_hidden_layers": 2}),
    "t5": (
        "T5EncoderModel",
        {"vocab_size": 100, "d_model": 128, "d_ff": 192, "d_kv": 32, "num_layers": 2}
        | {"num_heads": 2},
    ),
}


def build(name):
    kind, config = MODELS[name]
    kind = getattr(transformers, kind)
    torch.manual_seed(0)
    return kind(kind.config_class(**config))


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        *(("mixtral", scheme) for scheme in ["fp8-tensor", "fp8-channel", "mxfp4", "nvfp4"]),
        ("mixtral", "int8-channel"),
        ("mixtral", "int4"),
        ("ragged-llama", "int4"),
        ("t5", "int4"),
        ("gpt2", "int8-channel"),
        ("mixtral", "mxfp4 --keep *experts*"),
        ("qwen2-moe", "fp8-block --set *.experts.*=nvfp4 --for transformers"),
        ("qwen2-moe", "mxfp4 --set *.experts.*=fp8-channel"),
        ("qwen2-moe", "mxfp4 --set *shared_expert.*=fp8-channel"),
        ("kimi-linear", "fp8-channel"),
        ("kimi-linear", "mxfp4 --keep *.experts.*"),
        ("llama", "mxfp4 --set *down_proj*=fp8-tensor --set *o_proj*=nvfp4"),
        ("llama", "f16 --set *mlp*=fp8-channel"),
        ("llama", "nvfp4 --set lm_head*=nvfp4"),
        ("tied-llama", "mxfp4 --set *embed*=mxfp4"),
        ("mamba", "nvfp4"),
        ("falcon", "mxfp4"),
        ("ctrl", "fp8-channel"),
        ("longt5", "mxfp8"),
        ("nomic-bert", "fp8-tensor"),
        ("nomic-bert", "nvfp4"),
        ("roberta", "nvfp4 --rest bf16"),
    ],
)
def test_a_recipe_loads(cli, tmp_path, name, recipe):
    assert loading_error(cli, tmp_path, build(name), IDS, "--to", *recipe.split()) < 0.03


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("mixtral", "fp8-block"),
        ("mixtral", "mxfp8"),
        ("mixtral", "nvfp4"),
        ("mixtral", "fp8-channel --keep *experts.0.w1*"),
        ("deep-mixtral", "nvfp4 --keep *layers.0.*"),
        ("kimi-linear", "mxfp4"),
        ("kimi-linear", "int8-channel"),
        ("tied-llama", "mxfp4 --set *embed*=fp8-channel"),
        ("nomic-bert", "mxfp4 --set *fc2*=fp8-channel"),
        ("falcon", "mxfp4 --set *4h_to_h*=fp8-channel"),
        ("gpt2", "mxfp4 --set *c_fc*=fp8-channel"),
    ],
)
def test_a_recipe_that_transformers_fails_on_is_mended(cli, tmp_path, name, recipe):
    """Where the second half fails, a new transformers has made a rule needless."""
    original, options = build(name), ["--force", "--to", *recipe.split(), "--for"]
    assert loading_error(cli, tmp_path, original, IDS, *options, "transformers") < 0.03
    try:
        error = loading_error(cli, tmp_path, original, IDS, *options, "none")
    except (AssertionError, AttributeError, RuntimeError, ValueError):
        return
    assert not error < 0.03


def test_llama4_is_refused_because_transformers_fails_on_it(cli, refusal, tmp_path):
    options = ["--to", "fp8-channel", "--for", "none"]
    with pytest.raises(AssertionError):  # It misses the experts.
        loading_error(cli, tmp_path, build("llama4"), IDS, *options)
    assert "--for vllm" in refusal("convert", tmp_path / "original", tmp_path / "x", *options[:2])


def draw_recipe(draw, names):
    def pattern():
        parts = draw.choice(names).split(".")[:-1]
        start = draw.randrange(len(parts))
        return "*" + ".".join(parts[start : start + draw.choice([1, 2, 9])]) + ".*"

    schemes = list(MOST_DIVERGENCE)
    recipe = ["--to", draw.choice([*schemes, *schemes, "bf16"])]
    for _ in range(draw.choice([0, 1, 1, 2])):
        recipe += ["--set", f"{pattern()}={draw.choice([*schemes, 'bf16'])}"]
    return recipe + ["--keep", pattern()] * draw.choice([0, 0, 1])


def test_a_random_recipe_runs_rightly_or_is_refused_with_one_that_does(cli, tmp_path):
    draws, refusals = 40, []
    for seed in range(draws):
        draw = random.Random(seed)
        name = draw.choice(sorted(MODELS.keys() - {"llama4", "kimi-linear"}))
        original, source, target = build(name), tmp_path / name, tmp_path / f"scaled-{seed}"
        original.save_pretrained(source)
        tensors = load_file(source / "model.safetensors")
        recipe = draw_recipe(draw, sorted(key for key, it in tensors.items() if it.ndim == 2))
        command = ["narrowcast", "convert", source, target, *recipe]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            refusals.append(done.stderr)
            assert (done.returncode, target.exists()) == (2, False)
            command = shlex.split(done.stderr.split("this works: ")[1])
            subprocess.run(command, capture_output=True, check=True)
        # With several schemes, transformers rounds the inputs of FP8 layers if the engines do.
        rounds_inputs = "input_activations" in (target / "config.json").read_text()
        error = distance_from_our_decoding(cli, type(original), target, IDS)
        assert error < (0.15 if rounds_inputs else 0.03), (seed, name, recipe)
    assert len(refusals) <= draws // 4, refusals


def test_activations_are_declared_as_compressed_tensors_presets_are(cli, tmp_path):
    build("llama").save_pretrained(tmp_path / "original")
    presets = {"fp8-channel": "FP8_DYNAMIC", "fp8-block": "FP8_BLOCK", "mxfp8": "MXFP8"}
    for scheme, preset in presets.items():
        options = ["--to", scheme, "--activations", "dynamic"]
        cli("convert", tmp_path / "original", tmp_path / scheme, *options)
        config = json.loads((tmp_path / scheme / "config.json").read_text())["quantization_config"]
        ours = QuantizationConfig.model_validate(config).config_groups["group_0"]
        theirs = preset_name_to_scheme(preset, ["Linear"])
        assert ours.input_activations.model_dump() == theirs.input_activations.model_dump()


def test_the_layers_of_tricky_architectures_are_told_apart():
    script = Path(__file__).parents[2] / "scripts" / "check-architectures"
    kinds = ["ctrl", "dac", "eomt", "gpt-sw3", "granite_speech", "gte", "longt5"]
    done = subprocess.run([sys.executable, script, *kinds], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
