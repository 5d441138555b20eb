"""The probe's activations and gradients against transformers', on a tiny model of each family."""

import gguf
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from llama_cpp_tools import finish
from narrowcast import _native

SIZES = {"vocab_size": 80, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
UNCAPPED = {"head_dim": 16, "query_pre_attn_scalar": 16, "final_logit_softcapping": None}
#: transformers' model type, GGUF's architecture, and the config.
FAMILIES = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "mistral": ("llama", {"head_dim": 16}),
    "mixtral": ("llama", {"num_local_experts": 4}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 16}),
    "qwen2_moe": ("qwen2moe", EXPERTS | {"shared_expert_intermediate_size": 40}),
    "qwen3_moe": ("qwen3moe", EXPERTS | {"norm_topk_prob": True}),
    "gemma": ("gemma", {"head_dim": 16}),
    "gemma2": ("gemma2", UNCAPPED | {"attn_logit_softcapping": None}),
    "gemma3_text": ("gemma3", UNCAPPED | {"num_hidden_layers": 6}),
    "phi": ("phi2", {}),
    "phi3": ("phi3", {}),
}


def build(kind, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | FAMILIES[kind][1])
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for parameter in model.parameters():
        # Large enough that attention is sharp, and that each norm and bias matters.
        parameter.data += torch.randn_like(parameter) * 0.25
    model.save_pretrained(folder)
    return model.eval()


def signs(rows, tokens):
    """Those of the probe's gradient: the bits of the manual's generator for the seed 1."""
    index, mask = np.arange(rows * tokens // 16, dtype=np.uint64), 2**32 - 1
    key = 0x910A2DEC89025CC1  # The first output of SplitMix64.
    h = ((index >> 1) * 0x9E3779B9 + (key & mask)) & mask
    h = ((h ^ h >> 16) * 0x7FEB352D & mask) ^ key >> 32
    h = (h ^ h >> 15) * 0x846CA68B & mask
    words = ((h ^ h >> 16) >> 16 * (index & 1)).astype("<u2")
    bits = np.unpackbits(words.view(np.uint8), bitorder="little").reshape(rows, tokens)
    return torch.from_numpy(1 - 2 * bits.T.astype(np.float32))


def observe(model, tokens):
    """For each linear layer, the mean squares of its inputs, and what its columns' errors cost."""
    seen = {}

    def hook(name):
        def remember(module, inputs, output):
            output.retain_grad()
            seen[name] = inputs[0].detach().flatten(0, -2) ** 2, output

        return remember

    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(hook(f"{name}.weight"))
    scores = model(torch.tensor([tokens])).logits[0]
    shares = scores.detach().softmax(-1)
    roots = shares.sqrt() * signs(*shares.T.shape)
    scores.backward(roots - shares * roots.sum(-1, keepdim=True))
    return {
        name: (squares.mean(0), (output.grad.flatten(0, -2) ** 2).sum(-1) @ squares)
        for name, (squares, output) in seen.items()
    }


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_folder_runs_as_in_transformers(kind, tmp_path):
    model = build(kind, tmp_path)
    tokens, found = _native.probe(tmp_path, SIZES["vocab_size"])
    expected, is_mixture = observe(model, tokens), "moe" in kind or kind == "mixtral"
    assert len(expected) >= 9
    for name, (columns, costs) in expected.items():
        is_tied = name not in found and name == "lm_head.weight"
        [(own_columns, own_costs)] = found["model.embed_tokens.weight" if is_tied else name]
        np.testing.assert_allclose(own_columns, columns, rtol=0.01, err_msg=name)
        # The probe's gradient passes routers by, and a tied head's cost includes the embedding's.
        if not is_tied and (not is_mixture or name == "lm_head.weight"):
            np.testing.assert_allclose(own_costs, costs, rtol=0.02, err_msg=name)


def write_gguf(kind, config, folder, path):
    """The folder as llama.cpp's converter arranges it. Gives the names that its weights got."""
    architecture, heads = FAMILIES[kind][0], config.num_attention_heads
    head = getattr(config, "head_dim", None) or config.hidden_size // heads
    writer, rotary = gguf.GGUFWriter(path, architecture), config.rope_parameters
    writer.add_head_count(heads)
    writer.add_key_length(head)
    writer.add_rope_freq_base(rotary.get("rope_theta", 1e6))
    writer.add_rope_dimension_count(int(head * rotary.get("partial_rotary_factor", 1)))
    writer.add_layer_norm_rms_eps(getattr(config, "rms_norm_eps", 1e-5))
    writer.add_expert_used_count(getattr(config, "num_experts_per_tok", 0))
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    table, stacks, names = gguf.get_tensor_name_map(number, config.num_hidden_layers), {}, {}
    for name, tensor in sorted(load_file(folder / "model.safetensors").items()):
        if architecture == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
            tensor = tensor.unflatten(0, (-1, 2, head // 2)).swapaxes(1, 2).flatten(0, 2)
        if "gemma" in kind and name.endswith("norm.weight"):
            tensor = tensor + 1
        parts = name.split(".")
        merged = ".".join(parts[:5] + parts[6:]) if "experts" in parts else name
        if "block_sparse_moe.experts" in name:
            merged = f"layers.{parts[2]}.feed_forward.experts.{parts[6]}.weight"
        new = table.get_name(merged, try_suffixes=[".weight", ".bias"])
        names[name] = new, len(stacks.setdefault(new, []))
        stacks[new].append(tensor.numpy())
    for name, stack in stacks.items():
        writer.add_tensor(name, np.stack(stack) if len(stack) > 1 else stack[0])
    finish(writer, path)
    return names


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_gguf_file_runs_as_its_folder(kind, tmp_path):
    folder, path = tmp_path / "model", tmp_path / "model.gguf"
    names = write_gguf(kind, build(kind, folder).config, folder, path)
    (_, expected), (_, found) = (_native.probe(each, 1) for each in (folder, path))
    assert len(expected) >= 10
    for name, [own] in expected.items():
        new, expert = names[name]
        for part in range(2):
            np.testing.assert_allclose(found[new][expert][part], own[part], rtol=0.01, err_msg=name)
