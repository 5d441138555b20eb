//! Whole .npy arrays, in memory. [`Convert`](crate::Convert) streams them instead.

pub mod header;
mod literal;

use std::io::{self, Write};
use std::path::Path;

use narrowcast::{DType, Tensor};

use crate::reader::Files;
use crate::stored::{self, Encoding, Stored};
use crate::tile::Tile;
use crate::{Error, Result};

/// Reads the header. `untyped` is the type of elements that it describes only as bytes.
pub fn open(path: &Path, untyped: Option<DType>) -> Result<Stored> {
    let (file, size) = stored::open(path)?;
    header::read_header(file, size, path, untyped).map_err(|error| error.in_file(path))
}

/// Applies `--from` to a command's arrays, which were opened with it. It is meant for those of
/// untyped bytes, or else for those of integers of its width. Gives the number of the latter.
pub fn reinterpret<'a>(
    arrays: impl IntoIterator<Item = &'a mut Stored>,
    from: Option<DType>,
) -> Result<usize> {
    let Some(dtype) = from else { return Ok(0) };
    let encoding = Encoding::Number(dtype);
    let (already, others): (Vec<_>, Vec<_>) =
        arrays.into_iter().partition(|array| array.encoding == encoding);
    if already.iter().any(|array| array.untyped) {
        return Ok(0);
    }
    let (mut words, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|array| {
        matches!(array.encoding, Encoding::Number(word) if !word.is_float() && word.bits() == dtype.bits().max(8))
    });
    if already.is_empty() && words.is_empty() {
        return Err(match others.first() {
            Some(array) => Error::option(format!(
                "the file holds {}, which cannot be read as {dtype}; leave out --from",
                array.encoding
            ))
            .in_file(&array.file),
            None => Error::option("--from is for .npy files, and no input is one; leave it out"),
        });
    }
    for array in &mut words {
        if dtype == DType::E2M1Packed {
            header::unpack_shape(&mut array.shape, array.column_major)
                .map_err(|error| error.in_file(&array.file))?;
        }
        array.encoding = encoding;
        encoding.byte_len(&array.shape)?;
    }
    Ok(words.len())
}

/// Reads an array of any byte order and layout. Booleans become `u8`.
pub fn read(array: &Stored) -> Result<Tensor> {
    let mut buffer = Vec::new();
    let view = Files::default().read(array, &Tile::whole(&array.shape), &mut buffer);
    view.and_then(|view| Ok(view.to_tensor()?)).map_err(|error| error.in_file(&array.file))
}

/// Writes an array. A type that NumPy lacks becomes one named field, such as `[('bf16', '<u2')]`.
pub fn write(writer: &mut impl Write, array: &Tensor) -> io::Result<()> {
    let placement =
        header::place(Encoding::Number(array.dtype()), array.shape()).map_err(io::Error::other)?;
    writer.write_all(&placement.header)?;
    writer.write_all(array.as_bytes())
}
