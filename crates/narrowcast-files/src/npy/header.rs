//! The header of a .npy file.

use std::io::Read;
use std::path::Path;

use narrowcast::DType;

use super::literal::{self, Literal};
use crate::limits::{self, MAX_NPY_HEADER_BYTES, MAX_RANK};
use crate::safetensors::{Placement, cut_short};
use crate::stored::{self, Encoding, Stored};
use crate::{Error, Result};

pub const MAGIC: &[u8; 6] = b"\x93NUMPY";

const TYPES: [(&str, Encoding); 13] = {
    use {DType::*, Encoding::*};
    [
        ("f8", Number(F64)),
        ("f4", Number(F32)),
        ("f2", Number(F16)),
        ("u1", Number(U8)),
        ("i1", Number(I8)),
        ("u2", Number(U16)),
        ("i2", Number(I16)),
        ("u4", Number(U32)),
        ("i4", Number(I32)),
        ("u8", Number(U64)),
        ("i8", Number(I64)),
        ("b1", Bool),
        ("c8", Complex64),
    ]
};

/// How ml_dtypes' types are saved.
const UNTYPED: [&str; 3] = ["V1", "V2", "f1"];

/// Reads and checks the header of a file of `size` bytes. The array is named after the file.
/// `untyped` is the type of elements that the header describes only as bytes.
pub fn read_header(
    mut file: impl Read,
    size: u64,
    path: &Path,
    untyped: Option<DType>,
) -> Result<Stored> {
    let reading = |cause| Error::reading(path, cause);
    let mut start = Vec::new();
    file.by_ref().take(32).read_to_end(&mut start).map_err(reading)?;
    let Some(after_magic) = start.strip_prefix(MAGIC) else {
        stored::refuse_impostor(&start)?;
        return Err(Error::malformed("not a .npy file; save the array with numpy.save"));
    };
    let (length, text_start) = match *after_magic {
        [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        [version @ (0 | 4..), ..] => {
            return Err(Error::unsupported(format!(
                "unknown .npy version {version}; save it as version 1, 2 or 3"
            )));
        }
        _ => return Err(cut_short(size, 12)),
    };
    limits::check(length.into(), MAX_NPY_HEADER_BYTES, "bytes of header")?;
    let offset = (start.len() - text_start.len()) as u64 + u64::from(length);
    let mut text = vec![0; length as usize];
    text_start.chain(file).read_exact(&mut text).map_err(reading)?;

    let text = String::from_utf8_lossy(&text);
    let header = literal::parse(&text);
    let (descr, column_major, mut shape) = header.as_ref().and_then(fields).ok_or_else(|| {
        Error::malformed("the .npy header is damaged; save the array again with numpy.save")
    })?;
    limits::check(shape.len(), MAX_RANK, "axes")?;
    let (encoding, big_endian) = element_type(descr, untyped)?;
    let column_major = column_major && shape.len() > 1;
    if encoding == Encoding::Number(DType::E2M1Packed) {
        unpack_shape(&mut shape, column_major)?;
    }
    let bytes = encoding.byte_len(&shape)?;
    if offset + bytes > size {
        return Err(cut_short(size, offset + bytes));
    }
    if offset + bytes < size {
        let extra = size - offset - bytes;
        return Err(Error::malformed(format!(
            "{extra} bytes follow the array; save each array to a file of its own"
        )));
    }
    let untyped = matches!(descr, Literal::Text(text) if UNTYPED.contains(&type_code(text)));
    let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Stored {
        name,
        encoding,
        shape,
        file: path.into(),
        offset,
        bytes,
        column_major,
        big_endian,
        untyped,
    })
}

/// Turns a shape that counts bytes into one that counts their FP4 elements.
pub fn unpack_shape(shape: &mut [usize], column_major: bool) -> Result<()> {
    match shape.last_mut() {
        Some(last) if !column_major => *last = last.saturating_mul(2),
        _ => {
            return Err(Error::unsupported(
                "packed FP4 needs C order and an axis; save numpy.ascontiguousarray of it",
            ));
        }
    }
    Ok(())
}

fn fields<'a>(header: &'a Literal<'a>) -> Option<(&'a Literal<'a>, bool, Vec<usize>)> {
    let Literal::Items(items) = header else { return None };
    let field =
        |key| items.chunks_exact(2).find(|pair| pair[0] == Literal::Text(key)).map(|pair| &pair[1]);
    let (Literal::Bool(column_major), Literal::Items(shape)) =
        (field("fortran_order")?, field("shape")?)
    else {
        return None;
    };
    let shape = shape.iter().map(|length| match length {
        Literal::Number(length) => Some(*length),
        _ => None,
    });
    Some((field("descr")?, *column_major, shape.collect::<Option<_>>()?))
}

/// The encoding that `descr` names, and whether it is big-endian.
fn element_type(descr: &Literal, untyped: Option<DType>) -> Result<(Encoding, bool)> {
    let structured =
        || Error::unsupported("the array is structured; save the field to convert on its own");
    let (field, text) = match descr {
        Literal::Text(text) => (None, *text),
        Literal::Items(fields) => match fields.as_slice() {
            [Literal::Items(field)] => match field.as_slice() {
                [Literal::Text(name), Literal::Text(text)] => (Some(*name), *text),
                _ => return Err(structured()),
            },
            _ => return Err(structured()),
        },
        _ => return Err(structured()),
    };
    let code = type_code(text);
    let encoding = match (field, code) {
        (Some(name), _) => {
            let named = name.parse().ok().filter(|&dtype| code == word_code(dtype));
            Encoding::Number(named.ok_or_else(structured)?)
        }
        (None, _) if UNTYPED.contains(&code) => {
            let width = if code == "V2" { 2 } else { 1 };
            let given = untyped.filter(|dtype| dtype.bits().div_ceil(8) == width);
            Encoding::Number(match (given, code) {
                (Some(dtype), _) => dtype,
                // How ml_dtypes saves these two; its other types cannot be told apart.
                (None, "V2") => DType::Bf16,
                (None, "f1") => DType::E5M2,
                (None, _) => {
                    return Err(Error::option(format!(
                        "the file does not say which format its bytes ({text}) hold; name it with \
                     --from, such as --from e4m3"
                    )));
                }
            })
        }
        (None, _) => match TYPES.iter().find(|(known, _)| *known == code) {
            Some(&(_, encoding)) if encoding.readable().is_some() => encoding,
            _ => {
                return Err(Error::unsupported(format!(
                    "the type {text:?} is not a real number of at most 64 bits; \
                     save the array as float32 or float64"
                )));
            }
        },
    };
    Ok((encoding, text.starts_with('>') && encoding.bits() > 8))
}

/// A type without its byte order.
fn type_code(text: &str) -> &str {
    text.trim_start_matches(['<', '>', '|', '='])
}

/// The unsigned integer that stores a type that NumPy lacks.
fn word_code(dtype: DType) -> String {
    format!("u{}", dtype.bits().div_ceil(8))
}

/// Lays out a row-major file.
pub fn place(encoding: Encoding, shape: &[usize]) -> Result<Placement> {
    let order = if encoding.bits() > 8 { '<' } else { '|' };
    let descr = match (TYPES.iter().find(|(_, known)| *known == encoding), encoding) {
        (Some((code, _)), _) => format!("'{order}{code}'"),
        (None, Encoding::Number(dtype)) if dtype != DType::E2M1Packed => {
            format!("[('{dtype}', '{order}{}')]", word_code(dtype))
        }
        _ => {
            return Err(Error::unsupported(format!(
                "a .npy file cannot hold {encoding} packed; write safetensors"
            )));
        }
    };
    let lengths: Vec<String> = shape.iter().map(usize::to_string).collect();
    let (lengths, comma) = (lengths.join(", "), if shape.len() == 1 { "," } else { "" });
    let text =
        format!("{{'descr': {descr}, 'fortran_order': False, 'shape': ({lengths}{comma}), }}");

    const PREFIX: usize = MAGIC.len() + 4;
    let data_start = (PREFIX + text.len() + 1).next_multiple_of(64);
    let length = u16::try_from(data_start - PREFIX).expect("the rank is limited");
    let mut header = [&MAGIC[..], &[1, 0], &length.to_le_bytes(), text.as_bytes()].concat();
    header.resize(data_start - 1, b' ');
    header.push(b'\n');
    let data_start = data_start as u64;
    Ok(Placement {
        header,
        offsets: vec![data_start],
        size: data_start + encoding.byte_len(shape)?,
    })
}
