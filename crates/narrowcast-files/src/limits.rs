//! The largest inputs that are read. A larger one is refused with
//! [`ErrorKind::Limit`].

use crate::{Error, ErrorKind, Result};

/// The bytes of a safetensors header, as that format lays down, and of an index, a config, a GGUF
/// header or a zip archive's directory.
pub const MAX_JSON_BYTES: u64 = 100_000_000;

/// The memory that a JSON file, or a model's JSON metadata, may take once it is parsed. A text of
/// many small objects takes a hundred times its size.
pub const MAX_PARSED_JSON_BYTES: u64 = 1 << 29;

/// The bytes of a .npy header.
pub const MAX_NPY_HEADER_BYTES: u64 = 65_535;

/// The instructions of a PyTorch file's pickle. A tensor takes about 40.
pub const MAX_PICKLE_STEPS: u64 = 1 << 23;

/// How deep dictionaries and lists nest in a PyTorch file, and arrays in GGUF's metadata.
pub const MAX_NESTING: usize = 32;

/// How many times larger than a PyTorch file its tensors may be, by sharing and repeating its
/// numbers, beyond [`FREE_EXPANSION_BYTES`].
pub const MAX_EXPANSION: u64 = 64;
/// See [`MAX_EXPANSION`].
pub const FREE_EXPANSION_BYTES: u64 = 64 << 20;

/// The axes of a tensor.
pub const MAX_RANK: usize = narrowcast::MAX_RANK;

/// The tensors of a file or a folder, and the members of any JSON object.
pub const MAX_TENSORS: usize = 1_000_000;

/// The paths by which links may lead to one folder. Nested links would multiply without it.
pub const MAX_PATHS_TO_A_FOLDER: usize = 16;

/// The pixels of a PNG image: 16384 x 16384.
pub const MAX_PIXELS: u64 = 1 << 28;

/// The elements of a product that broadcasting makes larger than both its factors.
pub const MAX_BROADCAST_ELEMENTS: u64 = 1 << 30;

pub(crate) fn check<T: PartialOrd + std::fmt::Display>(
    count: T,
    limit: T,
    unit: &str,
) -> Result<()> {
    if count > limit {
        return Err(Error::new(
            ErrorKind::Limit,
            format!("{count} {unit} exceed the limit of {limit}"),
        ));
    }
    Ok(())
}
