//! The families of language models that are written as GGUF. A new one is a line in [`FAMILIES`].

use self::Axis::*;

pub struct GgufFamily {
    /// What transformers' config calls it, and the class that generates text.
    pub model_type: &'static str,
    pub class: &'static str,
    /// What llama.cpp calls it.
    pub architecture: &'static str,
    /// What transformers assumes where a config is silent, as JSON.
    pub defaults: &'static str,
    /// The layers of a block.
    pub layers: &'static [&'static [Layer]],
    /// Sets of layers with a bias, each with the key that turns it on unless it is always there.
    pub biases: &'static [(Option<&'static str>, &'static [&'static str])],
    /// Whether llama.cpp rotates neighbouring rows of a head, where transformers takes its halves.
    pub interleaves: bool,
    /// Whether llama.cpp needs the heads together to be as wide as the embedding.
    pub has_square_attention: bool,
}

/// Its name in transformers, where `#` is an expert's number, its name in GGUF, and its shape.
pub type Layer = (&'static str, &'static str, &'static [Axis]);

#[derive(Clone, Copy)]
pub enum Axis { Width, Head, Queries, Keys, Feed, Experts, ExpertFeed }

const ATTENTION: &[Layer] = &[
    ("input_layernorm", "attn_norm", &[Width]),
    ("self_attn.q_proj", "attn_q", &[Queries, Width]),
    ("self_attn.k_proj", "attn_k", &[Keys, Width]),
    ("self_attn.v_proj", "attn_v", &[Keys, Width]),
    ("self_attn.o_proj", "attn_output", &[Width, Queries]),
    ("post_attention_layernorm", "ffn_norm", &[Width]),
];
const HEAD_NORMS: &[Layer] = &[
    ("self_attn.q_norm", "attn_q_norm", &[Head]),
    ("self_attn.k_norm", "attn_k_norm", &[Head]),
];
const DENSE: &[Layer] = &[
    ("mlp.gate_proj", "ffn_gate", &[Feed, Width]),
    ("mlp.up_proj", "ffn_up", &[Feed, Width]),
    ("mlp.down_proj", "ffn_down", &[Width, Feed]),
];
const MIXTURE: &[Layer] = &[
    ("mlp.gate", "ffn_gate_inp", &[Experts, Width]),
    ("mlp.experts.#.gate_proj", "ffn_gate_exps", &[ExpertFeed, Width]),
    ("mlp.experts.#.up_proj", "ffn_up_exps", &[ExpertFeed, Width]),
    ("mlp.experts.#.down_proj", "ffn_down_exps", &[Width, ExpertFeed]),
];

const LLAMA: GgufFamily = GgufFamily {
    model_type: "llama", class: "LlamaForCausalLM", architecture: "llama",
    defaults: r#"{"max_position_embeddings": 2048}"#,
    layers: &[ATTENTION, DENSE],
    biases: &[
        (Some("attention_bias"), &["attn_q", "attn_k", "attn_v", "attn_output"]),
        (Some("mlp_bias"), &["ffn_gate", "ffn_up", "ffn_down"]),
    ],
    interleaves: true, has_square_attention: false,
};
const QWEN3: GgufFamily = GgufFamily {
    model_type: "qwen3", class: "Qwen3ForCausalLM", architecture: "qwen3",
    defaults: r#"{"max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096, "head_dim": 128}"#,
    layers: &[ATTENTION, HEAD_NORMS, DENSE],
    biases: &[],
    interleaves: false, has_square_attention: false,
};

pub const FAMILIES: &[GgufFamily] = &[
    LLAMA,
    GgufFamily {
        model_type: "mistral", class: "MistralForCausalLM",
        defaults: r#"{"max_position_embeddings": 131072, "sliding_window": 4096, "num_key_value_heads": 8}"#,
        biases: &[],
        ..LLAMA
    },
    GgufFamily {
        model_type: "qwen2", class: "Qwen2ForCausalLM", architecture: "qwen2",
        defaults: r#"{"max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096}"#,
        layers: &[ATTENTION, DENSE],
        biases: &[(None, &["attn_q", "attn_k", "attn_v"])],
        interleaves: false, has_square_attention: true,
    },
    QWEN3,
    GgufFamily {
        model_type: "qwen3_moe", class: "Qwen3MoeForCausalLM", architecture: "qwen3moe",
        defaults: r#"{"max_position_embeddings": 32768, "use_sliding_window": false, "sliding_window": 4096,
            "num_key_value_heads": 4, "num_experts_per_tok": 8, "norm_topk_prob": false}"#,
        layers: &[ATTENTION, HEAD_NORMS, MIXTURE],
        ..QWEN3
    },
];

/// Keys that change the computation, each with the one value, as JSON, that llama.cpp follows.
pub const FIXED: &[(&str, &str)] = &[
    ("hidden_act", "\"silu\""), ("attention_bias", "false"), ("mlp_bias", "false"),
    ("qkv_bias", "false"), ("rope_interleaved", "false"), ("partial_rotary_factor", "1"),
    ("use_mrope", "false"), ("is_causal", "true"), ("use_bidirectional_attention", "false"),
    ("is_encoder_decoder", "false"), ("add_cross_attention", "false"), ("pruned_heads", "{}"),
    ("use_qk_norm", "true"), ("norm_topk_prob", "true"), ("decoder_sparse_step", "1"),
    ("mlp_only_layers", "[]"), ("shared_expert_intermediate_size", "0"),
    // Within the settings of YaRN.
    ("beta_fast", "32"), ("beta_slow", "1"), ("truncate", "true"),
];

/// Patterns of the keys that only serve training, sampling or book-keeping, or the tensors' format.
pub const HARMLESS: &[&str] = &[
    "_*", "*_token_id", "*_dropout", "*_version", "output_*", "return_*", "unsloth*", "dtype",
    "torch_dtype", "quantization_config", "compression_config", "initializer_range", "use_cache",
    "pretraining_tp", "is_llama_config", "transformers.js_config", "max_window_layers",
    "router_aux_loss_coef", "gradient_checkpointing", "attn_implementation", "model_name",
    "chunk_size_feed_forward", "id2label", "label2id", "problem_type", "is_decoder", "torchscript",
    "use_bfloat16", "tf_legacy_loss", "tie_encoder_decoder", "tokenizer_class", "finetuned",
    "do_sample", "early_stopping", "temperature", "top_k", "top_p", "typical_p", "*_penalty",
    "max_length", "min_length", "num_beam*", "num_return_sequences", "*no_repeat_ngram_size",
    "remove_invalid_values", "*suppress_tokens", "max_sequence_length",
];

impl GgufFamily {
    pub fn has_experts(&self) -> bool {
        self.layers.iter().copied().flatten().any(|(name, ..)| name.contains('#'))
    }
}
