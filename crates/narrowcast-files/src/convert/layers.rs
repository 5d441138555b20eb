//! Which weights of a model are quantized, told from their names.

use std::collections::{BTreeSet, HashSet};

use narrowcast::{DType, Scheme};

use crate::stored::Stored;

/// Models whose linear layers are Conv1D modules, for which a loader drops the scales.
pub const CONV1D_MODELS: [&str; 5] =
    ["gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp"];

/// Models that transformers cannot load in FP4, because it reads `.weight` while loading them.
pub const NO_FP4_MODELS: [&str; 2] = ["t5", "falcon"];
/// The schemes in which transformers decodes a mixture's experts. It fails on scales for blocks of
/// FP8, and drops NVFP4's global scale.
pub const EXPERT_SCHEMES: [Scheme; 3] = [Scheme::Fp8Tensor, Scheme::Fp8Channel, Scheme::Mxfp4];
/// The types that a model runs in.
pub const MODEL_TYPES: [DType; 3] = [DType::F32, DType::Bf16, DType::F16];

const EMBEDDINGS: [&str; 7] =
    ["wte", "wpe", "shared", "relative_attention_bias", "emb", "pos_emb", "tok_emb"];
/// A model's last layers. They are often tied or newly made, and then not in its files.
const HEADS: [&str; 14] = [
    "lm_head",
    "head",
    "cls",
    "classifier",
    "pre_classifier",
    "classification_head",
    "score",
    "qa_outputs",
    "embed_out",
    "proj_out",
    "output_projection",
    "vocab_transform",
    "vocab_projector",
    "pooler",
];
/// Layers that inference engines fuse into one matrix, which has one global scale.
const FUSED: [&[&str]; 8] = [
    &["q_proj", "k_proj", "v_proj"],
    &["query", "key", "value"],
    &["q", "k", "v"],
    &["q_lin", "k_lin", "v_lin"],
    &["q_a_proj", "kv_a_proj_with_mqa"],
    &["gate_proj", "up_proj"],
    &["w1", "w3"],
    &["wi_0", "wi_1"],
];
/// Parts that a loader may drop from the middle of a module's name.
const WRAPPERS: [&str; 3] = ["model", "vision_model", "text_model"];
/// `fp8-channel` holds a whole row in memory.
const LONGEST_ROW: usize = 1 << 22;

/// The module of a tensor that may be a linear layer's weight.
pub fn module_of(tensor: &Stored) -> Option<&str> {
    tensor.name.strip_suffix(".weight").filter(|_| tensor.shape.len() == 2)
}

pub fn is_expert(module: &str) -> bool {
    module.split('.').any(|part| part == "experts")
}

/// Why a float tensor is not quantized, if it is not.
pub fn reason_to_skip(tensor: &Stored, scheme: Scheme) -> Option<String> {
    let Some(module) = module_of(tensor) else {
        return Some("not a linear layer's weight".into());
    };
    let parts = || module.split('.');
    let last = parts().next_back().unwrap_or(module);
    let columns = tensor.shape[1];
    let reason = match scheme.group() {
        _ if parts().any(|part| part == "pooler") => "a pooler",
        _ if parts().any(|part| HEADS.contains(&part) || part.ends_with("_head"))
            || module == "output" =>
        {
            "an output head"
        }
        _ if parts().any(|part| part.contains("embed") || EMBEDDINGS.contains(&part)) => {
            "an embedding"
        }
        _ if parts().any(|part| part == "router")
            || last == "gate"
            || last == "shared_expert_gate" =>
        {
            "a router"
        }
        _ if last == "wo" => "T5 needs wo unquantized",
        _ if !MODEL_TYPES.map(Some).contains(&tensor.encoding.float()) => "not f32, bf16 or f16",
        _ if tensor.bytes == 0 => "empty",
        Some(group) if !columns.is_multiple_of(group) => {
            return Some(format!("groups of {group} do not divide {columns} columns"));
        }
        _ if scheme == Scheme::Fp8Channel && columns > LONGEST_ROW => "its rows are too long",
        _ => return None,
    };
    Some(reason.into())
}

/// What the weights that share a global scale with this module's have in common.
pub fn fusion_key(module: &str) -> (&str, &str) {
    let (parent, last) = module.rsplit_once('.').unwrap_or(("", module));
    (parent, FUSED.iter().find(|names| names.contains(&last)).map_or(last, |names| names[0]))
}

/// The config's `ignore`. An unquantized linear layer that is missing there loads as nonsense.
pub fn ignore_list(skipped: &[&str], quantized: &HashSet<&str>) -> Vec<String> {
    let mut ignore = vec!["lm_head".to_owned()];
    ignore.extend(
        skipped.iter().filter(|&&module| module != "lm_head").map(|&module| module.to_owned()),
    );
    ignore.push(format!(r"re:(.*\.)?({}|\w+_head)(\..*)?$", HEADS.join("|")));
    ignore.extend(renaming_proof_pattern(skipped, quantized));
    // Loaded without its head, a model loses the first part of its modules' names.
    let bare = |module: &str| Some(module.split_once('.')?.1.to_owned());
    let taken: HashSet<String> = quantized.iter().filter_map(|module| bare(module)).collect();
    let aliases = skipped.iter().filter_map(|module| bare(module));
    ignore.extend(aliases.filter(|alias| !taken.contains(alias) && !quantized.contains(&**alias)));
    ignore
}

/// Matches the skipped modules by the shortest endings that no quantized module has. transformers
/// renames modules as it loads, as from `language_model.model.X` to `model.language_model.X`.
fn renaming_proof_pattern(skipped: &[&str], quantized: &HashSet<&str>) -> Option<String> {
    let mut unshared: HashSet<String> =
        skipped.iter().flat_map(|module| endings(module)).map(|(_, key)| key).collect();
    for module in quantized {
        for (_, key) in endings(module) {
            unshared.remove(&key);
        }
    }
    let shortest = |&module| endings(module).find(|(_, key)| unshared.contains(key));
    let choices: BTreeSet<String> =
        skipped.iter().filter_map(shortest).map(|(ending, _)| pattern_of(ending)).collect();
    (!choices.is_empty()).then(|| format!(r"re:(.*\.)?({})$", Vec::from_iter(choices).join("|")))
}

/// A name's endings, the shortest first, each with what is left of it without wrappers.
fn endings(module: &str) -> impl Iterator<Item = (&str, String)> {
    let starts = module.rmatch_indices('.').map(|(dot, _)| dot + 1).chain([0]);
    starts.map(|start| &module[start..]).map(|ending| {
        (ending, ending.split_inclusive('.').filter(|part| !is_wrapper(part)).collect())
    })
}

/// `part` has its dot, so that a name's last part is no wrapper.
fn is_wrapper(part: &str) -> bool {
    part.strip_suffix('.').is_some_and(|part| WRAPPERS.contains(&part))
}

/// A regular expression for a name, with or without its wrappers.
fn pattern_of(name: &str) -> String {
    let escape =
        |c: char| (c.is_ascii_punctuation() && c != '_').then_some('\\').into_iter().chain([c]);
    let parts = name.split_inclusive('.').map(|part| {
        let escaped: String = part.chars().flat_map(escape).collect();
        if is_wrapper(part) { format!("({escaped})?") } else { escaped }
    });
    parts.collect()
}
