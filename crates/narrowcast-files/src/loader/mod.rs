//! Loaders: the programs that run an output, and what each of them needs.
//!
//! A new loader is a file with one [`Rules`], and its variant of [`Loader`].

mod comfyui;
mod diffusers;
#[rustfmt::skip]
mod llama_cpp;
mod medium;
mod ollama;
mod sglang;
mod transformers;
mod vllm;

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::str::FromStr;

use narrowcast::Scheme;

pub use self::medium::Medium;
use crate::convention::Weight;
use crate::model::Subject;
use crate::model::layers::Role;
use crate::model::quantized::{Layer, QuantizedLayers};
use crate::{Error, Result};

/// The program that will load an output.
///
/// ```
/// use narrowcast_files::Loader;
///
/// assert_eq!("llama.cpp".parse::<Loader>()?, Loader::LlamaCpp);
/// # Ok::<(), narrowcast_files::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Loader {
    /// transformers and sentence-transformers, which load a folder.
    Transformers,
    /// vLLM, which loads a folder.
    Vllm,
    /// SGLang, which loads a folder.
    Sglang,
    /// diffusers, which loads a pipeline's folder, a single file or GGUF.
    Diffusers,
    /// ComfyUI, which loads a single file, and GGUF with its extension ComfyUI-GGUF.
    ComfyUi,
    /// llama.cpp, which loads GGUF.
    LlamaCpp,
    /// Ollama, which loads GGUF.
    Ollama,
    /// A loader of your own. Nothing is changed or refused for its sake.
    None,
}

impl Loader {
    /// Every loader.
    pub const ALL: &[Self] = {
        use Loader::*;
        &[Transformers, Vllm, Sglang, Diffusers, ComfyUi, LlamaCpp, Ollama, None]
    };

    pub(crate) fn rules(self) -> &'static Rules {
        match self {
            Self::Transformers => &transformers::RULES,
            Self::Vllm => &vllm::RULES,
            Self::Sglang => &sglang::RULES,
            Self::Diffusers => &diffusers::RULES,
            Self::ComfyUi => &comfyui::RULES,
            Self::LlamaCpp => &llama_cpp::RULES,
            Self::Ollama => &ollama::RULES,
            Self::None => &Rules::NONE,
        }
    }

    /// The name that the command and Python take.
    pub fn name(self) -> &'static str {
        self.rules().name
    }
}

impl fmt::Display for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Loader {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut all = Self::ALL.iter().copied();
        all.find(|known| known.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names = Vec::from_iter(Self::ALL.iter().map(|known| known.name())).join(", ");
            Error::option(format!("unknown loader {name:?}; choose from {names}"))
        })
    }
}

/// Why a loader needs something. It completes a sentence that starts with the loader's name.
pub type Why = &'static str;

/// All that is known of a loader.
pub struct Rules {
    pub name: &'static str,
    pub media: &'static [Medium],
    /// Why it runs this model in no scheme at all.
    pub rejects: fn(&Subject, Medium) -> Option<Why>,
    /// Why it does not run one weight in a scheme.
    pub objects: fn(&Case) -> Option<Objection>,
    /// What must change before it runs a folder's layers together. It is asked again after the
    /// changes, until it has no more.
    pub demands: fn(&Subject, &QuantizedLayers) -> Vec<Demand>,
    /// Why a scheme's layers must have FP8 inputs, or must not.
    pub needs_activations: fn(&QuantizedLayers, Scheme) -> Option<Why>,
    pub rejects_activations: fn(&QuantizedLayers, Scheme) -> Option<Why>,
    /// Why a weight in NVFP4 must have a global scale of 1.
    pub ignores_global_scale: fn(&Subject, &Weight) -> Option<Why>,
    /// Why the config must go on saying f32, whatever the tensors are stored in.
    pub needs_f32: fn(&Subject) -> Option<Why>,
    /// Whether the config must name the layers that it fuses, as in `qkv_proj`.
    pub needs_fused_names: bool,
    /// Whether it takes FP8 without a scale beside quantized weights.
    pub reads_bare_fp8: bool,
}

impl Rules {
    /// The rules of a loader that runs anything.
    const NONE: Self = Self {
        name: "none",
        media: &[Medium::Folder, Medium::File, Medium::Gguf],
        rejects: |_, _| None,
        objects: |_| None,
        demands: |_, _| Vec::new(),
        needs_activations: |_, _| None,
        rejects_activations: |_, _| None,
        ignores_global_scale: |_, _| None,
        needs_f32: |_| None,
        needs_fused_names: false,
        reads_bare_fp8: true,
    };
}

/// A weight that is about to get a scheme.
pub struct Case<'a> {
    pub subject: &'a Subject,
    pub medium: Medium,
    pub weight: &'a Weight,
    pub role: Role,
    pub scheme: Scheme,
}

impl Case<'_> {
    fn module(&self) -> &str {
        crate::convention::split_name(self.weight.name()).0
    }
}

pub struct Objection {
    pub why: Why,
    /// The scheme to try next. Without one, the weight does not get the format that was asked for.
    pub instead: Option<Scheme>,
}

impl Objection {
    fn plain(why: Why) -> Option<Self> {
        Some(Self { why, instead: None })
    }

    fn rather(scheme: Scheme, why: Why) -> Option<Self> {
        Some(Self { why, instead: Some(scheme) })
    }
}

/// A change to several of a model's weights.
pub struct Demand {
    /// Their positions among the model's weights.
    pub members: Vec<usize>,
    pub change: Change,
    pub why: Why,
}

pub enum Change {
    /// They get any one format.
    Agree,
    /// They get this scheme, or none.
    To(Option<Scheme>),
}

impl Demand {
    /// One demand for each set of layers that have the same key and not the same scheme.
    fn agreements<'a, K: Eq + Hash>(
        layers: &[Layer<'a>],
        key: impl Fn(&Layer<'a>) -> Option<K>,
        why: Why,
    ) -> Vec<Self> {
        let (mut sets, mut numbers) = (Vec::<Vec<&Layer>>::new(), HashMap::new());
        for (key, layer) in layers.iter().filter_map(|layer| Some((key(layer)?, layer))) {
            let number = *numbers.entry(key).or_insert(sets.len());
            sets.resize_with(sets.len().max(number + 1), Vec::new);
            sets[number].push(layer);
        }
        sets.retain(|set| set.iter().any(|layer| layer.scheme != set[0].scheme));
        sets.into_iter().filter_map(|set| Self::of(set.into_iter(), Change::Agree, why)).collect()
    }

    /// `None` if there is no layer.
    fn of<'a>(
        layers: impl Iterator<Item = &'a Layer<'a>>,
        change: Change,
        why: Why,
    ) -> Option<Self> {
        let members = Vec::from_iter(layers.map(|layer| layer.position));
        (!members.is_empty()).then_some(Self { members, change, why })
    }
}
