//! A convention is one tool's way to store a quantized weight as several tensors. It finds the
//! weight's scheme and arranges its bytes. The library does the arithmetic.
//!
//! A new convention is a file with one [`Convention`], and its line in [`CONVENTIONS`].

mod arrangement;
mod assemble;
pub mod comfyui;
pub mod compressed_tensors;
mod deepseek;
pub mod gguf;
mod gpt_oss;
mod mistral;
mod modelopt;
mod neighbours;
mod parts;
mod reader;
mod rearranged;
pub mod saved;
mod scaling;
pub mod schemes;
mod strays;
mod tiled;
mod undecoded;
mod weight;
mod writer;

use std::fmt;

use serde_json::Value;

pub use self::arrangement::Arrays;
pub use self::assemble::{Assembly, AssemblyContext};
pub use self::neighbours::Neighbours;
pub use self::reader::Reader;
pub use self::scaling::{Arrangement, Packing, Scaling};
pub use self::weight::Weight;
pub use self::writer::{QuantizedTile, QuantizedWeight, WritePart, Writer};
use crate::container::Stored;
use crate::{Error, Result};

/// The first to claim a tensor gets it, so those that borrow compressed-tensors' names precede it.
static CONVENTIONS: &[&Convention] = &[
    &saved::CONVENTION,
    &gguf::CONVENTION,
    &comfyui::CONVENTION,
    &undecoded::BITSANDBYTES,
    &undecoded::GPTQ_OR_AWQ,
    &gpt_oss::CONVENTION,
    &undecoded::MLX,
    &modelopt::CONVENTION,
    &undecoded::QUANTO,
    &undecoded::TORCHAO,
    &compressed_tensors::CONVENTION,
    &deepseek::CONVENTION,
    &mistral::CONVENTION,
];

/// One tool's way to store quantized weights.
pub struct Convention {
    pub maker: &'static str,
    /// The scaling of a tensor of codes, if it has one in this convention. Wide floats are not offered.
    pub find: fn(&Stored, &Neighbours) -> Result<Option<Scaling>>,
    /// Endings of names that betray a variant which is not decoded, unless `find` claims them.
    pub undecoded: &'static [&'static str],
    /// How to get such a model's plain weights.
    pub way_out: &'static str,
    /// Its `quant_method`s in a config, and the formats that such a config names.
    pub methods: &'static [&'static str],
    pub named_formats: fn(&Self, &Value) -> Result<Vec<&'static str>>,
    /// Endings of the names of tensors that serve only to quantize activations.
    pub activation_scales: &'static [&'static str],
    /// Endings of the names of tensors that only describe the encoding.
    pub markers: &'static [&'static str],
    /// Keys of a file's metadata that do the same.
    pub metadata_markers: &'static [&'static str],
    /// Files beside the weights that describe the encoding.
    pub side_files: &'static [SideFile],
    pub writer: Option<&'static Writer>,
}

#[derive(Clone, Copy)]
pub enum SideFile {
    Whole(&'static str),
    /// A JSON file, and the keys in it.
    Keys(&'static str, &'static [&'static str]),
}

impl Convention {
    /// The defaults for the fields that a convention does not set.
    const DEFAULT: Self = Self {
        maker: "",
        find: |_, _| Ok(None),
        undecoded: &[],
        way_out: "dequantize it with the library that wrote it",
        methods: &[],
        named_formats: |convention, config| {
            Err(convention.refuse(format!("quant_method {}", config["quant_method"])))
        },
        activation_scales: &[],
        markers: &[],
        metadata_markers: &[],
        side_files: &[],
        writer: None,
    };

    /// The refusal of a variant of this convention. `variant` is what sets it apart.
    fn refuse(&self, variant: impl fmt::Display) -> Error {
        Error::unsupported(format!(
            "quantized with {} ({variant}), which narrowcast cannot decode; start from the \
             unquantized model, or {}",
            self.maker, self.way_out
        ))
    }
}

/// A name's module and its last part.
pub fn split_name(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

pub fn is_activation_scale(name: &str) -> bool {
    CONVENTIONS
        .iter()
        .flat_map(|convention| convention.activation_scales)
        .any(|ending| name.ends_with(ending))
}

pub fn is_marker(name: &str) -> bool {
    CONVENTIONS
        .iter()
        .flat_map(|convention| convention.markers)
        .any(|ending| name.ends_with(ending))
}

pub fn is_metadata_marker(key: &str) -> bool {
    CONVENTIONS.iter().any(|convention| convention.metadata_markers.contains(&key))
}

/// Whether an entry of a file's metadata describes how its weights are quantized.
pub fn describes_quantization(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    key.split(|c: char| !c.is_ascii_alphabetic())
        .any(|word| word == "quant" || word.starts_with("quantiz") || word.starts_with("quantis"))
}

pub fn side_files() -> impl Iterator<Item = SideFile> {
    CONVENTIONS.iter().flat_map(|convention| convention.side_files).copied()
}

/// The formats that a config's quantization names. An error if it names one that is not decoded.
pub fn named_formats(quantization: &Value) -> Result<Vec<&'static str>> {
    let method = quantization.get("quant_method").unwrap_or(&quantization["producer"]["name"]);
    // MLX alone names no method.
    if let (Value::Null, Some(bits), Some(_)) =
        (method, quantization.get("bits"), quantization.get("group_size"))
    {
        return Err(undecoded::MLX.refuse(format_args!("{bits} bits")));
    }
    let unknown = &Convention { maker: "another library", ..Convention::DEFAULT };
    let convention = CONVENTIONS
        .iter()
        .find(|convention| convention.methods.iter().any(|known| method == known));
    let convention = convention.unwrap_or(&unknown);
    (convention.named_formats)(convention, quantization)
}
