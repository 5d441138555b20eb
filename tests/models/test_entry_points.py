"""Quantized downloads run through the calls that people use, with nothing else done to them."""

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSpeechSeq2Seq,
    AutoProcessor,
    AutoTokenizer,
)

fp8_and_fp4 = pytest.mark.parametrize("scheme", ["fp8-channel", "nvfp4"])


@fp8_and_fp4
def test_t5_translates(cli, download, tmp_path, scheme):
    folder = tmp_path / "t5"
    cli("convert", download("google-t5/t5-small"), folder, "--to", scheme)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer("translate English to German: The house is wonderful.", return_tensors="pt")
    output = AutoModelForSeq2SeqLM.from_pretrained(folder).generate(**inputs, max_new_tokens=10)
    assert tokenizer.decode(output[0], skip_special_tokens=True) == "Das Haus ist wunderbar."


@pytest.mark.parametrize("scheme", ["f16", "fp8-channel", "nvfp4"])
def test_whisper_generates_from_its_processors_features(cli, download, tmp_path, scheme):
    scaled, decoded = tmp_path / "scaled", tmp_path / "decoded"
    cli("convert", download("openai/whisper-tiny"), scaled, "--to", scheme)
    cli("convert", scaled, decoded, "--to", "f32")
    tone = np.sin(np.arange(16_000) * 0.2)
    inputs = AutoProcessor.from_pretrained(scaled)(tone, sampling_rate=16_000, return_tensors="pt")

    def first_logits(folder):
        model = AutoModelForSpeechSeq2Seq.from_pretrained(folder)
        options = {"return_dict_in_generate": True, "output_logits": True, "max_new_tokens": 2}
        return model.generate(**inputs, language="en", **options).logits[0]

    result, expected = first_logits(scaled), first_logits(decoded)
    assert (result - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize(
    ("recipe", "least_similarity", "most_mb"),
    [
        ("int8-channel", 0.9995, 36),
        ("int4", 0.94, 31.5),
        ("nvfp4", 0.95, 31.5),
        ("nvfp4 --set *query*=mxfp8", 0.95, 36),
    ],
)
def test_sentence_transformers_encodes(cli, download, tmp_path, recipe, least_similarity, most_mb):
    original = download("sentence-transformers/all-MiniLM-L6-v2")
    report = cli("convert", original, tmp_path / "scaled", "--to", *recipe.split())
    assert report["output_bytes"] < most_mb * 1e6
    sentences = ["The river floods in spring.", "Compilers turn source into machine code."]
    result, expected = (
        SentenceTransformer(str(folder), device="cpu").encode(sentences)
        for folder in (tmp_path / "scaled", original)
    )
    assert (result * expected).sum(-1).min() > least_similarity


@pytest.mark.parametrize(("scheme", "most_divergence"), [("fp8-channel", 0.02), ("nvfp4", 0.4)])
def test_gpt2_predicts_like_the_original(cli, download, tmp_path, scheme, most_divergence):
    original = download("distilbert/distilgpt2")
    report = cli("convert", original, tmp_path / "scaled", "--to", scheme)
    assert sum(tensor["fate"] == "quantized" for tensor in report["tensors"]) == 6 * 4
    text = "The river rises in the mountains and flows north until it reaches the sea."
    inputs = AutoTokenizer.from_pretrained(original)(text, return_tensors="pt")
    with torch.no_grad():
        result, expected = (
            AutoModelForCausalLM.from_pretrained(folder)(**inputs).logits[0].float().log_softmax(-1)
            for folder in (tmp_path / "scaled", original)
        )
    assert 0 < (expected.exp() * (expected - result)).sum(-1).mean() < most_divergence
