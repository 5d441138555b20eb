"""A hub folder becomes the GGUF file that llama.cpp's script makes, and runs as in transformers."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import pre_tokenizers

import llama_cpp_tools
import narrowcast

LICENCE = " ".join((Path(__file__).parents[2] / "LICENSE-APACHE").read_text().split())
TEXT = (
    "<|im_start|>I'LL pay 1234567.89 for CamelCase/\n\n\r\n  crème brûlée,   señor!\n"
    "我想在 2026 年工作 🦙🚀 <think>it's\t\t(done)</think><|im_end|>    x  "
)
TEMPLATE = "{% for message in messages %}\n<|im_start|>{{ message.content }} é\n{% endfor %}\n"
SPECIAL = ["<s>", "<|im_end|>", "<|endoftext|>"]
CARD = "---\nlicense: other\nlicense_name: our-own\ntags:\n- tiny\n---\nlicense: not this\n"

WORD = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{WORD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*{SPACES}"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
PATTERNS = {
    "qwen2": QWEN,
    "llama-bpe": QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|"),
    "tekken": rf"{WORD}{UPPER}*{LOWER}+|{WORD}{UPPER}+{LOWER}*|\p{{N}}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*{SPACES}",
}
PATTERNS["smaug-bpe"] = PATTERNS["llama-bpe"]

SIZES = {"vocab_size": 704, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 1024}
SIZES |= {"bos_token_id": 0, "eos_token_id": 1, "rms_norm_eps": 1e-5}
FIRST = {"factor": 4.0, "original_max_position_embeddings": 256, "rope_theta": 5e4}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0} | FIRST
LINEAR = {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
# The model's type, llama.cpp's name for its pre-tokenizer, and its config.
MODELS = {
    "llama3": ("llama", "llama-bpe", {"rope_parameters": LLAMA3, "head_dim": 32}),
    "smollm": ("llama", "smollm", {"tie_word_embeddings": True}),
    "biased": ("llama", "gpt-2", {"attention_bias": True, "mlp_bias": True}),
    "linear": ("llama", "smaug-bpe", {"rope_parameters": LINEAR}),
    "mistral": ("mistral", "tekken", {"sliding_window": None}),
    "qwen2": ("qwen2", "qwen2", {"rope_parameters": {"rope_type": "yarn"} | FIRST}),
    "qwen3": ("qwen3", "qwen2", {"head_dim": 32, "tie_word_embeddings": True}),
    "experts": ("qwen3_moe", "qwen2", EXPERTS | {"norm_topk_prob": True, "head_dim": 16}),
}

# The script knows a pre-tokenizer by the hash of a published vocabulary's tokens, so it is told
# these. llama.cpp's tokens show whether they are right.
RUN_SCRIPT = """
import runpy, sys
script, *jobs = sys.argv[1:]
sys.path.insert(0, script.rpartition("/")[0])
main = runpy.run_path(script)["main"]
from conversion.base import TextModel
for folder, name in zip(jobs[::2], jobs[1::2]):
    TextModel.get_vocab_base_pre = lambda *_: name
    sys.argv = [script, folder, "--outfile", folder + ".gguf", "--outtype", "bf16"]
    main()
"""


def need(tool, name):
    if not tool:
        assert not os.environ.get("CI"), f"{name} is missing"
        pytest.skip(f"{name} is missing; .ci/llama installs it")
    return tool


def make_tokenizer(name):
    """Its merges cross every boundary in TEXT, so that any other splitting gives other tokens."""
    takes_words_whole = name in ("llama-bpe", "tekken")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=takes_words_whole))
    whole = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer, tokenizer.decoder = whole, tokenizers.decoders.ByteLevel()
    options = {"initial_alphabet": whole.alphabet(), "special_tokens": SPECIAL}
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=690, show_progress=False, **options)
    tokenizer.train_from_iterator([TEXT[at : at + 3] for at in range(len(TEXT))], trainer)
    tokenizer.add_tokens(["<|im_start|>", "<think>", "</think>"])

    if name in PATTERNS:
        steps = [pre_tokenizers.Split(tokenizers.Regex(PATTERNS[name]), "isolated"), whole]
    else:
        steps = [pre_tokenizers.Digits(individual_digits=True)] * (name == "smollm")
        steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    if name == "qwen2":
        tokenizer.normalizer = tokenizers.normalizers.NFC()
    if takes_words_whole:
        frame = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
        tokenizer.post_processor = frame
    special = {"bos_token": "<s>", "eos_token": "<|im_end|>", "pad_token": "<|im_end|>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, chat_template=TEMPLATE, **special
    )


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, (kind, pre, options) in MODELS.items():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **SIZES, **options)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        for own, weight in model.named_parameters():
            torch.nn.init.normal_(weight, mean=float("norm" in own), std=0.15)
        model.generation_config.update(do_sample=True, temperature=0.6, top_k=20, top_p=0.9)
        model.save_pretrained(root / name, max_shard_size="100kB")
        make_tokenizer(pre).save_pretrained(root / name)
        (root / name / "README.md").write_text(CARD)
    return root


@pytest.fixture(scope="module")
def from_script(models):
    script = need(os.environ.get("LLAMA_CPP_CONVERTER"), "convert_hf_to_gguf.py")
    jobs = [part for name, (_, pre, _) in MODELS.items() for part in (models / name, pre)]
    done = subprocess.run([sys.executable, "-c", RUN_SCRIPT, script, *jobs], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return {name: models / f"{name}.gguf" for name in MODELS}


@pytest.fixture
def copy(models, tmp_path):
    return lambda name: Path(shutil.copytree(models / name, tmp_path / "copy" / name))


def to_gguf(folder, tmp_path, to="bf16", **options):
    """Gives the bytes."""
    narrowcast.convert(folder, tmp_path / "out.gguf", to, force=True, **options)
    return (tmp_path / "out.gguf").read_bytes()


def read(path):
    reader = gguf.GGUFReader(path)
    fields = {key: (it.types, it.contents()) for key, it in reader.fields.items()}
    tensors = {
        it.name: (it.tensor_type, gguf.dequantize(it.data, it.tensor_type)) for it in reader.tensors
    }
    return {key: it for key, it in fields.items() if not key.startswith("GGUF.")}, tensors


def edit(path, change):
    contents = json.loads(path.read_text())
    change(contents) if callable(change) else contents.update(change)
    path.write_text(json.dumps(contents))


def merge_shards(folder):
    """Removes the weights' files, and gives their tensors."""
    tensors = {}
    for path in folder.glob("model*.safetensors*"):
        tensors |= load_file(path) if path.suffix == ".safetensors" else {}
        path.unlink()
    return tensors


@pytest.mark.parametrize("name", MODELS)
def test_the_file_is_that_of_llama_cpps_script(models, from_script, tmp_path, name):
    to_gguf(models / name, tmp_path)
    (fields, tensors), (their_fields, theirs) = read(tmp_path / "out.gguf"), read(from_script[name])
    assert tensors.keys() == theirs.keys()
    for key, (kind, values) in tensors.items():
        assert kind == theirs[key][0], key
        tolerance = 1e-6 * (key == "rope_freqs.weight")  # The script computes these in f32.
        np.testing.assert_allclose(values, theirs[key][1], tolerance, err_msg=key, strict=True)

    assert fields.pop("general.name")[1] == name
    for key in ["name", "size_label", "tags", "quantization_version"]:
        their_fields.pop(f"general.{key}", None)
    assert {key: fields.get(key) for key in their_fields} == their_fields
    # The script leaves out some that llama.cpp has a default for.
    endings = ("vocab_size", "dimension_count", "key_length", "value_length", "add_space_prefix")
    endings += ("add_bos_token", "add_eos_token")
    assert [key for key in fields if key not in their_fields and not key.endswith(endings)] == []


def check_runs_as_in_transformers(folder, path, tokenizer, scratch):
    tool = need(llama_cpp_tools.find("llama-tokenize"), "llama.cpp")
    command = [tool, "-m", path, "--stdin", "--ids", "--no-escape", "--log-disable"]
    printed = subprocess.run(command, input=TEXT.encode(), capture_output=True, check=True).stdout
    assert json.loads(printed) == tokenizer.encode(TEXT)

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        scores = model(torch.tensor([tokenizer.encode(LICENCE)[:256]])).logits[0, 128:-1]
    expected = scores.log_softmax(-1).numpy()
    result = llama_cpp_tools.Reference(path, LICENCE, scratch, 256, 1).expected
    weights = np.where(expected > -16, np.exp(expected), 0)
    assert abs((weights * (expected - result)).sum(axis=1).mean()) < 1e-3


@pytest.mark.parametrize("name", MODELS)
def test_llama_cpp_gives_the_tokens_and_predictions_of_transformers(models, tmp_path, name):
    to_gguf(models / name, tmp_path, "f32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(models / name)
    check_runs_as_in_transformers(models / name, tmp_path / "out.gguf", tokenizer, tmp_path / "run")


def test_smollm_runs_as_in_transformers(cli, download, tmp_path):
    folder, path = download("HuggingFaceTB/SmolLM2-135M-Instruct"), tmp_path / "smollm.gguf"
    assert cli("convert", folder, path, "--to", "f16")["loaders"] == ["llama.cpp", "ollama"]
    with path.open("rb") as file:
        assert b"\x15\0\0\0\0\0\0\0SmolLM2-135M-Instruct" in file.read(1000)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    check_runs_as_in_transformers(folder, path, tokenizer, tmp_path / "run")


@pytest.mark.parametrize("options", ["--to q4_0", "--to q4_k_m --imatrix none", "--size 140kB"])
@pytest.mark.parametrize("name", ["llama3", "experts"])
def test_a_folder_is_quantized_as_its_bf16_file_is(cli, models, tmp_path, name, options):
    to_gguf(models / name, tmp_path)
    reports = [
        cli("convert", source, tmp_path / target, *options.split())
        for source, target in [(models / name, "a.gguf"), (tmp_path / "out.gguf", "b.gguf")]
    ]
    assert reports[0]["importance"] == ("equal" if "none" in options else "from random tokens")
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()


@pytest.mark.parametrize("name", ["llama3", "experts"])
def test_an_executors_tasks_give_the_same_file(models, tmp_path, name):
    with ThreadPoolExecutor(1) as executor:
        result = to_gguf(models / name, tmp_path, "q8_0", executor=executor)
    assert result == to_gguf(models / name, tmp_path, "q8_0")


def test_rows_are_interleaved_across_tiles(copy, tmp_path):
    folder, (heads, head) = copy("llama3"), (70, 130)
    tensors = merge_shards(folder)
    edit(folder / "config.json", {"num_attention_heads": heads, "head_dim": head})
    shapes = {"q": (heads * head, 64), "k": (2 * head, 64), "v": (2 * head, 64)}
    for layer, shape in (shapes | {"o": (64, heads * head)}).items():
        tensors |= {
            f"model.layers.{n}.self_attn.{layer}_proj.weight": torch.randn(shape) for n in "01"
        }
    save_file(tensors, folder / "model.safetensors")
    halves = tensors["model.layers.1.self_attn.q_proj.weight"].reshape(heads, 2, head // 2, 64)
    for to, tolerance in [("f32", 0), ("q8_0", 0.04)]:
        to_gguf(folder, tmp_path, to)
        result = read(tmp_path / "out.gguf")[1]["blk.1.attn_q.weight"][1]
        np.testing.assert_allclose(result, halves.transpose(1, 2).reshape(-1, 64), 0, tolerance)


def test_pytorchs_files_and_fused_experts_give_the_same_file(models, copy, tmp_path):
    folder = copy("smollm")
    tensors = {key: it.t().contiguous().t() for key, it in merge_shards(folder).items()}
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(8)
    torch.save(tensors, folder / "pytorch_model.bin")
    assert to_gguf(folder, tmp_path, "q8_0") == to_gguf(models / "smollm", tmp_path, "q8_0")

    folder = copy("experts")
    model = transformers.AutoModelForCausalLM.from_pretrained(models / "experts")
    assert "model.layers.0.mlp.experts.gate_up_proj" in model.state_dict()
    merge_shards(folder)
    save_file(model.state_dict(), folder / "model.safetensors")
    assert to_gguf(folder, tmp_path, "q8_0") == to_gguf(models / "experts", tmp_path, "q8_0")


@pytest.mark.parametrize("scheme", ["fp8-channel", "nvfp4"])
@pytest.mark.parametrize("name", ["biased", "experts"])
def test_a_quantized_folder_is_decoded_on_the_way(models, tmp_path, name, scheme):
    scaled, decoded = tmp_path / name, tmp_path / "decoded" / name
    decoded.parent.mkdir()
    narrowcast.convert(models / name, scaled, scheme, loader="none")
    narrowcast.convert(scaled, decoded, "f32")
    for to in ["f32", "nvfp4"]:
        assert to_gguf(scaled, tmp_path, to) == to_gguf(decoded, tmp_path, to)
    with pytest.raises(ValueError, match="cannot stay scaled"):
        to_gguf(scaled, tmp_path, "q8_0", keep="*attn_q.weight")


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_files_that_an_editor_saved_again_give_the_same_file(models, copy, tmp_path, line_end):
    folder = copy("qwen3")
    for path in (it for it in folder.iterdir() if it.suffix != ".safetensors"):
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline=line_end)
    assert to_gguf(folder, tmp_path) == to_gguf(models / "qwen3", tmp_path)
    for encoding in ["utf-16", "utf-16-le", "latin-1"]:
        (folder / "chat_template.jinja").write_text(TEMPLATE, encoding)
        with pytest.raises(ValueError, match=r"chat_template\.jinja.*UTF-8"):
            to_gguf(folder, tmp_path)


def test_infinity_and_nan_in_keys_that_are_not_used_give_the_same_file(models, copy, tmp_path):
    folder = copy("qwen3")
    edit(folder / "tokenizer_config.json", {"model_max_length": float("inf")})
    edit(folder / "generation_config.json", {"sequence_bias": [[[3], -float("inf")]]})
    edit(folder / "config.json", {"initializer_range": float("nan")})
    assert to_gguf(folder, tmp_path) == to_gguf(models / "qwen3", tmp_path)


def test_older_folders_give_the_same_file(models, copy, tmp_path):
    def older_config(config):
        config["rope_scaling"] = config.pop("rope_parameters")
        config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
        config["rope_scaling"]["type"] = config["rope_scaling"].pop("rope_type")

    def older_tokenizer(tokenizer):
        tokenizer["model"]["merges"] = [" ".join(pair) for pair in tokenizer["model"]["merges"]]
        last = tokenizer["added_tokens"].pop()
        edit(folder / "tokenizer_config.json", {"added_tokens_decoder": {last.pop("id"): last}})

    folder = copy("qwen2")
    edit(folder / "config.json", older_config)
    edit(folder / "tokenizer.json", older_tokenizer)
    edit(folder / "tokenizer_config.json", {"chat_template": TEMPLATE})
    (folder / "chat_template.jinja").unlink()
    assert to_gguf(folder, tmp_path) == to_gguf(models / "qwen2", tmp_path)

    named = [{"name": "default", "template": "a"}, {"name": "tool use", "template": "b"}]
    edit(folder / "tokenizer_config.json", {"chat_template": named})
    to_gguf(folder, tmp_path)
    fields = read(tmp_path / "out.gguf")[0]
    templates = [fields[f"tokenizer.chat_template{end}"][1] for end in ["", "s", ".tool_use"]]
    assert templates == ["a", ["tool_use"], "b"]


def other_pattern(tokenizer):
    tokenizer["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] += "|x"


YARN = MODELS["qwen2"][2]["rope_parameters"]
REFUSED = [
    ("smollm", "config", {"model_type": "gemma"}, "gemma"),
    ("smollm", "config", {"architectures": ["LlamaForTokenClassification"]}, "Classification"),
    ("smollm", "config", {"hidden_act": "gelu"}, "hidden_act"),
    ("smollm", "config", {"logits_scaling": 8}, "logits_scaling"),
    ("smollm", "config", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
    ("smollm", "config", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
    ("smollm", "config", {"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, "dynamic"),
    ("smollm", "config", {"num_hidden_layers": 1}, "model.layers.1"),
    ("mistral", "config", {"sliding_window": 512}, "sliding_window"),
    ("qwen2", "config", {"use_sliding_window": True, "sliding_window": 8}, "sliding_window"),
    ("qwen2", "config", {"rope_parameters": YARN | {"beta_fast": 16}}, "beta_fast"),
    ("qwen2", "config", {"rope_parameters": LLAMA3}, "llama3"),
    ("qwen3", "config", {"attention_bias": True}, "attention_bias"),
    ("experts", "config", {"norm_topk_prob": False}, "norm_topk_prob"),
    ("experts", "config", {"mlp_only_layers": [0]}, "mlp_only_layers"),
    ("qwen2", "tokenizer", other_pattern, "pre-tokenizer"),
    ("qwen2", "tokenizer", lambda it: it["model"].update(ignore_merges=True), "ignore_merges"),
    ("qwen2", "tokenizer", {"normalizer": {"type": "NFKC"}}, "normalizer"),
    ("smollm", "tokenizer", {"normalizer": {"type": "NFC"}}, "normalizer"),
    ("smollm", "tokenizer", {"post_processor": {"type": "BertProcessing"}}, "post-processor"),
    ("smollm", "tokenizer", lambda it: it["model"].update(byte_fallback=True), "byte-level"),
    ("smollm", "tokenizer", lambda it: it["added_tokens"][2].update(rstrip=True), "rstrip"),
    ("smollm", "tokenizer", lambda it: it["model"]["merges"].append(["G\u0307", "a"]), "merge"),
    ("smollm", "tokenizer_config", {"add_prefix_space": True}, "add_prefix_space"),
]


@pytest.mark.parametrize(("name", "file", "change", "cause"), REFUSED)
def test_what_would_not_be_carried_over_is_refused(copy, refusal, name, file, change, cause):
    folder = copy(name)
    edit(folder / f"{file}.json", change)
    message = refusal("convert", folder, folder / "out.gguf", "--to", "q8_0")
    assert cause in message
    assert "convert_hf_to_gguf.py" in message


def named_templates(*names):
    return {"chat_template": [{"name": name, "template": TEMPLATE} for name in names]}


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config", {"num_hidden_layers": 2**31 - 1}, "model.layers.2.*missing"),
        ("config", {"num_key_value_heads": 4}, "k_proj.*shape"),
        ("config", {"num_attention_heads": 0}, "positive"),
        ("config", {"tie_word_embeddings": False}, "lm_head.*missing"),
        ("tokenizer", lambda it: it["added_tokens"][2].update(id=704), "704 rows"),
        ("generation_config", {"top_k": "20"}, "top_k.*a number"),
        ("generation_config", {"temperature": float("nan")}, "generation_config.*temperature.*NaN"),
        ("config", {"rms_norm_eps": -float("inf")}, "rms_norm_eps.*-Infinity"),
        ("tokenizer_config", {"eos_token": "<end>"}, "not in the vocabulary"),
        ("tokenizer_config", named_templates("tool use", "tool-use"), "both be .tool_use"),
        ("tokenizer_config", named_templates("a" * 70_000), "template's name exceed"),
    ],
)
def test_parts_that_disagree_or_are_malformed_are_refused(copy, tmp_path, file, change, cause):
    folder = copy("smollm")
    (folder / "chat_template.jinja").unlink()
    edit(folder / f"{file}.json", change)
    with pytest.raises(ValueError, match=cause):
        to_gguf(folder, tmp_path)


def test_a_link_out_of_the_folder_is_not_followed_into_the_file(copy, tmp_path):
    folder, outside = copy("smollm"), tmp_path / "notes"
    outside.write_text("---\nlicense: private\n---\n")
    for name in ["README.md", "chat_template.jinja"]:
        assert b"private" not in to_gguf(folder, tmp_path)
        (folder / name).unlink()
        (folder / name).symlink_to(outside)
    with pytest.raises(ValueError, match="outside the model"):
        to_gguf(folder, tmp_path)
