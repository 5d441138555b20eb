//! The entries of a file's metadata that a conversion makes untrue, or adds.

use std::fmt;

use narrowcast::DType;

use crate::container::Metadata;
use crate::container::gguf::{Fields, Value};
use crate::convention;

/// Hashes of the file's own tensors.
const HASHES: [&str; 3] = ["modelspec.hash_sha256", "sshs_model_hash", "sshs_legacy_hash"];
/// Keys that may name the tensors' type.
const TYPES: [&str; 4] = ["dtype", "torch_dtype", "precision", "modelspec.precision"];

/// What a conversion does to a file's tensors.
#[derive(Clone, Copy)]
pub struct TensorChanges {
    /// Some get another type, or go.
    pub alters: bool,
    /// Codes become plain numbers.
    pub decodes: bool,
}

/// Removes the entries that `change` makes untrue, and gives their keys.
pub fn remove_stale(metadata: &mut Metadata, change: TensorChanges) -> Vec<String> {
    let is_stale = |key: &String, value: &mut String| {
        let names_type = || {
            let name = value.trim_start_matches("torch.");
            TYPES.contains(&&**key) && (name.starts_with("fp") || name.parse::<DType>().is_ok())
        };
        convention::is_metadata_marker(key)
            || change.decodes && convention::describes_quantization(key)
            || change.alters && (HASHES.contains(&&**key) || names_type())
    };
    metadata.extract_if(.., is_stale).map(|(key, _)| key).collect()
}

/// Where a model's importance came from. By default all columns are alike.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    pub file: Option<ImatrixFile>,
    /// Whether the probe gave any of it.
    pub is_probed: bool,
    /// Why the probe did not understand the model. It is printed after "equal, as".
    pub misfit: Option<String>,
}

/// What a file of importance says of itself. It has only the last parts of paths, since an output
/// shows them.
#[derive(Clone, Debug, Default)]
pub struct ImatrixFile {
    pub name: String,
    pub dataset: Option<String>,
    pub entries: usize,
    pub chunks: Option<u32>,
}

const RANDOM_TOKENS: &str = "random tokens";

impl Provenance {
    pub fn is_equal(&self) -> bool {
        self.file.is_none() && !self.is_probed
    }
}

impl fmt::Display for Provenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.is_probed, &self.misfit) {
            (None, true, _) => write!(f, "from {RANDOM_TOKENS}"),
            (None, _, None) => write!(f, "equal"),
            (None, _, Some(misfit)) => write!(f, "equal, as {misfit}"),
            (Some(file), true, _) => {
                write!(f, "from {}, and from {RANDOM_TOKENS} where that has none", file.name)
            }
            (Some(file), _, None) => write!(f, "from {}", file.name),
            (Some(file), _, Some(misfit)) => write!(f, "from {} alone, as {misfit}", file.name),
        }
    }
}

/// Makes a GGUF file's fields true of the output, and gives the keys that a user may miss.
/// `importance` is what the search for scales used, if there was one.
pub fn update_gguf(
    fields: &mut Fields,
    file_type: Option<u32>,
    alters: bool,
    importance: Option<&Provenance>,
) -> Vec<String> {
    const IMATRIX: &str = "quantize.imatrix.";
    // A split model is written as one file.
    fields.remove(|key| key.starts_with("split."));
    if let Some(number) = file_type {
        fields.set("general.file_type", Value::U32(number));
    }
    let mut stale = fields.remove(|key| alters && key.starts_with(IMATRIX));
    if let Some(Provenance { file, is_probed, .. }) = importance {
        let (file, text) = (file.as_ref(), |text: &str| Value::Text(text.into()));
        let datasets = file.and_then(|file| file.dataset.as_deref()).into_iter();
        let datasets = Vec::from_iter(datasets.chain(is_probed.then_some(RANDOM_TOKENS)));
        let values = [
            ("file", file.map(|file| text(&file.name))),
            ("dataset", (!datasets.is_empty()).then(|| text(&datasets.join(", ")))),
            ("entries_count", file.map(|file| Value::U32(file.entries as u32))),
            ("chunks_count", file.and_then(|file| file.chunks).map(Value::U32)),
        ];
        for (key, value) in values.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            fields.set(&[IMATRIX, key].concat(), value);
        }
    }
    stale.retain(|key| fields.get(key).is_none());
    stale
}
