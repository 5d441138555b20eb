//! What the layers of a lone diffusion model or text encoder are, told from their names.

use super::layers::Role;

/// The lists of a model's repeated blocks.
const BLOCK_LISTS: &[&str] = &[
    "block", "blocks", "context_refiner", "double_blocks", "double_layers", "double_stream_blocks",
    "double_stream_layers", "down_blocks", "joint_blocks", "joint_transformer_blocks", "layers",
    "noise_refiner", "single_blocks", "single_layers", "single_stream_blocks",
    "single_stream_layers", "single_transformer_blocks", "text_transformer_blocks",
    "transformer_blocks", "up_blocks", "vace_blocks", "visual_transformer_blocks",
];
/// What a file may bundle with its model. Loaders build these apart from it.
const BUNDLED: &[&str] = &[
    "cond_stage_model", "conditioner", "first_stage_model", "text_encoders", "text_model", "vae",
    "audio_vae", "vision_model", "vision_tower", "visual", "vocoder",
];
/// Tables that are looked up.
const TABLES: &[&str] = &[
    "embed_tokens", "embedding", "embedding_table", "position_embedding",
    "relative_attention_bias", "shared", "token_embedding",
];
/// The endings of routers' names.
const ROUTERS: &[&str] = &["mlp.gate", "feed_forward.gate", "ff_i.gate", "moe.gate"];
/// Within a block, parts of the names of the linear layers that shift and scale its activations.
const MODULATION: &[&str] = &[
    "_mod.", "modulation", "adaln", "modc.", "modcx.", "modx.", "norm.linear", "norm1.linear",
    "norm1_context.linear",
];
/// Within a block, parts of the names of what may be no linear layer at all.
const DOUBTFUL: &[&str] = &["norm", "emb", "lora"];
/// Within a block, parts of the names of its attention and its feed-forward layers.
const LINEAR: &[&str] = &[
    "attn", "attention", "mlp", "ffn", "ff.", "ff_context.", "ff_i.", "ff_t.", "feed_forward",
    "densereludense", "linear", "proj", "channelwise.",
];

pub fn is_bundled(name: &str) -> bool {
    name.split('.').any(|part| BUNDLED.contains(&part))
}

pub fn role(module: &str) -> Role {
    let parts = Vec::from_iter(module.split('.'));
    let is_block = |[list, number]: &[&str; 2]| BLOCK_LISTS.contains(list) && number.parse::<u32>().is_ok();
    let within = parts.array_windows().position(is_block).map(|at| parts[at + 2..].join(".").to_lowercase());
    let has = |words: &[&str]| words.iter().any(|word| within.as_ref().is_some_and(|name| name.contains(word)));
    if is_bundled(module) {
        Role::Protected("loaders build this part unquantized")
    } else if parts.last().is_some_and(|leaf| TABLES.contains(leaf)) {
        Role::Protected("an embedding")
    } else if ROUTERS.iter().any(|ending| module.ends_with(ending)) || has(&["router"]) {
        Role::Protected("a router")
    } else if within.is_none() {
        Role::Optional("outside the blocks")
    } else if has(MODULATION) && !has(&["lora", "emb"]) {
        Role::Sensitive("modulation needs 8 bits")
    } else if has(LINEAR) && !has(DOUBTFUL) {
        Role::Linear
    } else {
        Role::Unknown
    }
}
