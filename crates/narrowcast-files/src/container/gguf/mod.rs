//! GGUF files, versions 2 and 3: typed metadata, a list of tensors, and their aligned data.
//!
//! The GGUF crates hold all of the metadata, a tokenizer's vocabulary included, in memory, and
//! lack the newer types.

mod read;
mod split;
mod types;
mod write;

use std::ops::Range;

use narrowcast::DType;

pub use self::split::join_parts;
pub use self::types::Block;
use super::{Container, Source, Writing};
use crate::Error;

pub static CONTAINER: Container = Container {
    name: "GGUF",
    extensions: &["gguf"],
    recognises: |file| file.start.starts_with(MAGIC),
    is_one_array: false,
    holds_words: false,
    read_header: read::read_header,
    writing: Some(Writing {
        stored_as: |dtype| match dtype {
            DType::F32 | DType::F16 | DType::Bf16 => Ok(dtype),
            _ => Err(Error::option(format!(
                "llama.cpp runs no plain {dtype}; use f32, f16, bf16, q8_0, mxfp4 or nvfp4"
            ))),
        },
        write_header: write::write_header,
        seal: None,
    }),
};

pub const ARCHITECTURE_KEY: &str = "general.architecture";
const MAGIC: &[u8; 4] = b"GGUF";
/// The number of the type of a metadata value that is a `u32`.
const U32: u32 = 4;

/// Where a file's metadata lies. It may be large, so it is copied from file to file.
#[derive(Debug)]
pub struct Fields {
    file: Source,
    /// Each key, and the bytes that hold it with its type and its value.
    places: Vec<(String, Range<u64>)>,
    alignment: u64,
    /// What the file that is written says of its tensors.
    file_type: Option<u32>,
}

impl Fields {
    /// Says that most matrices get the type of this name.
    pub fn mostly(self, name: &str) -> Self {
        Self { file_type: types::file_type_of(name), ..self }
    }
}
