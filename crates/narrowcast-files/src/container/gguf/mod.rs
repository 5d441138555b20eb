//! GGUF files, versions 2 and 3: typed metadata, a list of tensors, and their aligned data.
//!
//! The GGUF crates hold all of the metadata, a tokenizer's vocabulary included, in memory, and
//! lack the newer types.

mod fields;
mod read;
mod shapes;
mod split;
mod types;
mod write;

use narrowcast::DType;

pub use self::fields::{Fields, Packed, Value};
pub use self::split::join_parts;
pub use self::types::Block;
use super::{Container, Writing};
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
                "llama.cpp runs no plain {dtype}; use f32, f16, bf16, or a scheme such as q8_0"
            ))),
        },
        write_header: write::write_header,
        seal: None,
    }),
};

pub const ARCHITECTURE_KEY: &str = "general.architecture";
const DEFAULT_ALIGNMENT: u64 = 32;
const MAGIC: &[u8; 4] = b"GGUF";
