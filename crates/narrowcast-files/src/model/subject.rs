//! A model's weights with all that a plan may ask about them, so that planning reads no file.

use std::sync::OnceLock;

use narrowcast::{DType, Scheme};

use super::config::{Config, MODEL_TYPES};
use super::decoder::Decoder;
use super::diffusion_families::{self, DiffusionFamily};
use super::layers::{self, Architecture};
use super::metadata::Provenance;
use super::quantized::runs_in_bf16;
use super::{Listing, Model};
use crate::Result;
use crate::container::gguf::{self, Fields};
use crate::convention::{self, Weight};

/// The files that make a folder a sentence-transformers model, and a diffusers pipeline.
const SENTENCE_MODULES: &str = "modules.json";
const PIPELINE_INDEX: &str = "model_index.json";

#[derive(Debug)]
pub struct Subject {
    /// What reports and patterns put before its tensors' names.
    pub prefix: String,
    pub weights: Vec<Weight>,
    /// The positions of the weights, in the order of their names.
    by_name: OnceLock<Vec<usize>>,
    /// The modules in the other files of its folder, which its config describes as well.
    pub modules_beside: Vec<String>,

    pub architecture: Architecture,
    pub diffusers_class: Option<String>,
    pub hyperparameters: Hyperparameters,
    /// Its family, if it is a diffusion model in GGUF.
    pub diffusion: Option<&'static DiffusionFamily>,
    /// Whether it is what the user named, and not a part in a sub-folder or a file beside that.
    pub is_main: bool,
    pub is_in_pipeline: bool,
    /// Whether its loader reads a quantization config. That of `2_Dense/`, for example, does not.
    pub is_described: bool,
    /// Whether its parts are called one by one, as an encoder and a decoder are.
    pub is_run_in_parts: bool,
    /// Whether its input is sound or images in f32, and not only tokens.
    pub takes_f32: bool,

    /// The type that its config names.
    pub stated_type: Option<DType>,
    pub runs_in_f32: bool,
    pub is_scaled: bool,
    /// Whether its maker quantized it, and on purpose kept some tensors in f32 among narrower ones.
    pub has_chosen_f32: bool,

    /// How to run it, if it is a language model of a family that the probe understands.
    pub decoder: Option<Decoder>,
    pub importance: Provenance,
    /// With `--size`, the format that is chosen for each weight.
    pub wishes: Vec<Wish>,
}

/// What a weight is to become, as far as patterns and loaders let it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    Scheme(Scheme),
    /// Not quantized, in at most 16 bits.
    Wide,
    Unchanged,
}

/// What a GGUF file says of its model. A number that it does not state is 0.
#[derive(Debug, Default)]
pub struct Hyperparameters {
    pub architecture: String,
    pub blocks: usize,
    pub experts: usize,
    pub heads: usize,
    pub key_value_heads: usize,
}

impl Hyperparameters {
    fn new(fields: &Fields) -> Self {
        let architecture = fields.text(gguf::ARCHITECTURE_KEY).unwrap_or_default().to_owned();
        let count = |key: &str| fields.count(&format!("{architecture}.{key}"));
        let heads = count("attention.head_count").unwrap_or(0);
        Self {
            blocks: count("block_count").unwrap_or(0),
            experts: count("expert_count").unwrap_or(0),
            heads,
            key_value_heads: count("attention.head_count_kv").unwrap_or(heads),
            architecture,
        }
    }
}

impl Subject {
    /// `listing` is that of the folder that holds the model, if the output is a folder too.
    pub fn new(model: &Model, weights: Vec<Weight>, listing: Option<&Listing>) -> Result<Self> {
        let config = model.config.as_ref();
        let says = |question: fn(&Config) -> Result<bool>| config.map_or(Ok(false), question);
        let has_file = |name: &str| {
            listing.is_some_and(|listing| listing.side_files.iter().any(|path| path == name))
        };
        let architecture = config.map(Config::architecture).transpose()?.unwrap_or_default();
        let diffusers_class = config.map(Config::diffusers_class).transpose()?.flatten();
        let stated_type = config.map(Config::dtype).transpose()?.flatten();
        let is_scaled = model.is_declared_quantized()?
            || weights
                .iter()
                .any(|weight| weight.scaling.is_some() || convention::is_marker(weight.name()));
        let fields = model.shards[0].header.fields.as_ref();
        let first_type = weights.iter().find_map(|weight| weight.data.encoding.float());
        let runs_in_f32 = stated_type.or(first_type) == Some(DType::F32);
        let is_main = model.prefix.is_empty();
        let is_in_pipeline = has_file(PIPELINE_INDEX);
        let is_known = is_main || is_in_pipeline || architecture.is_named();
        let in_gguf = |fields: &Fields| {
            let kind = fields.text(gguf::ARCHITECTURE_KEY)?;
            Decoder::new(kind, true, &|key| fields.number(&format!("{kind}.{key}")))
        };
        Ok(Self {
            decoder: fields.map_or_else(|| config?.decoder(), in_gguf),
            importance: Provenance::default(),
            wishes: Vec::new(),
            prefix: model.prefix.clone(),
            by_name: OnceLock::new(),
            modules_beside: Vec::new(),
            hyperparameters: fields.map(Hyperparameters::new).unwrap_or_default(),
            diffusion: fields.and_then(|_| diffusion_families::of(&weights)),
            is_main,
            is_in_pipeline,
            is_described: listing.is_none() || config.is_some() && is_known,
            is_run_in_parts: says(Config::is_encoder_decoder)?
                || has_file(SENTENCE_MODULES)
                || is_in_pipeline,
            takes_f32: runs_in_f32 && says(Config::takes_floats)?,
            stated_type: stated_type.filter(|dtype| MODEL_TYPES.contains(dtype)),
            runs_in_f32,
            is_scaled,
            // In GGUF the format chooses f32, and not the model's maker.
            has_chosen_f32: is_scaled
                && fields.is_none()
                && has_chosen_f32(&weights, config.map(|_| stated_type)),
            architecture,
            diffusers_class,
            weights,
        })
    }

    pub fn find(&self, name: &str) -> Option<&Weight> {
        let name_at = |&position: &usize| self.weights[position].name();
        let sorted = self.by_name.get_or_init(|| {
            let mut positions = Vec::from_iter(0..self.weights.len());
            positions.sort_unstable_by_key(name_at);
            positions
        });
        sorted.binary_search_by_key(&name, name_at).ok().map(|at| &self.weights[sorted[at]])
    }
}

/// For a quantized model. `config` holds the type that its config states, if it has a config.
fn has_chosen_f32(weights: &[Weight], config: Option<Option<DType>>) -> bool {
    // A model that was f32 throughout has no 16-bit tensor. Its config says f32, unless its
    // scheme runs only in bf16. Where no config names a type, its embeddings tell.
    let has_halves = weights.iter().any(|weight| {
        weight.data.encoding.float().is_some_and(|dtype| dtype.bits() == 16)
            && !convention::is_activation_scale(weight.name())
    });
    let has_f32_embedding = || {
        let mut f32s = weights.iter().filter(|weight| weight.data.is(DType::F32));
        f32s.any(|weight| layers::module_of(weight).is_some_and(layers::is_embedding))
    };
    let forces_bf16 = |weight: &Weight| weight.format().parse().is_ok_and(runs_in_bf16);
    let was_f32 = config.flatten().map_or_else(has_f32_embedding, |dtype| dtype == DType::F32)
        || config.is_some() && weights.iter().filter(|it| it.scaling.is_some()).any(forces_bf16);
    // A file that was decoded by another tool may have kept only the markers.
    let has_codes = weights
        .iter()
        .any(|weight| weight.scaling.is_some() || weight.data.encoding.is_narrow_float());
    has_codes && (has_halves || !was_f32)
}
