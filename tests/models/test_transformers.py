"""Converted models load in transformers and compute nearly what the originals do."""

import shutil

import pytest
import torch
import transformers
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
}


@pytest.fixture(autouse=True)
def _remove_checkpoints(tmp_path):
    yield
    shutil.rmtree(tmp_path)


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
    if (architecture, scheme) == ("t5", "nvfp4"):
        pytest.skip("transformers cannot load T5 with packed weights")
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


def loading_error(cli, tmp_path, original, inputs, *options):
    """How far the quantized model is from our own decoding of it, and the conversion's notes."""
    original.save_pretrained(tmp_path / "original")
    report = cli("convert", tmp_path / "original", tmp_path / "scaled", *options)
    cli("convert", tmp_path / "scaled", tmp_path / "decoded", "--to", "f32")
    with torch.no_grad():
        result = load(type(original), tmp_path / "scaled")(**inputs)[0].float()
        expected = load(type(original), tmp_path / "decoded")(**inputs)[0]
    return (result - expected).norm() / expected.norm(), report["notes"]


# 32 does not divide the columns of the tower's fc2, so that is left alone.
TOWER = SMALL | {"intermediate_size": 48, "image_size": 16, "patch_size": 8}


@pytest.mark.parametrize("keep", ["*language*q_proj*", "*vision*q_proj*"])
@pytest.mark.parametrize(
    ("kind", "config"),
    [("Gemma3", {"mm_tokens_per_image": 4}), ("Llava", {"vision_feature_layer": -1})],
)
def test_skipped_layers_load_where_the_loader_renames_them(cli, tmp_path, kind, config, keep):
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
    error, notes = loading_error(cli, tmp_path, original, inputs, "--to", "mxfp8", "--keep", keep)
    assert error < 0.03
    assert not any("matches no tensor" in note for note in notes)


@pytest.mark.parametrize("scheme", ["fp8-tensor", "fp8-channel", "mxfp4"])
def test_a_mixture_of_experts_loads_in_the_schemes_without_a_warning(cli, tmp_path, scheme):
    torch.manual_seed(0)
    config = transformers.MixtralConfig(
        vocab_size=100, num_key_value_heads=2, num_local_experts=2, **SMALL
    )
    original = transformers.MixtralForCausalLM(config)
    error, notes = loading_error(cli, tmp_path, original, IDS, "--to", scheme)
    assert error < 0.03
    assert not any("experts" in note for note in notes)
