//! Whole .npy arrays, in memory. [`Convert`](crate::Convert) streams them instead.

pub(crate) mod header;
mod literal;

use std::io::{self, Write};
use std::path::Path;

use narrowcast::{DType, Tensor};

use crate::Result;
use crate::reader::Files;
use crate::stored::{self, Encoding};
use crate::tile::Tile;

/// Reads an array of any byte order and layout. Booleans become `u8`.
///
/// `source_dtype` is the type of elements that the file describes only as bytes, which is how
/// ml_dtypes saves them. It is ignored for a file that states its type.
pub fn read(path: impl AsRef<Path>, source_dtype: Option<DType>) -> Result<Tensor> {
    let path = path.as_ref();
    let read = || -> Result<Tensor> {
        let (file, size) = stored::open(path)?;
        let array = header::read_header(file, size, path, source_dtype)?;
        let mut buffer = Vec::new();
        Ok(Files::default().read(&array, &Tile::whole(&array.shape), &mut buffer)?.to_tensor()?)
    };
    read().map_err(|error| error.in_file(path))
}

/// Writes an array. A type that NumPy lacks becomes one named field, such as `[('bf16', '<u2')]`.
pub fn write(writer: &mut impl Write, array: &Tensor) -> io::Result<()> {
    let placement =
        header::place(Encoding::Number(array.dtype()), array.shape()).map_err(io::Error::other)?;
    writer.write_all(&placement.header)?;
    writer.write_all(array.as_bytes())
}
