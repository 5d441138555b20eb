//! The largest inputs that are read. A larger one is refused with
//! [`ErrorKind::Limit`].

use crate::{Error, ErrorKind, Result};

/// The bytes of a safetensors header, as that format lays down, and of an index or a config.
pub const MAX_JSON_BYTES: u64 = 100_000_000;

/// The bytes of a .npy header.
pub const MAX_NPY_HEADER_BYTES: u64 = 65_535;

/// The axes of a tensor.
pub const MAX_RANK: usize = narrowcast::MAX_RANK;

/// The tensors of a file or a folder, and the members of any JSON object.
pub const MAX_TENSORS: usize = 1_000_000;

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
