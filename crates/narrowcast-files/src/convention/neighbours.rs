//! What a convention may look at to find the scales of a tensor.

use std::collections::HashMap;

use serde_json::Value;

use super::describes_quantization;
use crate::container::{Header, Stored, gguf};
use crate::{Result, json};

/// A model's tensors by name, and what its files' metadata says of quantization.
pub struct Neighbours<'a> {
    tensors: HashMap<&'a str, &'a Stored>,
    metadata: HashMap<&'a str, Value>,
    /// What a GGUF file calls its model.
    pub architecture: Option<&'a str>,
}

impl<'a> Neighbours<'a> {
    pub(super) fn new(headers: &[&'a Header]) -> Result<Self> {
        let tensors = headers.iter().flat_map(|header| &header.tensors);
        let metadata = headers.iter().flat_map(|header| header.metadata.iter().flatten());
        let described = metadata.clone().filter(|(key, _)| describes_quantization(key));
        json::check_parsed_size(described.clone().map(|(_, text)| &**text))?;
        Ok(Self {
            architecture: metadata
                .clone()
                .find(|(key, _)| *key == gguf::ARCHITECTURE_KEY)
                .map(|(_, name)| &**name),
            tensors: tensors.map(|tensor| (&*tensor.name, tensor)).collect(),
            metadata: described
                .map(|(key, text)| (&**key, serde_json::from_str(text).unwrap_or_default()))
                .collect(),
        })
    }

    pub fn get(&self, stem: &str, ending: &str) -> Option<&'a Stored> {
        self.tensors.get(&*[stem, ending].concat()).copied()
    }

    /// An entry as JSON, which is null if the entry is not JSON.
    pub fn metadata(&self, key: &str) -> Option<&Value> {
        self.metadata.get(key)
    }
}
