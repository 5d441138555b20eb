//! The three kinds of output that hold schemes, and what all loaders of one kind have in common.

use narrowcast::{DType, Scheme};

use super::Loader;
use crate::container::Entry;
use crate::convention::{self, QuantizedWeight, Weight, Writer};
use crate::model::layers::{self, Role};
use crate::model::{Subject, diffusion, gguf_kinds, mixes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// A model folder, with its schemes in compressed-tensors' convention.
    Folder,
    /// A lone file, with its schemes in ComfyUI's convention.
    File,
    Gguf,
}

impl Medium {
    /// How messages call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Folder => "a model folder",
            Self::File => "a lone safetensors file",
            Self::Gguf => "a GGUF file",
        }
    }

    pub fn writer(self) -> &'static Writer {
        match self {
            Self::Folder => &convention::compressed_tensors::WRITER,
            Self::File => &convention::comfyui::WRITER,
            Self::Gguf => &convention::gguf::WRITER,
        }
    }

    pub fn scheme_names(self) -> String {
        Vec::from_iter(self.writer().schemes.iter().map(|scheme| scheme.to_string())).join(", ")
    }

    /// The schemes of 4 and of 8 bits that the most loaders run.
    pub fn usual_schemes(self) -> [Scheme; 2] {
        match self {
            Self::Folder => [Scheme::Nvfp4, Scheme::Fp8Channel],
            Self::File => [Scheme::Nvfp4, Scheme::Fp8Tensor],
            Self::Gguf => [Scheme::Q4K, Scheme::Q8_0],
        }
    }

    /// The schemes among which a size chooses, from the smallest.
    pub fn ladder(self) -> &'static [Scheme] {
        use Scheme::*;
        match self {
            Self::Folder => &[Int4, Int4G64, Int4G32, Int8Channel],
            Self::File => &[Nvfp4, Fp8Tensor],
            Self::Gguf => &[Q2K, Q3K, Iq4Xs, Iq4Nl, Q4K, Q4_1, Q5_0, Q5K, Q5_1, Q6K, Q8_0],
        }
    }

    /// Whom an output is for unless the user says. The first must run it, and the others are
    /// served as well where one output can do that.
    pub fn usual_loaders(self, subjects: &[Subject], has_schemes: bool) -> &'static [Loader] {
        let is_diffusers = |subject: &Subject| {
            subject.is_in_pipeline || subject.is_main && subject.diffusers_class.is_some()
        };
        let is_named = |subject: &Subject| subject.architecture.is_named();
        let diffusion = subjects.iter().find_map(|subject| subject.diffusion);
        match self {
            Self::Gguf => match diffusion.map(|it| (it.is_for_comfyui, it.is_for_diffusers)) {
                None => &[Loader::LlamaCpp, Loader::Ollama],
                Some((true, true)) => &[Loader::ComfyUi, Loader::Diffusers],
                Some((false, true)) => &[Loader::Diffusers],
                Some((_, false)) => &[Loader::ComfyUi],
            },
            _ if subjects.iter().any(is_diffusers) => &[Loader::Diffusers],
            Self::Folder if has_schemes || subjects.iter().any(is_named) => {
                &[Loader::Transformers, Loader::Vllm, Loader::Sglang]
            }
            Self::File if has_schemes => &[Loader::ComfyUi],
            _ => &[],
        }
    }

    /// `None` for a tensor that the convention cannot hold in a scheme.
    pub fn role(self, subject: &Subject, weight: &Weight) -> Option<Role> {
        match self {
            Self::Folder => Some(subject.architecture.role(layers::module_of(weight)?)),
            Self::Gguf if subject.diffusion.is_none() => {
                gguf_kinds::role(weight.name(), weight.shape())
            }
            Self::File | Self::Gguf => Some(diffusion::role(layers::module_of(weight)?)),
        }
    }

    /// What a weight's columns must be a multiple of.
    pub fn column_multiple(self, scheme: Scheme) -> usize {
        match self {
            Self::Gguf => (self.writer().grain)(scheme)[1],
            // Its codes are stored four to a word.
            Self::Folder if scheme == Scheme::Int8Channel => 4,
            _ => scheme.group().unwrap_or(scheme.definition().rotation),
        }
    }

    /// The scheme to try where a row's length is no multiple of `column_multiple`.
    pub fn fallback(self, scheme: Scheme) -> Option<Scheme> {
        match (self, scheme) {
            (Self::Gguf, _) => mixes::fallback(scheme),
            (Self::File, Scheme::INT8_CONVROT) => Some(Scheme::Int8Channel),
            (Self::Folder, Scheme::Int4) => Some(Scheme::Int4G64),
            (Self::Folder, Scheme::Int4G64) => Some(Scheme::Int4G32),
            _ => None,
        }
    }

    /// The size of a weight with its scales, if the convention holds that shape.
    pub fn bytes(self, shape: &[usize], scheme: Scheme, fp8_scale: DType) -> Option<u64> {
        let writer = self.writer();
        let weight = QuantizedWeight { name: "", shape, scheme, fp8_scale, has_unit_scale: false };
        let entries = (writer.entries)(&weight).ok().filter(|_| shape.len() <= writer.most_axes)?;
        entries.iter().map(|entry| Entry::bytes(entry).ok()).sum()
    }

    /// What a scheme spends on each value of a large weight.
    pub fn bits(self, scheme: Scheme) -> f64 {
        const SIDE: usize = 1024;
        let bytes = self.bytes(&[SIDE, SIDE], scheme, DType::F32);
        bytes.map_or(f64::INFINITY, |bytes| 8.0 * bytes as f64 / (SIDE * SIDE) as f64)
    }
}
