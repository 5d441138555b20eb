//! The families of language models that the probe understands, and what a model's config or metadata says of it.
//!
//! Whatever a model's tensors tell is not listed here: biases, fused layers, further norms and experts.

#[derive(Clone, Copy, Debug)]
pub struct DecoderFamily {
    /// Whether its activation is GELU, and not SiLU.
    pub has_gelu: bool,
    /// Whether its norms take the mean away, and attention and the feed-forward layer share one.
    pub is_parallel: bool,
    /// Whether embeddings are scaled up, and transformers stores a norm's weights less one.
    pub is_gemma: bool,
    /// Whether only each sixth layer has the long rotary base.
    pub has_local_layers: bool,
    /// Whether the shares of a token's experts add up to one, unless the config says.
    pub normalises_shares: bool,
}

const LLAMA: DecoderFamily = DecoderFamily {
    has_gelu: false,
    is_parallel: false,
    is_gemma: false,
    has_local_layers: false,
    normalises_shares: true,
};
const GEMMA: DecoderFamily = DecoderFamily { has_gelu: true, is_gemma: true, ..LLAMA };

/// By transformers' model types and GGUF's architectures. The tests check each against transformers.
const FAMILIES: [(&[&str], DecoderFamily); 5] = [
    (&["llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "qwen3moe", "phi3"], LLAMA),
    (&["qwen2_moe", "qwen2moe"], DecoderFamily { normalises_shares: false, ..LLAMA }),
    (&["gemma", "gemma2"], GEMMA),
    (&["gemma3", "gemma3_text"], DecoderFamily { has_local_layers: true, ..GEMMA }),
    (&["phi", "phi2"], DecoderFamily { has_gelu: true, is_parallel: true, ..LLAMA }),
];

/// What a model says of itself.
#[derive(Clone, Copy, Debug)]
pub struct Decoder {
    pub family: DecoderFamily,
    pub epsilon: f32,
    /// What must be added to a norm's stored weights.
    pub norm_offset: f32,
    pub heads: Option<usize>,
    pub head: Option<usize>,
    /// Attention's scores are divided by the square root of this, or else of a head's width.
    pub score_divisor: Option<f32>,
    pub rotary_base: f32,
    /// The components of a head that turn, or else their share.
    pub rotary_width: Option<usize>,
    pub rotary_share: f32,
    pub is_interleaved: bool,
    pub experts_used: usize,
    pub normalises_shares: bool,
}

impl Decoder {
    /// `number` looks up a key of transformers' config, or one of GGUF without the architecture.
    pub fn new(kind: &str, is_gguf: bool, number: &dyn Fn(&str) -> Option<f64>) -> Option<Self> {
        let &(_, family) = FAMILIES.iter().find(|(kinds, _)| kinds.contains(&kind))?;
        let float = |keys: &[&str]| keys.iter().find_map(|key| number(key)).map(|it| it as f32);
        let count = |keys: &[&str]| float(keys).map(|it| it as usize).filter(|&it| it > 0);
        let epsilon = float(&[
            "rms_norm_eps",
            "layer_norm_eps",
            "attention.layer_norm_rms_epsilon",
            "attention.layer_norm_epsilon",
        ]);
        Some(Self {
            family,
            epsilon: epsilon.unwrap_or(1e-6),
            norm_offset: f32::from(family.is_gemma && !is_gguf),
            heads: count(&["num_attention_heads", "attention.head_count"]),
            head: count(&["head_dim", "attention.key_length"]),
            score_divisor: float(&["query_pre_attn_scalar"]),
            rotary_base: float(&["rope_theta", "rope.freq_base"]).unwrap_or(1e4),
            rotary_width: count(&["rope.dimension_count"]),
            rotary_share: float(&["partial_rotary_factor"]).unwrap_or(1.0),
            is_interleaved: is_gguf && kind == "llama",
            experts_used: count(&["num_experts_per_tok", "expert_used_count"]).unwrap_or(1),
            normalises_shares: float(&["norm_topk_prob"])
                .map_or(family.normalises_shares, |it| it != 0.0),
        })
    }

    pub fn rotary_base_of(&self, layer: usize) -> f32 {
        match self.family.has_local_layers {
            true if layer % 6 == 5 => 1e6,
            true => 1e4,
            false => self.rotary_base,
        }
    }
}
