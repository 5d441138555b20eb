//! The kinds of tensor in a GGUF file that may have a narrower type than their maker gave them.
//! llama.cpp only multiplies by these, or looks up their rows. Any other tensor it may read as
//! plain floats. The lists follow its table of tensors and their operations.

use super::layers::Role;

const OUTSIDE_BLOCKS: &[&str] = &[
    "token_embd", "per_layer_token_embd", "output", "cls", "cls.output", "dense_2", "dense_3",
];

/// What comes before a block's number. `v` and `a` are a projector's encoders of images and sound.
const BLOCK_LISTS: &[&str] = &["blk.", "enc.blk.", "dec.blk.", "v.blk.", "a.blk."];

const MATRICES: &[&str] = &[
    "attn_q", "attn_k", "attn_v", "attn_o", "attn_out", "attn_output", "attn_qkv", "attn_gate",
    "attn_q_a", "attn_q_b", "attn_kv", "attn_kv_a_mqa", "attn_kv_b", "attn_output_a",
    "attn_output_b", "cross_attn_q", "cross_attn_k", "cross_attn_v", "cross_attn_o", "ffn_up",
    "ffn_gate", "ffn_down", "ffn_up_shexp", "ffn_gate_shexp", "ffn_down_shexp", "ffn_latent_up",
    "ffn_latent_down", "indexer.attn_k", "indexer.attn_q_b", "indexer.proj", "inp_gate", "proj",
    "nextn.eh_proj", "nextn.embed_tokens", "nextn.shared_head_head", "shortconv.in_proj",
    "shortconv.out_proj", "ssm_in", "ssm_out", "ssm_x", "ssm_dt", "ssm_alpha", "ssm_beta", "ssm_ba",
    "ssm_f_a", "ssm_f_b", "ssm_g_a", "ssm_g_b", "time_mix_key", "time_mix_value", "time_mix_gate",
    "time_mix_receptance", "time_mix_output", "channel_mix_key", "channel_mix_value",
    "channel_mix_receptance", "vis_attn_qkv", "vis_attn_output", "vis_up", "vis_gate", "vis_down",
];

/// A matrix for each expert or for each head.
const STACKS: &[&str] = &[
    "ffn_up_exps", "ffn_gate_exps", "ffn_down_exps", "ffn_gate_up_exps", "ffn_up_chexps",
    "ffn_gate_chexps", "ffn_down_chexps", "attn_k_b", "attn_v_b",
];

/// A LoRA adapter's two factors have the role of the weight that they adapt.
const ENDINGS: &[&str] = &[".weight", ".weight.lora_a", ".weight.lora_b"];

/// The number of a tensor's block, and its name within that.
pub fn in_block(name: &str) -> Option<(usize, &str)> {
    let (number, rest) = BLOCK_LISTS.iter().find_map(|list| name.strip_prefix(list))?.split_once('.')?;
    Some((number.parse().ok()?, rest))
}

/// `None` for a vector, which is what llama.cpp takes a shape such as [1, 1, N] for too.
pub fn role(name: &str, shape: &[usize]) -> Option<Role> {
    let module = ENDINGS.iter().find_map(|ending| name.strip_suffix(ending));
    let is_known = module.is_some_and(|module| match (in_block(module), shape.len()) {
        (None, 2) => OUTSIDE_BLOCKS.contains(&module),
        (Some((_, layer)), 2) => MATRICES.contains(&layer) || STACKS.contains(&layer),
        (Some((_, layer)), 3) => STACKS.contains(&layer),
        _ => false,
    });
    let role = if is_known { Role::Linear } else { Role::Protected("not known to be safe to narrow") };
    (shape.iter().skip_while(|&&length| length == 1).count() >= 2).then_some(role)
}

pub fn may_narrow(name: &str, shape: &[usize]) -> bool {
    role(name, shape) == Some(Role::Linear)
}
