//! llama.cpp. This is read from the source of build 9222, which the tests run.

use narrowcast::Scheme;

use super::{Case, Medium, Objection, Rules, Why};
use crate::convention::{Weight, split_name};
use crate::model::Subject;

pub const RULES: Rules = Rules {
    name: "llama.cpp",
    media: &[Medium::Gguf],
    rejects: |subject, _| subject.diffusion.map(|_| "runs no diffusion model"),
    objects,
    ignores_global_scale,
    ..Rules::NONE
};

/// A block's layers whose `.scale` is applied, and the architectures that apply it. Any other
/// loads it and ignores it.
const SCALED: &[(&[&str], &[&str])] = &[
    (
        &["attn_q", "attn_k", "attn_v", "attn_qkv", "attn_output"],
        &[
            "gemma", "gemma2", "gemma3", "gemma4", "glm4", "gpt-oss", "granite", "lfm2", "llama",
            "llama4", "mistral3", "phi3", "qwen2", "qwen2moe", "qwen2vl", "qwen3", "qwen35",
            "qwen35moe", "qwen3moe", "qwen3vl", "qwen3vlmoe", "smollm3",
        ],
    ),
    (&["ffn_gate", "ffn_up", "ffn_down"], &["gemma4", "llama", "qwen3", "qwen35"]),
    (&["ffn_gate_exps", "ffn_up_exps"], &["gemma4", "llama", "qwen35moe", "qwen3moe"]),
    (&["ffn_down_exps"], &["llama", "qwen35moe", "qwen3moe"]),
    (&["ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"], &["qwen35moe"]),
    (&["attn_gate", "ssm_alpha", "ssm_beta", "ssm_out"], &["qwen35", "qwen35moe"]),
];

fn objects(case: &Case) -> Option<Objection> {
    let is_tied = || case.module() == "token_embd" && case.subject.find("output.weight").is_none();
    Objection::plain("aborts on nvfp4 in an embedding that is also the head")
        .filter(|_| case.scheme == Scheme::Nvfp4 && is_tied())
}

fn ignores_global_scale(subject: &Subject, weight: &Weight) -> Option<Why> {
    let has = |parts: [&str; 2]| subject.find(&parts.concat()).is_some();
    let architecture = &*subject.hyperparameters.architecture;
    let module = weight.name().strip_suffix(".weight").filter(|module| module.starts_with("blk."));
    let applies_it = module.is_some_and(|module| {
        let (block, layer) = split_name(module);
        // llama.cpp skips a block that predicts further tokens, and such a block may have no extra
        // tensor.
        let is_skipped = has([block, ".nextn.eh_proj.weight"]);
        // A feed-forward layer's scale would multiply its bias too.
        let has_bias = layer.starts_with("ffn_") && has([module, ".bias"]);
        let mut known = SCALED.iter();
        !has_bias
            && !is_skipped
            && !has([module, ".scale"])
            && known.any(|(layers, users)| layers.contains(&layer) && users.contains(&architecture))
    });
    (!applies_it).then_some("applies a global scale only to some layers of some architectures")
}
