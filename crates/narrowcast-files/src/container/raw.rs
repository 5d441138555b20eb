//! Raw buffers, as C and Java programs dump them: little-endian elements and nothing else.

use narrowcast::DType;

use super::{Container, Encoding, Header, Input, Placement, Stored, Writing};
use crate::limits::{self, MAX_RANK};
use crate::message::{Flag, message};
use crate::{Error, Result};

pub static CONTAINER: Container = Container {
    name: ".raw",
    extensions: &["raw"],
    // Numbers may look like any short signature, so the name decides.
    recognises: |file| file.named == Some(&CONTAINER),
    is_one_array: true,
    holds_words: true,
    read_header,
    writing: Some(Writing {
        stored_as: Ok,
        write_header: |output| Ok(Placement { offsets: vec![0], size: output.entries[0].bytes()? }),
        seal: None,
    }),
};

/// The array is named after the file.
fn read_header(Input { size, path, hints, .. }: Input) -> Result<Header> {
    let dtype = hints.dtype.ok_or_else(|| {
        Error::option(message![
            "a raw buffer does not say which format it holds; name it with ",
            Flag::FROM,
            ", such as ",
            Flag::FROM.is(DType::Bf16),
        ])
    })?;
    let count = (u128::from(size) * 8 / u128::from(dtype.bits())) as usize;
    let shape = hints.shape.clone().unwrap_or(vec![count]);
    limits::check(shape.len(), MAX_RANK, "axes")?;
    let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let array = Stored::new(name, Encoding::Number(dtype), shape, path.clone(), 0)?;
    if array.bytes != size {
        return Err(Error::option(match hints.shape {
            Some(_) => message![
                format!(
                    "{dtype} of shape {:?} takes {} bytes, but the file has {size}; check ",
                    array.shape, array.bytes
                ),
                Flag::FROM,
                " and ",
                Flag::SHAPE,
            ],
            None => message![
                format!("the file's {size} bytes are no whole number of {dtype} values; check "),
                Flag::FROM,
            ],
        }));
    }
    Ok(Header { tensors: vec![Stored { untyped: true, ..array }], ..Header::default() })
}
