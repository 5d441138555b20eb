//! llama.cpp's mixes, which give more bits to the tensors that matter most. The types are those
//! that `llama-quantize` chooses, with an importance matrix or without, and the tests compare them with it.

use std::fmt;

use narrowcast::Scheme::{self, *};

use self::Size::{Large, Medium, Only, Small};
use super::subject::Hyperparameters;
use super::{Subject, gguf_kinds};
use crate::convention::Weight;

/// One of llama.cpp's choices of a scheme for each tensor of a GGUF file.
///
/// ```
/// use narrowcast_files::Target;
///
/// let Target::Mix(mix) = "Q4_K_M".parse()? else { panic!("it is no plain type") };
/// assert_eq!(mix.to_string(), "q4_k_m");
/// # Ok::<(), narrowcast_files::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mix {
    name: &'static str,
    /// The scheme of most tensors.
    base: Scheme,
    size: Size,
    /// Its number in `general.file_type`.
    file_type: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Size {
    Small,
    Medium,
    Large,
    /// Its base has no other mix, or this is the one that has the base's name.
    Only,
}

const fn mix(name: &'static str, base: Scheme, size: Size, file_type: u32) -> Mix {
    Mix { name, base, size, file_type }
}

/// `mxfp4` and `nvfp4` are our own, and the others are llama.cpp's.
const MIXES: &[Mix] = &[
    mix("q2_k", Q2K, Only, 10),
    mix("q2_k_s", Q2K, Small, 21),
    mix("q3_k_s", Q3K, Small, 11),
    mix("q3_k_m", Q3K, Medium, 12),
    mix("q3_k_l", Q3K, Large, 13),
    mix("q4_0", Q4_0, Only, 2),
    mix("q4_1", Q4_1, Only, 3),
    mix("q4_k_s", Q4K, Small, 14),
    mix("q4_k_m", Q4K, Medium, 15),
    mix("q5_0", Q5_0, Only, 8),
    mix("q5_1", Q5_1, Only, 9),
    mix("q5_k_s", Q5K, Small, 16),
    mix("q5_k_m", Q5K, Medium, 17),
    mix("q6_k", Q6K, Only, 18),
    mix("q8_0", Q8_0, Only, 7),
    mix("iq4_nl", Iq4Nl, Only, 25),
    mix("iq4_xs", Iq4Xs, Only, 30),
    mix("mxfp4", Mxfp4, Only, 38),
    mix("mxfp4_moe", Mxfp4, Large, 38),
    mix("nvfp4", Nvfp4, Only, 39),
];

/// llama.cpp's types that are not written, each with the nearest that is.
const UNWRITTEN: &[(&[&str], &str)] = &[
    (&["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq2_m"], "q2_k"),
    (&["q1_0", "q2_0", "tq1_0", "tq2_0"], "q2_k"),
    (&["iq3_xxs", "iq3_xs", "iq3_s"], "q3_k_s"),
    (&["iq3_m"], "q3_k_m"),
];

/// The scheme in blocks of 32 that stands in for one whose blocks do not divide a row.
pub fn fallback(scheme: Scheme) -> Option<Scheme> {
    match scheme {
        Q2K | Q3K => Some(Q4_0),
        Q4K => Some(Q5_0),
        Q5K => Some(Q5_1),
        Q6K | Nvfp4 => Some(Q8_0),
        Iq4Xs => Some(Iq4Nl),
        _ => None,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TensorKind {
    Head,
    Embedding,
    /// Attention's values, or a fused tensor that includes them.
    Values,
    Keys,
    AttentionOutput,
    Down,
    Other,
}

impl TensorKind {
    fn of(name: &str) -> Self {
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        match name {
            "output.weight" => Self::Head,
            "token_embd.weight" | "per_layer_token_embd.weight" => Self::Embedding,
            _ if has(&["attn_v.weight", "attn_qkv.weight", "attn_kv_b.weight"]) => Self::Values,
            _ if has(&["attn_k.weight"]) => Self::Keys,
            _ if has(&["attn_output.weight"]) => Self::AttentionOutput,
            _ if has(&["ffn_down"]) => Self::Down,
            _ => Self::Other,
        }
    }
}

/// Where a tensor lies among those of its kind.
#[derive(Clone, Copy)]
struct Depth {
    index: usize,
    count: usize,
}

impl Depth {
    fn is_in_first(self, fraction: usize) -> bool {
        self.index < self.count / fraction
    }

    /// The first and the last eighth, and every third between them.
    fn is_favoured(self) -> bool {
        let Self { index, count } = self;
        self.is_in_first(8) || index >= count.saturating_mul(7) / 8 || (index - count / 8) % 3 == 2
    }
}

impl Mix {
    pub(crate) fn named(name: &str) -> Option<Self> {
        MIXES.iter().copied().find(|mix| mix.name.eq_ignore_ascii_case(name))
    }

    /// The mix that a scheme's name stands for, as `q4_k` does for `q4_k_m`.
    pub(crate) fn of(scheme: Scheme) -> Option<Self> {
        MIXES.iter().copied().find(|mix| mix.base == scheme && matches!(mix.size, Medium | Only))
    }

    pub(crate) fn names() -> String {
        Vec::from_iter(MIXES.iter().map(|mix| mix.name)).join(", ")
    }

    /// The type to suggest for one of llama.cpp's that is not written.
    pub(crate) fn nearest_to(name: &str) -> Option<&'static str> {
        let is_it = |known: &&str| known.eq_ignore_ascii_case(name);
        UNWRITTEN.iter().find(|(names, _)| names.iter().any(is_it)).map(|&(_, nearest)| nearest)
    }

    pub(crate) fn base(self) -> Scheme {
        self.base
    }

    pub(crate) fn file_type(self) -> u32 {
        self.file_type
    }

    /// A scheme for each of a model's weights, whether or not the weight can have it.
    pub(crate) fn schemes(self, subject: &Subject) -> Vec<Scheme> {
        let (weights, model) = (&subject.weights, &subject.hyperparameters);
        let kinds = Vec::from_iter(weights.iter().map(|weight| TensorKind::of(weight.name())));
        let block = |weight: &Weight| {
            gguf_kinds::in_block(weight.name())
                .filter(|_| weight.name().starts_with("blk."))
                .map(|it| it.0)
        };
        let mut order = Vec::from_iter(0..weights.len());
        order.retain(|&at| gguf_kinds::may_narrow(weights[at].name(), weights[at].shape()));
        order.sort_by_cached_key(|&at| (block(&weights[at]), weights[at].name()));

        let is_tied = !kinds.contains(&TensorKind::Head);
        let count = kinds.iter().filter(|&&kind| kind == TensorKind::Values).count();
        let (mut values, mut downs) = (0.., 0..);
        let mut schemes = vec![self.base; weights.len()];
        for at in order {
            let is_expert = weights[at].name().contains("exps.");
            schemes[at] = match kinds[at] {
                TensorKind::Head | TensorKind::Embedding if matches!(self.base, Mxfp4 | Nvfp4) => {
                    Q8_0
                }
                _ if self.base == Mxfp4 && self.size == Large && !is_expert => Q8_0,
                _ if matches!(self.base, Mxfp4 | Nvfp4 | Q8_0) => self.base,
                TensorKind::Embedding if !is_tied => self.base,
                TensorKind::Head | TensorKind::Embedding if model.architecture == "falcon" => Q8_0,
                TensorKind::Head | TensorKind::Embedding => Q6K,
                TensorKind::Values | TensorKind::Keys if model.experts == 8 => Q8_0,
                TensorKind::Values => {
                    self.values(model, Depth { index: values.next().unwrap_or(0), count })
                }
                TensorKind::AttentionOutput => self.attention_output(model),
                TensorKind::Down => {
                    let own = block(&weights[at]).filter(|_| model.experts > 1);
                    let index = own.or(downs.next()).unwrap_or(0);
                    self.down(
                        model,
                        !subject.importance.is_equal(),
                        Depth { index, count: model.blocks },
                    )
                }
                TensorKind::Keys | TensorKind::Other => self.base,
            };
        }
        schemes
    }

    fn values(self, model: &Hyperparameters, depth: Depth) -> Scheme {
        // Values that many heads share are few, so more bits for them cost little.
        let are_shared = model.heads.checked_div(model.key_value_heads).unwrap_or(0) >= 4;
        let scheme = match (self.base, self.size) {
            (Q2K, _) if are_shared => Q4K,
            (Q2K, Only) => Q3K,
            (Q3K, Medium) if depth.index >= 2 => Q4K,
            (Q3K, Medium | Large) => Q5K,
            (Q4K, Small) if depth.index < 4 => Q5K,
            (Q4K | Q5K, Medium) if depth.is_favoured() => Q6K,
            (Iq4Nl | Iq4Xs, _) if are_shared => Q5K,
            (base, _) => base,
        };
        let is_70b = match (&*model.architecture, model.blocks) {
            ("llama", 80) => model.heads != model.key_value_heads,
            ("qwen2" | "deci" | "olmo", 80) | ("jais2", 68) => true,
            _ => false,
        };
        if is_70b && matches!(scheme, Q3K | Q4K) { Q5K } else { scheme }
    }

    fn attention_output(self, model: &Hyperparameters) -> Scheme {
        match (self.base, self.size) {
            (Q3K, Large) if model.architecture == "falcon" => Q4K,
            (base, _) if model.architecture == "falcon" => base,
            (Q2K, Only) | (Q3K, Small | Medium) | (Q4K | Iq4Nl | Iq4Xs, _)
                if model.experts == 8 =>
            {
                Q5K
            }
            (base, _) if model.experts == 8 => base,
            (Q2K, Only) => Q3K,
            (Q3K, Medium) => Q4K,
            (Q3K, Large) => Q5K,
            (base, _) => base,
        }
    }

    fn down(self, model: &Hyperparameters, has_importance: bool, depth: Depth) -> Scheme {
        let is_falcon = model.architecture == "falcon";
        match (self.base, self.size) {
            (Q2K, Only) => Q3K,
            (Q2K, Small) if depth.is_in_first(8) => Q4K,
            (Q3K, Medium) if depth.is_in_first(16) => Q5K,
            (Q3K, Medium) if !is_falcon || depth.is_favoured() => Q4K,
            (Q3K, Large) if is_falcon => Q4K,
            (Q3K, Large) => Q5K,
            (Q4K, Small) if !is_falcon && depth.is_in_first(8) => Q5K,
            (Q4K, Medium) if is_falcon && !depth.is_in_first(16) && depth.is_favoured() => Q5K,
            (Q4K | Q5K, Medium) if depth.is_favoured() => Q6K,
            (Iq4Nl | Iq4Xs, _) if !has_importance && depth.is_in_first(8) => Q5K,
            (Q4_0, _) if has_importance && depth.is_in_first(8) => Q4_1,
            (Q5_0, _) if has_importance && depth.is_in_first(8) => Q5_1,
            (base, _) => base,
        }
    }
}

impl fmt::Display for Mix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
