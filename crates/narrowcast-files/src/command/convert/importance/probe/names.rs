//! What a decoder block's layers are called: first in GGUF, and then in transformers.

pub const ATTENTION_NORM: &[&str] = &["attn_norm", "input_layernorm"];
pub const QKV: [&[&str]; 3] = [
    &["attn_q", "self_attn.q_proj"],
    &["attn_k", "self_attn.k_proj"],
    &["attn_v", "self_attn.v_proj"],
];
pub const FUSED_QKV: &[&str] = &["attn_qkv", "self_attn.qkv_proj"];
pub const QK_NORMS: [&[&str]; 2] =
    [&["attn_q_norm", "self_attn.q_norm"], &["attn_k_norm", "self_attn.k_norm"]];
pub const ATTENTION_OUTPUT: &[&str] = &["attn_output", "self_attn.o_proj", "self_attn.dense"];
/// `post_attention_layernorm` is in both lists. It is the feed-forward layer's norm, unless that
/// layer has a norm of its own.
pub const AFTER_ATTENTION: &[&str] = &["post_attention_norm", "post_attention_layernorm"];
pub const FEED_NORM: &[&str] =
    &["ffn_norm", "pre_feedforward_layernorm", "post_attention_layernorm"];
pub const AFTER_FEED: &[&str] = &["post_ffw_norm", "post_feedforward_layernorm"];
pub const ROUTER: &[&str] = &["ffn_gate_inp", "mlp.gate", "block_sparse_moe.gate"];
pub const SHARED_GATE: &[&str] = &["ffn_gate_inp_shexp", "mlp.shared_expert_gate"];

/// A feed-forward layer's gate, up and down projections. `#` is an expert's number.
pub type Feed = [&'static [&'static str]; 3];
pub const DENSE: Feed = [
    &["ffn_gate", "mlp.gate_proj"],
    &["ffn_up", "mlp.up_proj", "mlp.gate_up_proj", "mlp.fc1"],
    &["ffn_down", "mlp.down_proj", "mlp.fc2"],
];
pub const EXPERT: Feed = [
    &["ffn_gate_exps", "mlp.experts.#.gate_proj", "block_sparse_moe.experts.#.w1"],
    &["ffn_up_exps", "mlp.experts.#.up_proj", "block_sparse_moe.experts.#.w3"],
    &["ffn_down_exps", "mlp.experts.#.down_proj", "block_sparse_moe.experts.#.w2"],
];
pub const SHARED_EXPERT: Feed = [
    &["ffn_gate_shexp", "mlp.shared_expert.gate_proj"],
    &["ffn_up_shexp", "mlp.shared_expert.up_proj"],
    &["ffn_down_shexp", "mlp.shared_expert.down_proj"],
];

pub const FINAL_NORM: &[&str] = &["output_norm", "norm", "final_layernorm"];

/// GGUF's name for a weight, and which of that tensor's experts the weight is.
pub fn in_gguf(name: &str) -> (String, Option<usize>) {
    let within = || {
        let (number, layer) =
            name.strip_suffix(".weight")?.split_once("layers.")?.1.split_once('.')?;
        let expert = layer.split('.').find(|part| part.parse::<usize>().is_ok());
        let layer =
            expert.map_or(layer.into(), |expert| layer.replacen(&format!(".{expert}."), ".#.", 1));
        let linears = [QKV, [FUSED_QKV, ATTENTION_OUTPUT, ROUTER], DENSE, EXPERT, SHARED_EXPERT]
            .into_iter()
            .flatten();
        let names = linears.chain([SHARED_GATE]).find(|names| names.contains(&&*layer));
        // The tower that sees images has layers of the same names.
        let names = names.filter(|_| !name.contains("vision"))?;
        Some((format!("blk.{number}.{}.weight", names[0]), expert.and_then(|it| it.parse().ok())))
    };
    within().unwrap_or_else(|| {
        (if name.ends_with("lm_head.weight") { "output.weight" } else { name }.into(), None)
    })
}
