//! The entries of a file's metadata that a conversion makes untrue.

use narrowcast::DType;

use crate::container::Metadata;
use crate::container::gguf::{Fields, Value};
use crate::layout;

/// Hashes of the file's own tensors.
const HASHES: [&str; 3] = ["modelspec.hash_sha256", "sshs_model_hash", "sshs_legacy_hash"];
/// Keys that may name the tensors' type.
const TYPES: [&str; 4] = ["dtype", "torch_dtype", "precision", "modelspec.precision"];

/// What a conversion does to a file's tensors.
#[derive(Clone, Copy)]
pub struct Change {
    /// Some get another type, or go.
    pub alters: bool,
    /// Codes become plain numbers.
    pub decodes: bool,
}

/// Removes the entries that `change` makes untrue, and gives their keys.
pub fn remove_stale(metadata: &mut Metadata, change: Change) -> Vec<String> {
    let is_stale = |key: &String, value: &mut String| {
        let names_type = || {
            let name = value.trim_start_matches("torch.");
            TYPES.contains(&&**key) && (name.starts_with("fp") || name.parse::<DType>().is_ok())
        };
        layout::is_metadata_marker(key)
            || change.decodes && layout::describes_quantization(key)
            || change.alters && (HASHES.contains(&&**key) || names_type())
    };
    metadata.extract_if(.., is_stale).map(|(key, _)| key).collect()
}

/// Makes a GGUF file's fields true of the output, and gives the keys that a user may miss.
pub fn update_gguf(fields: &mut Fields, file_type: Option<u32>, alters: bool) -> Vec<String> {
    // A split model is written as one file.
    fields.remove(|key| key.starts_with("split."));
    if let Some(number) = file_type {
        fields.set("general.file_type", Value::U32(number));
    }
    fields.remove(|key| alters && key.starts_with("quantize.imatrix."))
}
